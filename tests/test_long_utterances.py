"""An hour of speech as one utterance: cuts, confidences and the oracle."""

import itertools
import random

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from rescore.lattice.cuts import cut_nodes, split_at
from rescore.lattice.lattice import FINAL, NO_WORD, RESERVED_WORDS, Lattice
from rescore.lattice.mbr import mbr_decode
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_words
from rescore.metrics.wer import oracle_errors
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference
from tests.toys import best_by_words, check_invariants, every_path, random_lattice

VOCABULARY = [f"w{number}" for number in range(200)]


@pytest.mark.parametrize("seed", range(25))
def test_cuts_are_the_nodes_on_every_path_and_the_pieces_join_up(seed):
    lattice = random_lattice(random.Random(seed), ["a", "b", "c"])
    crossed = set.intersection(*(set(lattice.target[path[:-1]]) for path in every_path(lattice)))
    assert cut_nodes(lattice).tolist() == sorted(crossed)
    pieces = split_at(lattice, cut_nodes(lattice))
    joined = {}
    for parts in itertools.product(*(best_by_words(piece).items() for piece in pieces)):
        words, score = sum((words for words, _ in parts), ()), sum(score for _, score in parts)
        joined[words] = max(score, joined.get(words, score))
    assert joined == pytest.approx(best_by_words(lattice))
    for piece in pieces:
        check_invariants(piece)


def garbled(chance, words, rate=0.1):
    """Some words are replaced, dropped or doubled."""
    changes = ([chance.choice(VOCABULARY)], [], [chance.choice(VOCABULARY)] * 2)
    return [x for w in words for x in (chance.choice(changes) if chance.random() < rate else [w])]


def sausage(chance, words):
    """Each word has two rivals, and may be skipped."""
    names = [*RESERVED_WORDS, *VOCABULARY]
    slots = [[names.index(w), NO_WORD, *chance.sample(range(2, len(names)), 2)] for w in words]
    source = np.append(np.repeat(np.arange(len(words)), 4), len(words))
    scores = np.array([-chance.random() * (6 if arc % 4 else 2) for arc in range(len(source))])
    word, zeros = np.append(slots, FINAL), np.zeros(len(source))
    times = np.stack([source, source + 1.0], 1)
    return Lattice(names, source, source + 1, word, scores, zeros, zeros, times=times)


def long_list(chance, words):
    return from_nbest([Hypothesis(garbled(chance, words), -rank / 2) for rank in range(4)])


@pytest.mark.parametrize("make", [sausage, long_list])
@pytest.mark.parametrize("has_choices", [False, True])
def test_the_band_does_not_change_the_oracle(monkeypatch, make, has_choices):
    chance = random.Random(0)
    said = chance.choices(VOCABULARY, k=1500)
    # The recogniser misses a long stretch, and invents another.
    heard = garbled(chance, said[:300] + said[700:1200] + said[:400] + said[1200:])
    parts = [((w,), ("x", "y"), ()) if has_choices and chance.random() < 0.1 else w for w in said]
    arguments = Reference(tuple(parts)), make(chance, heard), Comparison()
    counts = []
    for cells in (0, 10**9):
        for module in ("lattice.oracle", "metrics.wer"):
            monkeypatch.setattr(f"rescore.{module}.WHOLE_CELLS", cells)
        counts.append(oracle_errors(*arguments))
    assert counts[0] == counts[1]


def test_the_oracle_of_a_reference_longer_than_two_hours():
    chance = random.Random(0)
    said = chance.choices(VOCABULARY, k=33_000)
    texts = [garbled(chance, said, rate) for rate in (0.04, 0.03)]
    found = oracle_errors(
        Reference(tuple(said)), from_nbest([*map(Hypothesis, texts)]), Comparison()
    )
    assert (found.errors, found.words) == (Levenshtein.distance(said, texts[1]), len(said))


@pytest.mark.parametrize("make", [sausage, long_list])
def test_confidences_from_pieces_are_those_of_the_whole(monkeypatch, make):
    chance = random.Random(0)
    lattice = make(chance, chance.choices(VOCABULARY, k=300))
    whole = mbr_decode(lattice, minimise_risk=False)
    monkeypatch.setattr("rescore.lattice.mbr._SEGMENT_WORDS", 60)
    monkeypatch.setattr("rescore.lattice.mbr._MOST_CELLS", whole.nodes**2)  # too few for the whole
    joined = mbr_decode(lattice, minimise_risk=False)
    assert best_words(joined) == best_words(whole)
    assert np.mean(abs(joined.confidence - whole.confidence) < 0.01) > 0.95
