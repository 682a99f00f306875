"""Known figures on real text and real recogniser output."""

import functools
import gzip
import re
from collections import defaultdict

import pytest
import treebank

# These tests run first, when each of several workers would compile the same loops.
ALONE = "--jobs", 1


@pytest.fixture(scope="module")
def kn5(rescore, data, tmp_path_factory):
    path = tmp_path_factory.mktemp("books") / "kn5.bin"
    rescore("train", "ngram", *sorted(data.glob("books/part[123]-*")), "-o", path)
    return path


def test_kn5_on_the_books_is_that_of_lmplz(rescore, data, kn5):
    result = rescore.json("ppl", data / "books/valid.txt.gz", "--lm", kn5)
    assert (result["tokens"], result["oov"]) == (63_156, 617)
    assert result["perplexity"] == pytest.approx(293.57, abs=0.01)
    assert result["perplexity_without_oov"] == pytest.approx(264.62, abs=0.01)


def test_kn5_on_the_penn_treebank_is_that_of_lmplz(rescore, write):
    train, test = (write(name, treebank.penn[name]) for name in ("train", "test"))
    rescore("train", "ngram", train, "-o", "kn5.bin")
    result = rescore.json("ppl", test, "--lm", "kn5.bin")
    assert result["tokens"] == 82_430
    assert result["perplexity"] == pytest.approx(141.19, rel=0.003)


def test_kn5_less_a_bigram_tuned_on_dev_clean_mends_test_clean(rescore, data, kn5, write):
    def lists(name):
        return data / f"nbest/{name}", "--ref", data / f"nbest/{name}.ref.txt", *ALONE

    rescore("train", "ngram", *sorted(data.glob("books/part[12]-*")), "--order", 2, "-o", "2.bin")
    tuned = rescore.json(
        "tune", *lists("dev_clean"), "--lm", kn5, "--lm", "2.bin", "-o", "kn5.toml"
    )
    assert tuned["first_pass"]["errors"] == 3329
    assert tuned["exponents"][1] < -0.1
    assert tuned["wer"] < 5.77  # KN5 alone has 5.78
    result = rescore.json("run", *lists("test_clean"), "--config", "kn5.toml")
    assert (result["first_pass"]["errors"], result["oracle"]["errors"]) == (3376, 2195)
    assert (result["utterances"], result["recordings"], result["words"]) == (2620, 87, 52_576)
    assert result["wer"] < 6.12


@pytest.mark.parametrize(("split", "errors", "words"), [("dev", 582, 1929), ("test", 455, 1577)])
def test_the_errors_of_pocketsphinx(rescore, data, split, errors, words):
    files = (data / f"pocketsphinx/{split}.{name}.txt" for name in ("ref", "first-pass"))
    result = rescore.json("wer", *files)
    assert (result["errors"], result["words"]) == (errors, words)


def test_tuned_lattices_beat_pocketsphinx(rescore, data, kn5, write):
    lattices = sorted(data.glob("pocketsphinx/dev/*"), key=lambda path: path.stat().st_size)[:40]
    references, counting = data / "pocketsphinx/dev.ref.txt", "--only-present"
    tuned = rescore.json(
        "tune", *lattices, "--ref", references, counting, "--lm", kn5, "-o", "c", *ALONE
    )
    rescore("run", *lattices, "--config", "c", "-o", "out.txt", *ALONE)
    theirs = data / "pocketsphinx/dev.first-pass.txt"
    result = rescore.json("wer", references, "out.txt", "--against", theirs, counting)
    assert result["errors"] == tuned["errors"] < 0.9 * result["against"]["errors"]


def best_words_by_recursion(path):
    """For HTK's lattices with words on nodes."""
    slf = gzip.decompress(path.read_bytes()).decode()
    words, entering = dict(re.findall(r"I=(\d+)\s.*W=(\S+)", slf)), defaultdict(list)
    for start, end, acoustic, lm in re.findall(r"S=(\d+)\s+E=(\d+)\s+a=(\S+)\s+l=(\S+)", slf):
        entering[end].append((start, float(acoustic) + float(lm)))

    @functools.cache
    def best(node):
        arrivals = [(best(start)[0] + score, best(start)[1]) for start, score in entering[node]]
        score, before = max(arrivals, default=(0.0, []))
        return score, [*before, words[node].replace("\\", "")]

    (last,) = set(words) - {start for links in entering.values() for start, _ in links}
    return [word for word in best(last)[1] if word not in ("!NULL", "<s>", "</s>")]


def test_the_best_paths_of_htk_lattices(rescore, data):
    lines = rescore("convert", data / "htk-ami").stdout.splitlines()
    assert {key: words for key, *words in map(str.split, lines)} == {
        path.name.split(".")[0]: best_words_by_recursion(path) for path in data.glob("htk-ami/*.gz")
    }


def test_the_bundled_model_adapts_to_a_book(rescore, data, write):
    with gzip.open(data / "books/valid.txt.gz", "rt") as file:
        text = write("text", "".join(file.readlines()[:150]))
    static, dynamic = (
        rescore.json("ppl", text, flag)["perplexity_without_oov"]
        for flag in ("--static", "--dynamic")
    )
    assert dynamic < 0.93 * static
