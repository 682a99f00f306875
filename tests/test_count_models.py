"""The deleted-interpolation trigram and the class-based model, against plain definitions."""

import itertools
import math
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from safetensors import safe_open

from rescore.cli.train import classes, interpolated
from rescore.lm.interface import Forest, WordTable
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixture
from rescore.train.corpus import Corpus, read_corpus
from rescore.train.counts import classes as exchange
from rescore.train.counts.classes import find_classes
from rescore.train.ngram.arpa import write_arpa
from rescore.train.ngram.kneser_ney import estimate
from tests.toys import PLACES, SUBJECTS, VERBS, WORDS, sentence_logp, slf, toy_text

STORED = Path(__file__).resolve().parent / "stored"
FAMILIES = ["interpolated", "classes"]


def train(family, *flags, text="train.txt", valid="valid.txt"):
    command = {"interpolated": interpolated, "classes": classes}[family]
    flags = ("--valid", valid, *flags) if family == "interpolated" else ("--classes", 6, *flags)
    CliRunner().invoke(command, [text, "-o", "lm", *map(str, flags)], catch_exceptions=False)
    return load_model(Path("lm"))


@pytest.fixture
def text(write):
    write("valid.txt", toy_text(random.Random(1), 100))
    return write("train.txt", toy_text(random.Random(0), 400))


def random_sentences(seed, count, words=WORDS):
    generator = random.Random(seed)
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [generator.choices(words, weights, k=generator.randint(1, 7)) for _ in range(count)]


def lines(sentences):
    return "".join(" ".join(sentence) + "\n" for sentence in sentences)


def test_interpolation_is_the_textbook_sum_with_the_likeliest_weights(write):
    sentences, held_out = random_sentences(0, 150), random_sentences(1, 300)
    write("train.txt", lines(sentences))
    write("valid.txt", lines(held_out))
    model = train("interpolated")

    def events(sentence):
        padded = ["<s>", "<s>", *sentence, "</s>"]
        return zip(padded, padded[1:], padded[2:], strict=False)

    seen = [event for sentence in sentences for event in events(sentence)]
    ngrams = Counter(event[k:] for event in seen for k in range(3))
    contexts = Counter(event[k:2] for event in seen for k in range(3))
    weights = model.smoothing.weights
    shares, tokens = np.ones_like(weights), np.full((len(weights), 1), 4)
    for sentence in held_out:
        logp = 0
        for event in events(sentence):
            estimates = [1 / (len(WORDS) + 2)]
            for k in (2, 1, 0):
                total = contexts[event[k:2]]
                estimates.append(ngrams[event[k:]] / total if total else estimates[-1])
            terms = weights[at := contexts[event[:2]].bit_length()] * estimates
            logp += math.log(terms.sum())
            shares[at] += terms / terms.sum()
            tokens[at] += 1
        assert sentence_logp(Mixture([model]), sentence) == pytest.approx(logp)
    assert shares / tokens == pytest.approx(weights, abs=1e-3)  # EM's fixed point


@pytest.mark.parametrize("order", [2, 3, 5])
def test_a_class_model_is_kneser_ney_on_classes_times_each_words_share(write, monkeypatch, order):
    monkeypatch.setattr("rescore.train.counts.classes._EXTRA_DISCOUNT", 0)
    sentences = random_sentences(2, 300)
    write("train.txt", lines(sentences))
    model = train("classes", "--order", order, "--classes", 4)
    of_word = dict(zip(model.lexicon.words, map(str, model.lexicon.symbol), strict=True))
    assert len(set(map(of_word.get, WORDS))) == 4
    # lmplz's discounts depend a little on how the words are numbered, so the numbers are kept.
    tokens = [n for each in sentences for n in (*(int(of_word[word]) - 1 for word in each), 0)]
    in_classes = Corpus(["</s>", "<unk>", *"3456"], np.array(tokens))
    write_arpa(estimate(in_classes, order), Path("classes.arpa"))
    arpa = Mixture([load_model(Path("classes.arpa"))])
    counts = Counter(itertools.chain(*sentences))
    totals = {w: sum(counts[x] for x in WORDS if of_word[x] == of_word[w]) for w in WORDS}
    for sentence in random_sentences(3, 30):
        expected = sentence_logp(arpa, [of_word[word] for word in sentence])
        expected += sum(math.log(counts[word] / totals[word]) for word in sentence)
        assert sentence_logp(Mixture([model]), sentence) == pytest.approx(expected, abs=1e-4)


def test_exchange_finds_the_parts_of_speech(text):
    corpus = read_corpus([text])
    of_word = dict(zip(corpus.words, find_classes(corpus, 6).tolist(), strict=True))
    found = [{of_word[word] for word in group} for group in (SUBJECTS, VERBS, PLACES)]
    assert len(set.union(*found)) == sum(map(len, found)) <= 4


@pytest.mark.parametrize("seed", range(3))
def test_each_move_is_the_best_by_a_full_recount(write, monkeypatch, seed):
    words = [f"w{n}" for n in range(25)]
    corpus = read_corpus([write("text", lines(random_sentences(seed, 150, words)))])
    monkeypatch.setattr(exchange, "_MOST_PASSES", 0)
    expected = find_classes(corpus, 5)
    monkeypatch.setattr(exchange, "_MOST_PASSES", 1)
    terms = exchange._pair_terms(np.eye(9))
    monkeypatch.setattr(exchange, "_pair_terms", lambda _: terms)

    def likelihood(word, new):
        text = np.where(corpus.tokens == word, new, expected[corpus.tokens])
        pairs, sizes = Counter(zip(np.roll(text, 1), text, strict=True)), Counter(text).values()
        return sum(terms[list(pairs.values())]) - 2 * sum(n * np.log(max(n - 1, 1)) for n in sizes)

    for word in np.argsort(-corpus.counts()[2:], kind="stable") + 2:
        if (expected == expected[word]).sum() > 1:
            expected[word] = max(range(2, 7), key=lambda new, word=word: likelihood(word, new))
    assert find_classes(corpus, 5).tolist() == expected.tolist()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("content", ["cat\n", "<unk>\n", "the cat <unk> sat\nthe dog\n"])
def test_tiny_texts_and_absent_words_still_sum_to_one(text, write, family, content):
    model = train(
        family, "--vocab", write("vocab", "\n".join(WORDS)), text=str(write("t", content))
    )
    for history in ([], ["roof"], ["the", "cat"], ["stranger", "cat"]):
        table = WordTable()
        word = np.array(table.add([*history, *WORDS, "</s>", "<unk>"]))
        parent = np.arange(len(word)).clip(max=len(history)) - 1
        logp = model.score(model.start(), Forest(parent, word, table)).logp[len(history) :]
        assert np.exp(logp).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("flags", [(), ("--unit", "char"), ("--normalize",)])
def test_they_rescore_a_lattice(rescore, text, write, family, flags):
    train(family, *flags, *(("--classes", 30) if family == "classes" else ()))
    lattice = slf([("the", 0)], [("sat", 0), ("cat", -0.5)], [("dog", 0), ("slept", -0.5)])
    assert rescore("run", write("a.slf", lattice), "--lm", "lm").stdout == "a the cat slept\n"


def test_held_out_text_may_be_in_another_case(text, write):
    shouted = write("shouted.txt", Path("valid.txt").read_text().upper().replace("\n", "\r\n"))
    plain, other = (train("interpolated", valid=name) for name in ("valid.txt", str(shouted)))
    assert other.smoothing.weights.tolist() == plain.smoothing.weights.tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_any_damaged_array_is_one_error(rescore, write, family):
    with safe_open(STORED / f"{family}-1.counts", "numpy") as file:
        names, metadata = file.keys(), file.metadata()
        arrays = {name: file.get_tensor(name) for name in names}
    for name, array in arrays.items():
        for damaged in (array[:-9], array[:0], np.full(array.shape, np.nan)):
            path = write("lm", safetensors.numpy.save(arrays | {name: damaged}, metadata))
            assert "damaged" in rescore.fails("ppl", STORED / "text.txt", "--lm", path)


@pytest.mark.parametrize(
    ("family", "perplexity"), [("interpolated", 1.929843), ("classes", 2.140565)]
)
def test_stored_models_score_as_they_did(rescore, family, perplexity):
    result = rescore.json("ppl", STORED / "text.txt", "--lm", STORED / f"{family}-1.counts")
    assert result["perplexity"] == pytest.approx(perplexity, rel=1e-5)


def test_they_are_not_written_under_arpas_name(rescore, text):
    assert "ARPA cannot hold" in rescore.fails("train", "classes", text, "-o", "lm.ARPA.gz")
    assert not Path("lm.ARPA.gz").exists()


def test_they_need_no_torch():
    code = (
        "import sys, pathlib, rescore.lm.loading as loading;"
        "loading.load_model(pathlib.Path(sys.argv[1])); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, STORED / "classes-1.counts"], check=True)
