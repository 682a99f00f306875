"""The scorers that steer a search: the trie of phrases, the n-gram model, and their sum."""

import math
import random

import numpy as np
import pytest

from rescore.decode.ngram import NgramScorer, WordModel
from rescore.decode.phrases import USUAL_WEIGHT, PhraseScorer, PhraseTrie, phrase_bonuses
from rescore.decode.scorer import ScorerSum, Spellings
from rescore.lm.interface import Forest, WordTable
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixture


def gains_of(scorer_for, pieces):
    """After each piece, and at the end."""
    scorer, gains = scorer_for(Spellings.of(pieces)), []
    states = scorer.start()
    for token in range(len(pieces)):
        gain, after = scorer.advance(states, np.array([[0, token]]))
        gains.append(gain[0, 1])
        states = after[:, 1]
    return [*gains, scorer.finish(states)[0]]


def split_anywhere(text, rng):
    data = text.encode()
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.randrange(len(data) + 1)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def phrases(bonuses):
    return lambda spellings: PhraseScorer(PhraseTrie.of(bonuses), spellings)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("He met BINGLEY, and Bingley\u2019s dog.", 2),
        ("Bingleys or Abingley", 0),
        ("jean luc, Jean-Luc and jean", 20),
        ("ЁЛКИН и Ёлкина", 100),
        ("我在北京大学读书", 1000),
        ("new new york", 3),
        ("new york city", 5),
        ("new york cit", 3),
        ("new york times square", 10),
        ("O\u2019Neil's o neil", 20),
        ("", 0),
    ],
)
def test_a_phrase_is_found_however_it_is_split(text, expected):
    listed = {"Bingley": 1, "Jean-Luc": 10, "Ёлкин": 100, "北京大学": 1000, "O'Neil": 20, "...": 9}
    listed |= {"New York": 3, "New York City": 5, "Times Square": 7, "new york times x": 8}
    for seed in range(5):
        pieces = split_anywhere(text, random.Random(seed))
        assert sum(gains_of(phrases(listed), pieces)) == pytest.approx(expected)


def test_a_bonus_is_lent_and_given_back():
    assert gains_of(phrases({"abc": 4}), [b"a", b"b", b"c", b" "]) == [1, 1, 1, 1, 0]
    assert gains_of(phrases({"abc": 4}), [b"a", b"b", b"x", b" "]) == [1, 1, -2, 0, 0]
    assert gains_of(phrases({}), [b"a b"]) == [0, 0]


def test_overlapping_phrases_agree_with_counting():
    rng = random.Random(0)
    for _ in range(100):
        words, length = ["a", "ab", "b", "ba"], rng.randint(1, 3)
        listed = {" ".join(rng.choices(words, k=length)): rng.random() for _ in range(4)}
        said = rng.choices(words, k=12)
        expected = sum(listed.get(" ".join(said[at : at + length]), 0) for at in range(13 - length))
        pieces = split_anywhere(" ".join(said), rng)
        assert sum(gains_of(phrases(listed), pieces)) == pytest.approx(expected)


def test_the_bonus_suits_the_list():
    short = phrase_bonuses({"the": USUAL_WEIGHT, "Bingley": USUAL_WEIGHT, "Darcy": 0})
    assert short["Darcy"] == 0 < short["the"] < 0.1 < 5 < short["Bingley"]
    long = phrase_bonuses(dict.fromkeys(["Bingley", *map(str, range(5000))], USUAL_WEIGHT))
    assert 0 < long["Bingley"] < short["Bingley"] - 3
    assert phrase_bonuses({"Bingley": 2 * USUAL_WEIGHT})["Bingley"] == 2 * short["Bingley"]
    assert phrase_bonuses({"nicht": USUAL_WEIGHT}, "de")["nicht"] < 0.5


def test_ngram_gains_sum_to_the_models_scores(toy):
    model, table = load_model(toy / "lm.bin"), WordTable()
    mixture, rng = Mixture([model]), random.Random(0)

    def logp(words):
        labels = np.array(table.add(words))
        scores = mixture.score(mixture.start(), Forest(np.arange(len(labels)) - 1, labels, table))
        return mixture.mix(scores.logp, scores.known)

    words = ["the", "cat", "zebra", "sat", "</s>"]
    unigrams = np.array([logp(["<unk>", word])[1] for word in words])
    mixed = 0.9 * np.exp(logp(words)) + 0.1 * np.exp(unigrams)
    relative = np.log(0.5 + 0.5 * mixed[[0, 1, 3]] / 0.01).sum() + math.log(0.5)
    for general, total in ((None, np.log(mixed).sum()), (lambda _: 0.01, relative)):
        known = WordModel.of(mixture, model.words, general=general)

        def scorer(spellings, known=known):
            return NgramScorer(known, spellings, 0.5, 2) + phrases({"cat zebra": 3})(spellings)

        for _ in range(5):
            gains = gains_of(scorer, split_anywhere(" The cat, zebra SAT", rng))
            assert sum(gains) == pytest.approx(0.5 * total + 4 * 2 + 3, abs=1e-4)


def test_no_scorers_gain_nothing_and_bad_tokens_are_refused():
    assert gains_of(lambda _: ScorerSum(), [b"a"]) == [0, 0]
    scorer = phrases({"a": 1})(Spellings.of([b"a"]))
    with pytest.raises(ValueError, match="from 0 to 0"):
        scorer.advance(scorer.start(), np.array([[1]]))
