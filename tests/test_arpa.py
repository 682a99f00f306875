import gzip
import itertools
import math
import random
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from rescore import convert_lm, train_ngram
from rescore.lm.interface import END, Forest, WordTable
from rescore.lm.loading import load_model
from rescore.train.ngram import unhashing
from rescore.utils import reading
from rescore.utils.errors import InputError

STORED = Path(__file__).resolve().parent / "stored"
WORDS = ["a", "é", "c\x0cd", "\\x", "-1", "e\u00a0f"]
SMALL = """\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-1\t<unk>
-99\t<s>\t-0.5
-0.5\t</s>
-0.25\tyes\t-0.125

\\2-grams:
-0.75\t<s> yes
-0.0625\tyes </s>

\\end\\
"""


def random_model(seed, order, *, is_closed):
    """Some back-offs are positive. A closed model has each suffix and context."""
    generator = random.Random(seed)
    grams = {(word,) for word in ("<unk>", "<s>", "</s>", *WORDS)}
    for length in range(2, order + 1):
        for _ in range(generator.choice([0, 3, 60]) if length < order else 200):
            line = ["<s>", *generator.choices([*WORDS, "<unk>"], k=length), "</s>"]
            grams.add(gram := tuple(line[generator.randrange(3) :][:length]))
            if is_closed:
                grams.update(gram[i:j] for i, j in itertools.combinations(range(length + 1), 2))
    return {
        gram: (
            round(generator.uniform(-4, -2), 5),
            generator.choice([0, round(generator.uniform(-1, 0.2), 5)]) * (len(gram) < order),
        )
        for gram in generator.sample(sorted(grams), len(grams))
    }


def as_arpa(model, order):
    sections = [
        [f"{p}\t{' '.join(g)}" + f"\t{b}" * bool(b) for g, (p, b) in model.items() if len(g) == n]
        for n in range(1, order + 1)
    ]
    counts = [f"ngram {n}={len(lines)}" for n, lines in enumerate(sections, 1)]
    body = [x for n, lines in enumerate(sections, 1) for x in ("", f"\\{n}-grams:", *lines)]
    return "\n".join(["\\data\\", *counts, *body, "", "\\end\\", ""])


def by_definition(model, sentences):
    def log10(gram):
        return (
            model[gram][0] if gram in model else model.get(gram[:-1], (0, 0))[1] + log10(gram[1:])
        )

    lines = [("<s>", *(w if (w,) in model else "<unk>" for w in x), "</s>") for x in sentences]
    return [log10(line[:end]) for line in lines for end in range(2, len(line) + 1)]


def sentences_through(model):
    """Each n-gram, alone and after two words."""
    said = [[word for word in gram if word not in ("<s>", "</s>")] for gram in model]
    return said + [["new", "a", *words] for words in said]


def scored(path, sentences):
    model, table = load_model(Path(path)), WordTable()
    word = np.array([n for sentence in sentences for n in (*table.add(sentence), END)])
    nodes = np.arange(len(word))
    return model.score(model.start(), Forest(nodes - 1, word, table), nodes)


def entries(path):
    lines = path.read_text().splitlines()
    rows = (line.split("\t") for line in lines if not line.startswith("# rescore"))
    return {row[len(row) > 1]: list(map(float, row[::2] * (len(row) > 1))) for row in rows}


def log10s(path, sentences):
    return scored(path, sentences).logp.ravel() / math.log(10)


@pytest.mark.parametrize("order", [1, 2, 3, 5, 9])
@pytest.mark.parametrize("seed", [0, 1])
def test_any_order_with_gaps_scores_by_definition_in_each_form(write, monkeypatch, seed, order):
    monkeypatch.setattr(reading, "_BLOCK", 400 if seed else 10_000)
    monkeypatch.setattr(unhashing, "_ROWS_TOGETHER", 16)
    monkeypatch.setattr(unhashing, "_FIRST_ROUND", 1)
    model = random_model(seed, order, is_closed=False)
    paths = write("a.arpa", as_arpa(model, order)), Path("b.bin"), Path("c.arpa.gz")
    for source, output in itertools.pairwise(paths):
        convert_lm(source, output=output)
    sentences = sentences_through(model)
    for path in paths:
        assert log10s(path, sentences) == pytest.approx(by_definition(model, sentences), abs=1e-5)


@pytest.mark.parametrize("order", [2, 4, 6])
def test_scores_are_kenlms_to_the_last_digit_and_it_opens_the_binary(write, order):
    kenlm = pytest.importorskip("kenlm")
    model = random_model(order, order, is_closed=True)
    convert_lm(write("lm.arpa", as_arpa(model, order)), output="lm.bin")
    sentences = sentences_through(model)
    ours = scored("lm.arpa", sentences)
    for peer in map(kenlm.Model, ("lm.arpa", "lm.bin")):
        log10, states = [], []
        for sentence in sentences:
            peer.BeginSentenceWrite(state := kenlm.State())
            for word in (*sentence, "</s>"):
                log10.append(peer.BaseScore(state, word, state := kenlm.State()))
                states.append(None if word == "</s>" else state)
        assert (ours.logp.ravel() == np.array(log10) * math.log(10)).all()
        keys = ours.states.keys().tolist()
        assert len(set(keys)) == len(set(states)) == len(set(zip(keys, states, strict=True)))


def test_a_lone_ngram_of_a_high_order_gets_each_missing_part_once(write):
    words = [f"w{n}" for n in range(60)]
    model = {(word,): (-2, -0.5) for word in ("<unk>", "<s>", "</s>", *words)}
    model[tuple(words)] = -0.25, 0
    convert_lm(write("lm.arpa", as_arpa(model, 60)), output="again.arpa")
    assert log10s("again.arpa", [words]) == pytest.approx(by_definition(model, [words]))


def test_numbers_of_any_form_and_words_of_any_length_are_read_exactly(write):
    generator = random.Random(0)
    words = [
        stem * size + end for stem in "xé" for size in range(40) for end in ("a", "\1", "\\end\\")
    ]
    words = list(dict.fromkeys(words))
    forms = [f".{digits}{kind}" for digits in range(18) for kind in "feg"]
    numbers = [format(-(10 ** generator.uniform(-4, 1.5)), generator.choice(forms)) for _ in words]
    model = {(word,): (-1, 0) for word in ("<unk>", "<s>", "</s>", *words)}
    model |= {("<s>", word): (number, 0) for word, number in zip(words, numbers, strict=True)}
    found = log10s(write("lm.arpa", as_arpa(model, 2)), [[word] for word in words])[::2]
    assert np.float32(found).tolist() == np.float32(list(map(float, numbers))).tolist()


@pytest.mark.parametrize("prune", [(0,), (0, 1)])
def test_a_trained_binary_gives_its_arpa_without_trying_every_pair(write, monkeypatch, prune):
    generator = np.random.default_rng(0)
    lines = (" ".join(f"w{n}" for n in generator.zipf(1.3, 9) % 300) for _ in range(2000))
    text = write("text", "\n".join(lines))
    for name in ("lm.bin", "lm.arpa"):
        train_ngram(text, output=name, order=4, prune=prune)
    spans, find_spans = [], unhashing._find_spans

    def noting(parts, rows, *others):
        spans.append(len(rows))
        return find_spans(parts, rows, *others)

    monkeypatch.setattr(unhashing, "_find_spans", noting)
    convert_lm("lm.bin", output="again.arpa")
    expected = entries(Path("lm.arpa"))
    found = entries(Path("again.arpa"))
    assert found.keys() == expected.keys()
    assert np.concatenate([found[key] for key in expected]) == pytest.approx(
        np.concatenate(list(expected.values())), abs=1e-6
    )
    # Within each of the two orders that are searched, every round has fewer contexts than the last.
    assert (np.diff(spans) >= 0).sum() == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_binary_gives_back_its_arpa(write, version):
    convert_lm(STORED / f"ngram-{version}.bin", output="lm.arpa")
    expected = entries(STORED / f"ngram-{version}.arpa")
    assert entries(Path("lm.arpa")) == {k: pytest.approx(x, abs=3e-7) for k, x in expected.items()}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("\n", "\r", [-0.75, -0.0625, -1.5, -0.5]),
        ("-grams", "-GRAMS", [-0.75, -0.0625, -1.5, -0.5]),
        ("<unk>", "<UNK>", [-0.75, -0.0625, -1.5, -0.5]),
        ("yes </s>", "yes </s> -3", [-0.75, -0.0625, -1.5, -0.5]),
        ("\\end\\\n", "\\end\\\nA note", [-0.75, -0.0625, -1.5, -0.5]),
        ("<unk>", "other", [-0.75, -0.0625, -100, -0.5]),
        ("-0.0625", "2.5e-07", [-0.75, 0, -1.5, -0.5]),
        ("-0.0625", "-inf", [-0.75, -100, -1.5, -0.5]),
        ("yes </s>", "<s> yes", [-0.75, -0.625, -1.5, -0.5]),
    ],
)
def test_what_toolkits_write_is_read_and_converted(write, old, new, expected):
    convert_lm(write("lm.arpa", SMALL.replace(old, new)), output="again.arpa")
    for name in ("lm.arpa", "again.arpa"):
        assert log10s(name, [["yes"], ["no"]]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.0625", "0.5", "lm:13: a log probability cannot be above 0"),
        ("-0.0625", "-0,06", "lm:13: .*expected a log probability, 2 words"),
        ("-0.125", "nan", "lm:9: .*expected a log probability, 1 word and"),
        ("<s> yes", "<s>", "lm:12: .*expected a log probability"),
        ("<s> yes", "<s> no", "lm:12: 'no' is not among the 1-grams"),
        ("2=2", "2=3", "lm:15: the header counts 3 2-grams, but the file has 2"),
        ("1=4", "1=3", "lm:11: the header counts 3 1-grams, but the file has 4"),
        ("2=2", "2=99999999999", "its header counts far more"),
        ("ngram 2", "ngram 3", "lm:3: .*expected `ngram 2=COUNT`"),
        ("\\2-grams", "\\3-grams", "lm:11: .3-grams: is out of place"),
        ("\\end\\", "", "truncated: it has no .end"),
        ("</s>", "</S>", "the model has no </s>"),
    ],
)
def test_faults_are_named_with_their_line(write, monkeypatch, old, new, message):
    for block in (1000, 7):
        monkeypatch.setattr(reading, "_BLOCK", block)
        with pytest.raises(InputError, match=message):
            load_model(write("lm", SMALL.replace(old, new)))


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (f"iARPA\r\n\r\n{SMALL}".encode(), "compile-lm"),
        (gzip.compress(f"\niARPA\n{SMALL}".encode(), mtime=0), "compile-lm"),
        (f"qARPA 2 256 256\n{SMALL}".encode(), "IRSTLM"),
        (b"Trie Language Model\3\x80\0", "pocketsphinx_lm_convert"),
        (struct.pack(">i", 17) + b"Darpa Trigram LM\0", "pocketsphinx_lm_convert"),
        (b"SRILM_BINARY_NGRAM_002\n", "-write-lm"),
        (gzip.compress((STORED / "ngram-1.bin").read_bytes(), mtime=0), "decompress it"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_other_formats_are_named_with_their_converter(rescore, write, content, advice):
    assert advice in rescore.fails("ppl", STORED / "text.txt", "--lm", write("lm", content))
    assert advice in rescore.fails("info", "lm")


@pytest.fixture
def kenlms_own(write):
    """Without our stamp, a binary is as `build_binary` writes it."""
    content = (STORED / "ngram-1.bin").read_bytes()
    return write("own.bin", content.replace(b"rscore\1\1", bytes(8)))


def test_kenlm_reads_its_own_binaries(rescore, kenlms_own):
    pytest.importorskip("kenlm")
    assert load_model(kenlms_own).words == load_model(STORED / "ngram-1.bin").words
    sentences = [["the", "cat", "flew"]]
    assert log10s(kenlms_own, sentences) == pytest.approx(log10s(STORED / "ngram-1.bin", sentences))
    assert rescore("sample", "--lm", kenlms_own).stdout


def test_only_those_need_kenlm(rescore, kenlms_own, monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    monkeypatch.setitem(sys.modules, "rescore.lm.ngram.kenlm_model", None)
    for name in ("ngram-1.arpa", "ngram-1.bin"):
        assert rescore.json("ppl", STORED / "text.txt", "--lm", STORED / name)["perplexity"] < 3
        assert rescore.json("info", STORED / name)["order"] == 3
    assert rescore.json("info", kenlms_own)["order"] == 3
    assert "pip install kenlm" in rescore.fails("ppl", STORED / "text.txt", "--lm", kenlms_own)


def test_the_command_converts_ngram_models_and_nothing_else(rescore, kenlms_own):
    rescore("convert-lm", STORED / "ngram-1.bin", "-o", "lm.arpa.gz")
    assert "15, 30, 46 n-grams" in rescore("convert-lm", "lm.arpa.gz", "-o", "lm.bin").stderr
    result = rescore.json("ppl", STORED / "text.txt", "--lm", "lm.bin")
    assert result["perplexity"] == pytest.approx(2.124697, rel=1e-5)
    assert result["normalization"].startswith("prose")
    assert "must end in" in rescore.fails("convert-lm", "lm.bin", "-o", "lm.txt")
    assert "KenLM's own" in rescore.fails("convert-lm", kenlms_own, "-o", "x.arpa")
    assert "cannot hold" in rescore.fails("convert-lm", STORED / "network-1.rnn", "-o", "x.arpa")
