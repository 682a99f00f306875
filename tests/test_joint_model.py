"""The joint model of words and tags, against a plain definition."""

import math
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

from rescore.lm.interface import Forest, WordTable
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixture
from tests.test_count_models import lines, random_sentences
from tests.toys import WORDS, jsonl, sentence_logp, slf, toy_speech, toy_text

STORED = Path(__file__).resolve().parent / "stored"


@pytest.fixture
def train(rescore, write):
    def trained(text, *flags, valid=None):
        files = write("train.txt", text), "--valid", write("valid.txt", valid or text)
        rescore("train", "joint", *files, "-o", "lm", "--tags", 4, *flags)
        return load_model(Path("lm"))

    return trained


def kneser_ney(events, depth, within):
    """From pairs of a context and a symbol. Symbols that are alike by `within` compete."""
    seen = Counter(context[:n] for context, _ in events for n in range(depth + 1))

    def kept(context):
        return [context[:n] for n in range(depth + 1) if n == 0 or seen[context[:n]] >= 3]

    counts = defaultdict(Counter)
    for context, symbol in events:
        for each in reversed(kept(context)):
            counts[each, within(symbol)][symbol] += 1
            if counts[each, within(symbol)][symbol] > 1:
                break

    def probability(context, symbol, estimate):
        for each in kept(context):
            if found := counts[each, within(symbol)]:
                own = max(found[symbol] - 0.6, 0)
                estimate = (own + 0.6 * len(found) * estimate) / found.total()
        return estimate

    return probability


@pytest.mark.parametrize("order", [2, 4])
def test_each_path_is_textbook_kneser_ney(train, monkeypatch, order):
    monkeypatch.setattr(
        "rescore.train.counts.joint._discounts", lambda _: np.array([0, *[0.6] * 3])
    )
    sentences = random_sentences(0, 200)
    model = train(lines(sentences), "--order", order)
    tag = dict(zip(model.words, model.lexicon.symbol.tolist(), strict=True))
    sizes = Counter(tag.values())

    def events(sentence):
        padded = ["</s>"] * (order - 1) + sentence + ["</s>"]
        return [
            (tuple(padded[at : at + order - 1][::-1]), x)
            for at, x in enumerate(padded[order - 1 :])
        ]

    seen = [event for sentence in sentences for event in events(sentence)]
    paths = [
        (lambda h: h, order - 1, order - 1),
        (lambda h: tuple(map(tag.get, h)), order - 1, min(order - 1, 2)),
    ]
    paths += [(lambda h: h[1:2], 1, 1)] * (order > 2)
    for number, (ask, for_tags, for_words) in enumerate(paths):
        of_tag = kneser_ney([(ask(h), tag[x]) for h, x in seen], for_tags, lambda _: 0)
        of_word = kneser_ney([(ask(h), x) for h, x in seen], for_words, tag.get)
        model.weights = np.broadcast_to(np.eye(len(paths))[number], model.weights.shape)
        for sentence in random_sentences(1, 30):
            expected = sum(
                math.log(of_tag(ask(h), tag[x], 1 / 6) * of_word(ask(h), x, 1 / sizes[tag[x]]))
                for h, x in events(sentence)
            )
            found = sentence_logp(Mixture([model]), sentence, before=[["the", "cat"]])
            assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "text", ["cat\n", "<unk>\n", "the cat <unk> sat\nthe dog\n", lines(random_sentences(2, 300))]
)
def test_it_sums_to_one_after_any_history(train, write, text):
    model = train(text, "--vocab", write("vocab", "\n".join([*WORDS, "absent"])), "--order", 5)
    for history in ([], ["roof"], ["the", "a", "the"], ["stranger", "cat"]):
        table = WordTable()
        word = np.array(table.add([*history, *WORDS, "absent", "</s>", "<unk>"]))
        parent = np.arange(len(word)).clip(max=len(history)) - 1
        logp = model.score(model.start(), Forest(parent, word, table)).logp[len(history) :]
        assert np.exp(logp).sum() == pytest.approx(1, abs=1e-5)


def test_tags_carry_over_to_pairs_of_words_that_the_text_lacks(rescore, train):
    def text(seed, count):
        choose = random.Random(seed).randrange
        return "".join(" ".join(f"{x}{choose(20)}" for x in "abcd") + "\n" for _ in range(count))

    train(text(0, 200), valid=text(1, 200))
    rescore("train", "ngram", "train.txt", "-o", "kn5.bin")
    Path("test.txt").write_text(text(2, 200))
    joint, kn5 = (
        rescore.json("ppl", "test.txt", "--lm", x)["perplexity"] for x in ("lm", "kn5.bin")
    )
    assert 20**0.8 < joint < min(1.15 * 20**0.8, 0.7 * kn5)


@pytest.mark.parametrize("flags", [(), ("--unit", "char", "--tags", 30), ("--normalize",)])
def test_it_rescores_lattices_and_lists(rescore, train, write, flags):
    train(toy_text(random.Random(0), 400), *flags)
    lattice = slf([("the", 0)], [("sat", 0), ("cat", -0.5)], [("dog", 0), ("slept", -0.5)])
    assert rescore("run", write("a.slf", lattice), "--lm", "lm").stdout == "a the cat slept\n"
    lists = write("lists", jsonl({"a": [("the sat dog", -1), ("the cat slept", -2)]}))
    assert rescore("run", lists, "--lm", "lm", "--lm-scale", 1).stdout == "a the cat slept\n"


def test_it_is_tuned_sampled_and_described(rescore, train, write):
    train(toy_text(random.Random(0), 400), "--tags", 7)
    lists, references = toy_speech(random.Random(1), [10, 10])
    tuned = rescore.json(
        "tune", write("in", lists), "--ref", write("ref", references), "--lm", "lm", "-o", "c"
    )
    assert tuned["errors"] < tuned["first_pass"]["errors"]
    assert rescore("sample", "--lm", "lm").stdout.startswith("the ")
    facts = rescore.json("info", "lm")
    assert (facts["smoothing"], facts["order"], facts["checksum"]) == ("joint", 4, "verified")
    words = set(Path("train.txt").read_text().split()) | {"</s>", "<unk>"}
    assert (facts["tags"], facts["vocabulary"]) == (7, len(words))


def test_a_stored_model_scores_as_it_did(rescore):
    result = rescore.json("ppl", STORED / "text.txt", "--lm", STORED / "joint-2.counts")
    assert result["perplexity"] == pytest.approx(2.001661, rel=1e-5)


def test_any_damaged_array_is_one_error(rescore, write):
    with safe_open(STORED / "joint-2.counts", "numpy") as file:
        names, metadata = file.keys(), file.metadata()
        arrays = {name: file.get_tensor(name) for name in names}
    metadata = {"rescore": metadata["rescore"].replace("crc32", "other")}
    for name, array in arrays.items():
        for damaged in (array[: len(array) // 2], array[:0], np.full(array.shape, np.nan)):
            path = write("lm", safetensors.numpy.save(arrays | {name: damaged}, metadata))
            assert "damaged" in rescore.fails("ppl", STORED / "text.txt", "--lm", path), name
