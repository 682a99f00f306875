import itertools
import random

import jiwer
import numpy as np
import pytest

from rescore.metrics.significance import paired_test, wer_interval
from rescore.metrics.wer import WordErrors
from tests.toys import jsonl


def test_errors_agree_with_jiwer(rescore, write):
    generator = random.Random(0)
    said, heard = (
        [" ".join(generator.choices("abcd", k=generator.randint(low, 9))) for _ in range(200)]
        for low in (1, 0)
    )
    files = (
        write(name, "".join(f"u{n} {text}\n" for n, text in enumerate(texts)))
        for name, texts in (("ref", said), ("hyp", heard))
    )
    result, theirs = rescore.json("wer", *files), jiwer.process_words(said, heard)
    assert result["wer"] == pytest.approx(100 * theirs.wer)
    assert result["deletions"] - result["insertions"] == theirs.deletions - theirs.insertions


def test_each_kind_of_error(rescore, write):
    reference = write("ref", "u1 a b c d\nu2 e f\nu3\nu4 g\n")
    result = rescore.json("wer", reference, write("hyp", "u1 a x c\nu2 e f z z\nu3 y\nu4\n"))
    counts = [
        result[key] for key in ("substitutions", "deletions", "insertions", "errors", "words")
    ]
    assert counts == [1, 2, 3, 6, 7]


@pytest.mark.parametrize(
    ("said", "heard", "flags", "errors"),
    [
        ("HELLO WELL-KNOWN WORLD", "Hello, “well-known”--world!", [], 0),
        ("WELL KNOWN", "well-known", [], 2),
        ("HELLO WORLD", "Hello, WORLD", ["--verbatim"], 1),
        ("DON'T STRASSE CAFÉ", "don’t Straße cafe\u0301", [], 0),
        ("WE'LL THE BOYS' 'EM", "well the boys em", [], 3),
        ("SAY YES BOYS'", "say 'yes' boys’.", [], 0),
        ("a [noise] b", "a noise b <sil>", [], 2),
        ("a [noise] b", "[LAUGHTER] a b <sil> !SIL", ["--ignore-non-speech"], 0),
        ("a b", "a <unk> b", ["--ignore-non-speech"], 1),
        (
            "He said, 'Good morning, it's me' and left.",
            "he said good morning it's me and left",
            [],
            0,
        ),
        ("GIVE 'EM THE BOYS' HATS", "give em the boys hats", [], 2),
        ("$5 50% -3 C++", "€5 50 3 C#", [], 4),
        ("($5), 50%. C++?", "$5 50% c++", [], 0),
        ("a [background noise], b", "a b", ["--ignore-non-speech"], 0),
        ("<s> a b </s>", "a b", [], 0),
        ("up\u2010to\u2011date R&D’s \u22122 ‘$3’", "up-to-date R&D's -2 '$3'", [], 0),
        ("9%… or $2—less", "9%... or $2--less", [], 0),
        ("9%… or $2—less", "9% or $2 less", [], 0),
        ("it’s", "it's", ["--verbatim"], 1),
    ],
)
def test_what_counts_as_an_error(rescore, write, said, heard, flags, errors):
    assert (
        rescore.json("wer", write("ref", f"u {said}"), write("hyp", f"u {heard}"), *flags)["errors"]
        == errors
    )


def test_the_normalisation_is_printed(rescore, write):
    text = write("ref", "u a")
    assert (
        "case and punctuation ignored; non-speech tokens count" in rescore("wer", text, text).stdout
    )
    flagged = rescore("wer", text, text, "--verbatim", "--ignore-non-speech")
    assert "case and punctuation count; non-speech tokens ignored" in flagged.stdout


def test_trn_with_alternatives(rescore, write):
    reference = write(
        "ref", ";; a comment\n{ ok / all right / @ } go (u1)\n{ uh / @ } stop (u2)\n(u3)\n"
    )
    result = rescore.json("wer", reference, write("hyp", "u1 all right go\nu2 stop now\nu3\n"))
    assert (result["errors"], result["words"]) == (1, 4)


def test_ids_on_one_side_are_reported(rescore, write):
    files = write("ref", "u1 a b\nu2 c d e\n"), write("hyp", "u1 a b\nu3 f\n")
    warnings = rescore("wer", *files).stderr
    assert "'u2'" in warnings
    assert "'u3'" in warnings
    result = rescore.json("wer", *files)
    assert (result["deletions"], result["missing_hypotheses"], result["missing_references"]) == (
        3,
        ["u2"],
        ["u3"],
    )
    assert rescore.json("wer", *files, "--only-present")["words"] == 2
    assert "no id here" in rescore.fails("wer", files[0], write("other", "v1 a b"))


def test_bad_transcripts(rescore, write):
    good = write("good", "u1 a\n")
    assert "twice:3: duplicate id 'u1', first on line 1" in rescore.fails(
        "wer", write("twice", "u1 a\n\nu1 b"), good
    )
    assert "bad:2: a trn line" in rescore.fails("wer", write("bad", "a (u1)\nb u2\nc (u3)"), good)
    assert "absent: No such file" in rescore.fails("wer", good, "absent")


def test_errors_without_reference_words_have_no_rate(rescore, write):
    files = write("ref", "u"), write("hyp", "u a")
    assert rescore.json("wer", *files)["wer"] is None
    assert "WER" in rescore("wer", *files).stdout


def test_the_interval_is_that_of_a_plain_bootstrap():
    generator = np.random.default_rng(1)
    words = generator.integers(5, 30, 300)
    errors = generator.binomial(words, 0.1)
    draws = generator.integers(300, size=(5000, 300))
    expected = np.percentile(100 * errors[draws].sum(1) / words[draws].sum(1), [2.5, 97.5])
    utterances = [WordErrors(int(e), words=int(w)) for e, w in zip(errors, words, strict=True)]
    assert wer_interval(utterances) == pytest.approx(expected, abs=0.06)


def test_the_p_value_is_that_of_every_swap():
    changes = [-2, -1, -1, 0, -3, 1, -1, -1, 2, -2]
    sums = [
        abs(np.dot(signs, changes)) for signs in itertools.product((1, -1), repeat=len(changes))
    ]
    result = paired_test(
        [WordErrors(3 + change, words=10) for change in changes], [WordErrors(3, words=10)] * 10
    )
    assert result.p_value == pytest.approx(np.mean(np.array(sums) >= 8), abs=0.015)
    assert (result.difference, result.better, result.worse) == (-8, 7, 2)


def test_against_a_second_system(rescore, write):
    said, heard = (
        write(name, "".join(f"u{n} a {word}\n" for n in range(20)))
        for name, word in (("ref", "b"), ("old", "x"))
    )
    result = rescore.json("wer", said, said, "--against", heard)
    assert (result["wer"], result["against"]["wer"], result["paired"]["difference"]) == (0, 50, -50)
    assert result["paired"]["p_value"] < 0.001


def test_an_empty_shard_has_no_wer_or_perplexity(rescore, write, toy):
    lm, lists = ("--lm", toy / "lm.bin"), write("in", jsonl({"u1": [("a cat", 0)]}))
    run = "run", lists, *lm, "--ref", write("ref", "u1 a dog"), "--report", "r.html"
    for command, key, sign in (
        (run, "wer", "WER"),
        (("ppl", "ref", *lm), "perplexity", "perplexity:"),
    ):
        parts = [(*command, "--shard", f"{part}/2") for part in (1, 2)]
        assert sorted(rescore.json(*part)[key] is None for part in parts) == [False, True]
        assert sorted(sign in rescore(*part).output for part in parts) == [False, True]
