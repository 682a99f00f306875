import functools
import gzip
import math
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

from rescore.lm.interface import END, Forest, WordTable
from rescore.lm.loading import load_model
from rescore.lm.ngram.header import read_binary_header
from rescore.lm.ngram.probing import ProbingModel


@pytest.fixture
def kenlm():
    return pytest.importorskip("kenlm")


def log10s(model, sentence):
    """Of each word and of the end."""
    table = WordTable()
    word = np.array([*table.add(sentence), END])
    forest = Forest(np.arange(len(word)) - 1, word, table)
    return model.score(model.start(), forest).logp[:, 0] / math.log(10)


@pytest.fixture(params=["ours", "kenlm"])
def reader(request):
    """Opens a model, as a function from a sentence to its `log10s`."""
    if request.param == "ours":
        return lambda name: functools.partial(log10s, load_model(Path(name)))

    def by_kenlm(name):
        model = request.getfixturevalue("kenlm").Model(name)
        return lambda sentence: [log10 for log10, _, _ in model.full_scores(" ".join(sentence))]

    return by_kenlm


def random_text(seed, sentences=300):
    generator = random.Random(seed)
    words, weights = [f"w{n}é" for n in range(150)], [1 / n**1.3 for n in range(1, 151)]
    return [generator.choices(words, weights, k=generator.randint(1, 9)) for _ in range(sentences)]


def textbook_estimate(sentences, order, prune):
    """Kneser-Ney with dictionaries, written from the definition."""
    thresholds = [*prune, *[prune[-1]] * order]
    raw = Counter()
    for sentence in sentences:
        line = ("<s>", *sentence, "</s>")
        raw.update(line[i : i + n] for n in range(1, order + 1) for i in range(len(line) - n + 1))
    preceded = Counter(gram[1:] for gram in raw)
    adjusted = {g: raw[g] if len(g) == order or g[0] == "<s>" else preceded[g] for g in raw}
    del adjusted["<s>",]
    ids = {
        w: n
        for n, w in enumerate(dict.fromkeys(["<s>", "</s>", *(w for s in sentences for w in s)]))
    }

    def discounts(n):
        last = max(raw, key=lambda gram: [ids[word] for word in reversed(gram)])[-n:]
        t = Counter(raw[g] if g == last else a for g, a in adjusted.items() if len(g) == n)
        if not all(t[k] for k in (1, 2, 3)):
            return [0.5, 1, 1.5]
        found = [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)]
        return found if min(found) > 0 else [0.5, 1, 1.5]

    by_order = {n: discounts(n) for n in range(1, order + 1)}
    total, kept = Counter(), defaultdict(dict)
    for gram, count in adjusted.items():
        total[gram[:-1]] += count
        if raw[gram] > thresholds[len(gram) - 1]:
            kept[gram[:-1]][gram[-1]] = count - by_order[len(gram)][min(count, 3) - 1]

    def probability(history, word):
        shorter = probability(history[1:], word) if history else 1 / (len(kept[()]) + 1)
        if not total[history]:
            return shorter
        left = total[history] - sum(kept[history].values())
        return (kept[history].get(word, 0) + left * shorter) / total[history]

    return probability


@pytest.mark.parametrize("suffix", ["bin", "arpa", "arpa.gz"])
@pytest.mark.parametrize(
    ("order", "prune"), [(2, [0]), (3, [0]), (5, [0]), (6, [0]), (4, [0, 1]), (3, [1, 1, 2])]
)
def test_the_estimate_is_the_textbook_one(rescore, write, reader, order, prune, suffix):
    sentences = random_text(order)
    text = write("text.txt", "\n".join(map(" ".join, sentences)))
    thresholds = ",".join(map(str, prune))
    rescore("train", "ngram", text, "--order", order, "--prune", thresholds, "-o", f"lm.{suffix}")
    if suffix == "arpa.gz":
        suffix = write(
            "lm.arpa", gzip.decompress(text.with_name("lm.arpa.gz").read_bytes())
        ).suffix[1:]
    model, expected = reader(f"lm.{suffix}"), textbook_estimate(sentences, order, prune)
    for sentence in [*sentences[:20], *random_text(99, 30), ["unseen", "w0é"]]:
        line = ("<s>", *sentence, "</s>")
        for end, log10 in enumerate(model(sentence), 1):
            wanted = expected(line[max(end - order + 1, 0) : end], line[end])
            assert log10 == pytest.approx(math.log10(wanted), abs=2e-5)


@pytest.mark.parametrize(("order", "prune"), [(2, "0"), (5, "0"), (6, "0"), (4, "1,1,2")])
def test_our_reader_of_binaries_agrees_with_kenlm(rescore, write, kenlm, order, prune):
    from rescore.lm.ngram.kenlm_model import KenlmModel

    sentences = random_text(order)
    text = write("text.txt", "\n".join(map(" ".join, sentences)))
    rescore("train", "ngram", text, "--order", order, "--prune", prune, "-o", "lm.bin")
    path = text.with_name("lm.bin")
    ours, theirs = load_model(path), KenlmModel(path, read_binary_header(path))
    assert isinstance(ours, ProbingModel)

    table, said = WordTable(), [*sentences[:50], *random_text(99, 50), ["unseen", "w0é"]]
    word = np.array([n for sentence in said for n in (*table.add(sentence), END)])
    nodes = np.arange(len(word))
    ours, theirs = (
        model.score(model.start(), Forest(nodes - 1, word, table), nodes)
        for model in (ours, theirs)
    )
    assert ours.logp == pytest.approx(theirs.logp, abs=1e-5)
    assert (ours.known == theirs.known).all()
    keys = ours.states.keys().tolist(), theirs.states.keys().tolist()
    assert len(set(keys[0])) == len(set(keys[1])) == len(set(zip(*keys, strict=True)))


@pytest.mark.parametrize("text", ["a", "a a a a\na a", "a b\nb a\n\na"])
@pytest.mark.parametrize("name", ["lm.bin", "lm.arpa"])
def test_tiny_text_warns_and_still_sums_to_one(rescore, write, reader, text, name):
    result = rescore("train", "ngram", write("tiny.txt", text), "-o", name)
    assert "default discounts" in result.stderr
    model = reader(name)
    last = [*(model(["a", word])[1] for word in {*text.split(), "?"}), model(["a"])[1]]
    assert sum(10**log10 for log10 in last) == pytest.approx(1, abs=1e-5)


def test_a_fixed_vocabulary_adds_words_and_maps_the_rest_to_unk(rescore, write):
    words = write("words.txt", "<eps> 0\ncat 1\nunicorn 2\n#0 3\n<s> 4\n</s> 5\n")
    text = write("text.txt", "cat dog\ncat emu\ncat cat\n")
    rescore("train", "ngram", text, "--vocab", words, "--order", 2, "-o", "lm.bin")
    model = load_model(Path("lm.bin"))
    assert list(map(model.knows, ["cat", "unicorn", "dog"])) == [True, True, False]
    assert sum(log10s(model, ["cat", "dog"])) > sum(log10s(model, ["cat", "unicorn"]))


def test_ppl_is_kenlms(rescore, toy, kenlm):
    model = kenlm.Model(str(toy / "lm.arpa"))
    lines = filter(None, (toy / "valid.txt").read_text().splitlines())
    scores = [(log10, oov) for line in lines for log10, _, oov in model.full_scores(line)]
    known = [log10 for log10, oov in scores if not oov]
    result = rescore.json("ppl", toy / "valid.txt", "--lm", toy / "lm.bin")
    assert (result["tokens"], result["oov"]) == (len(scores), len(scores) - len(known))
    assert result["oov"] > 0
    assert result["perplexity"] == pytest.approx(
        10 ** -(sum(s for s, _ in scores) / len(scores)), 1e-5
    )
    assert result["perplexity_without_oov"] == pytest.approx(10 ** -(sum(known) / len(known)), 1e-5)


@pytest.mark.parametrize(
    "resave",
    [
        lambda arpa: arpa.replace("\n", "\r\n"),
        lambda arpa: "\ufeff" + arpa,
        lambda arpa: arpa.replace("\t", "  "),
        lambda arpa: "Made by another toolkit\n\n" + arpa.replace("\n", " \n\n"),
    ],
)
def test_arpa_files_open_however_they_were_saved(rescore, toy, write, resave):
    model = write("other.lm", resave((toy / "lm.arpa").read_text()))
    expected = rescore.json("ppl", toy / "valid.txt", "--lm", toy / "lm.arpa")
    assert rescore.json("ppl", toy / "valid.txt", "--lm", model) == expected


def test_a_bad_arpa_line_is_named(rescore, toy, write):
    lines = (toy / "lm.arpa").read_text().split("\n")
    lines[11] = "oops" + lines[11]
    assert "bad.arpa:12:" in rescore.fails(
        "ppl", toy / "valid.txt", "--lm", write("bad.arpa", "\n".join(lines))
    )


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "text.txt: the file has no words"),
        ("a b\na </s> b", [], "text.txt:2: <s> or </s>"),
        (b"a b\ncaf\xe9\n", [], "text.txt:2: this is not UTF-8"),
        ("a b", ["--prune", "1,0"], "none that falls"),
    ],
)
def test_bad_training_input_leaves_no_model(rescore, write, tmp_path, text, flags, message):
    assert message in rescore.fails(
        "train", "ngram", write("text.txt", text), "-o", "lm.bin", *flags
    )
    assert [path.name for path in tmp_path.iterdir()] == ["text.txt"]
