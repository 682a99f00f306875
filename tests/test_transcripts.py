"""What is read as a transcript, and what is not."""

import itertools
import random
import re
import shutil
import subprocess

import pytest

from rescore import wer
from rescore.utils.errors import InputError
from tests.toys import jsonl


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,text\nu1,good day\nu2,so long\n", "CSV"),
        ('"u1";"good day"\n"u2";"so long"\n', "CSV"),
        ("u1|Good day|good day\n", "CSV"),
        ("u1, good day\nu2, so long\n", "CSV"),
        ("utt_id\tpath\ttext\nu1\ta.wav\tgood day\n", "a table"),
        ("VERSION=1.0\nN=2 L=1\n", "SLF"),
        ('"take 1","good day"\n"take 2","so long"\n', "CSV"),
        ("start\tend\ttext\n0\t900\tgood day\n", "a table"),
        ("[00:00.000 --> 00:02.000]  good day\n", "subtitles"),
        ('#!MLF!#\n"*/u1.rec"\nthat\nis\nit\n.\n', "master label file"),
        ('["it is", "so long"]\n', "a JSON list"),
        ("u1 -3.5 good day\nu2 -1.0 so long\n", "a list with scores"),
        ("u1\tgood day\t-3.5\nu2\tso long\t-1.0\n", "a list with scores"),
        ("u1 audio/u1.wav\n", "audio files"),
        ("u1 talk1 0.00 1.50\nu2 talk1 1.50 3.20\n", "segments"),
        ("0 1 good good 1.5\n1 2 day day\n2\n", "an FST"),
        ("name u1\nnodes 3 NULL go NULL\ninitial 0\nfinal 2\ntransitions 2\n0 1 0\n", "PFSG"),
        ("name u1\nnumaligns 1\nposterior 1\nalign 0 go 1\n", "word mesh"),
        ("version 2\nname u1\ninitial 0\nfinal 1\n", "word lattice"),
        ("u1:good day\nu2:so long\n", "`id:words`"),
        ("u1: good day\nu2: so long\n", "`id:words`"),
        ("u1=good day\nu2=so long\n", "`id:words`"),
        ("u1:早上好\nu2:再见\n", "`id:words`"),
        ("text,id\ngood day,u1\n", "CSV"),
        ("good day,u1\nso long,u2\n", "the id last"),
        ("the end;1\nthe start;2\n", "the id last"),
        ("good day\tu1\nso long\tu2\n", "the id last"),
        ("u1\tann\tgood day\nu2\tbo\tso long\n", "several columns"),
        ("SPEAKER u1 1 0.0 1.5 <NA> <NA> ann <NA> <NA>\n", "RTTM"),
        ("0.000\t1.500\tgood day\n1.500\t3.000\tso long\n", "labels"),
        ("[00:01.00]good day\n[00:03.00]so long\n", "start with times"),
        ("0:00:01.000,0:00:02.000\ngood day\n", "SubViewer"),
        ("[Script Info]\nTitle: a\n", "SubStation"),
        ("{'u1': 'good day'}\n", "Python's"),
        ("u1 [\n0.5 0.25\n1.0 2.0\n0.1 0.2 ]\n", "a matrix"),
    ],
)
def test_other_content_is_not_taken_for_ids_and_words(rescore, write, text, cause):
    assert cause in rescore.fails("wer", write("ref", "u1 good day\n"), write("hyp", text))
    assert cause in rescore.fails("wer", "hyp", "ref")


def test_ids_that_could_be_words_get_a_warning(rescore, write):
    text = write("ref", "alice good day\nbob so long\n")
    assert "taken as its id: 'alice', 'bob'" in rescore("wer", text, text).stderr
    text = write("ref", "u1,10 green bottles\nu2,7 days\n")
    assert "taken as its id: 'u1,10', 'u2,7'" in rescore("wer", text, text).stderr
    text = write("ref", "a good day\nb so long, a friend\n")
    assert not rescore("wer", text, text).stderr


def counts(rescore, *arguments):
    result = rescore.json("wer", *arguments)
    return result["errors"], result["words"]


@pytest.mark.parametrize(
    "lines",
    [
        ["alice hello bob", "bob morning alice"],
        ["utt1 sentence", "utt2 of three words"],
        ["0 1 5", "1 0 2"],
        ["ann,1 good day", "ann|2b so long"],
        ["Lee,Ann\tgood day", "Lee,Bo\tso long"],
    ],
)
def test_unusual_ids_still_pair_the_lines(rescore, write, lines):
    said, heard = write("ref", "\n".join(lines)), write("hyp", "\n".join(lines[::-1]))
    assert counts(rescore, said, heard) == (0, 4)


@pytest.mark.parametrize("text", ["I went home\nA dog ran", "guten tag\nbis bald\nguten abend"])
def test_other_signs_of_sentences_without_ids(rescore, write, text):
    assert counts(rescore, write("ref", text), write("hyp", text)) == (0, 6)


def test_sentences_without_ids_are_paired_by_line(rescore, write):
    said = write("ref", "The tide is out.\nBoats lie dry\nWe can walk\n\n")
    assert counts(rescore, said, write("hyp", "tied is out\nboats lie dry\n\n")) == (5, 10)
    assert counts(rescore, said, write("hyp", "the tide\nboats\n")) == (7, 10)
    assert "without ids, for 3 recordings" in rescore.fails(
        "wer", said, write("hyp", "u1 a\nu2 b\nu3 c\n")
    )
    keywords = write("ref", "yes yes\nno no\n")
    assert counts(rescore, keywords, keywords, "--from", "text", "--ref-from", "text") == (0, 2)


def test_text_may_end_in_parentheses(rescore, write):
    said = write("ref", "u1 so long (sighs)\nu2 good day (waves)\n")
    assert counts(rescore, said, write("hyp", "u1 so long sighs\nu2 good day\n")) == (1, 6)
    digits = write("ref", "1 2 (u1)\n3 4 (u2)\n")
    assert counts(rescore, digits, write("hyp", "u1 1 2\nu2 3\n")) == (1, 4)


def test_letter_case_counts_in_an_id_only_where_it_tells_two_apart(rescore, write):
    said = write("ref", "a (Take1)\nb (x1)\nc (X1)\n")
    assert counts(rescore, said, write("hyp", "TAKE1 a\nX1 c\nx1 b\n")) == (0, 3)


@pytest.mark.parametrize(
    ("said", "heard", "expected"),
    [
        ("so (um) long", "so long", (0, 3)),
        ("so (um) long", "so um long", (0, 3)),
        ("so (um) long", "so er long", (1, 3)),
        ("so long", "so (um) long", (0, 2)),
        ("{ a { b / c } / d } @ e", "a c e", (0, 3)),
        ("{a/b} and/or {noise}", "b and/or {noise}", (0, 4)),
        ("a b;noun", "{ x / a } b", (0, 2)),
    ],
)
def test_nists_marks(rescore, write, said, heard, expected):
    assert counts(rescore, write("ref", f"{said} (u1)"), write("hyp", f"{heard} (u1)")) == expected


STM = """;; a comment
Call A ann 0.0 2.0 <o,f> the cat (uh) sat
Call A ann 2.0 4.0 IGNORE_TIME_SEGMENT_IN_SCORING
Call A ann 5.0 8.0 the dog { ran / sat }
Call B bob 0.0 8.0 a cat
"""
HEARD = {0.1: "the", 0.6: "cat", 1.2: "sat", 3.0: "cow", 4.5: "the", 6.0: "cat", 9.0: "sat"}


def ctm(name, words):
    return "".join(f"{name} {start} 0.4 {word}\n" for start, word in words.items())


def test_a_ctm_is_cut_into_the_segments_of_an_stm(rescore, write):
    files = write("ref", STM), write("hyp", ctm("call 1", HEARD))
    assert counts(rescore, *files) == (3, 9)
    assert counts(rescore, *files, "--only-present", "--report", "r.html") == (1, 7)
    assert counts(rescore, files[1], files[1]) == (0, 7)
    assert counts(rescore, files[0], write("silent", "")) == (8, 9)
    assert "they need times" in rescore.fails("wer", files[0], write("hyp", "u1 the cat\n"))
    assert "ref:6: the segment ends" in rescore.fails(
        "wer", write("ref", f"{STM}Call B bob 9.0 8.0 a"), files[1]
    )


@pytest.mark.parametrize("cuts", [[0], [0, 0.5, 2.5, 5.5]])
def test_run_and_tune_share_an_stm_among_their_utterances(rescore, write, toy, cuts):
    """The utterances need not be its segments."""
    lines, segments = "", ""
    for number, (start, end) in enumerate(itertools.pairwise([*cuts, 10])):
        lines += ctm(f"u{number} 1", {t - start: w for t, w in HEARD.items() if start <= t < end})
        segments += f"u{number} call {start} {end}\n"
    flags = "--recordings", write("segments", segments), "--ref", write("ref", STM)
    command = write("in.ctm", lines), *flags, "--lm", toy / "lm.bin"
    for result in (rescore.json("run", *command), rescore.json("tune", *command, "-o", "c.toml")):
        assert (result["errors"], result["words"], result["oracle"]["errors"]) == (3, 9, 3)


def test_lists_without_word_times_take_the_segments_that_they_start(rescore, write, toy):
    heard = {"u1": "the cat sat", "u2": "cow", "u3": "the cat ran"}
    lists = write("in", jsonl({key: [(text, 0)] for key, text in heard.items()}))
    segments = write("segments", "u1 call 0 2\nu2 call 2 4\nu3 call 4.99 8\n")
    flags = "--recordings", segments, "--ref", write("ref", STM), "--only-present"
    result = rescore.json("run", lists, *flags, "--lm", toy / "lm.bin")
    assert (result["errors"], result["words"]) == (1, 7)


@pytest.mark.skipif(not shutil.which("sclite"), reason="needs sclite")
def test_timed_transcripts_against_sclite(rescore, write):
    chance, said, heard = random.Random(0), "", {}
    for start in range(0, 400, 4):
        words = chance.sample("abcdefghijklmnopqrstuvwxyz", 6)
        marked = [chance.choice([w, w, w, f"({w})", f"{{ {w} / zz }}"]) for w in words]
        text = " ".join(marked) if chance.random() < 0.9 else "IGNORE_TIME_SEGMENT_IN_SCORING"
        said += f"f A s {start}.0 {start + 3}.0 {text}\n"
        heard |= {start + at * 0.57: w for at, w in enumerate(words) if chance.random() < 0.9}
    files = write("ref", said), write("hyp", ctm("F a", heard))
    flags = "-r", "ref", "stm", "-h", "hyp", "ctm", "-D", "-o", "rsum", "stdout"
    table = subprocess.run(["sclite", *flags], capture_output=True, text=True, check=True).stdout
    _, words, *_, errors, _ = re.findall(r"\d+", re.search(r"\| Sum .*", table)[0])
    assert counts(rescore, *files, "--normalizer", "sclite") == (int(errors), int(words))


@pytest.mark.parametrize("name", ["ref", "hyp"])
def test_damaged_timed_files_are_counted_or_refused(write, name):
    chance, texts = random.Random(0), {"ref": STM, "hyp": ctm("call A", HEARD)}
    marks = [*"{}/()@;*\n", "", "nan", "-1", "1e99", "<ALT_BEGIN>", "<ALT>", "<ALT_END>"]
    files, outcomes = {key: write(key, text) for key, text in texts.items()}, set()
    for _ in range(150):
        tokens = texts[name].split(" ")
        for place in chance.sample(range(len(tokens)), 2):
            tokens[place] = chance.choice(marks)
        write(name, " ".join(tokens))
        try:
            outcomes.add(wer(files["ref"], files["hyp"]).words > 0)
        except InputError as error:
            outcomes.add("refused" if error.path else "without a file")
    assert outcomes == {True, "refused"}
