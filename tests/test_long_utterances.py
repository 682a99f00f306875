"""An hour of speech as one utterance: cuts, confidences and the oracle."""

import itertools
import random

import pytest

from rescore.lattice.cuts import cut_nodes, split_at
from tests.toys import best_by_words, check_invariants, every_path, random_lattice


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
