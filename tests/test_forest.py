"""The structure of a forest."""

import doctest

import numpy as np

from rescore.lm import interface
from rescore.lm.interface import NO_NODES, Forest, WordTable


def test_the_example_in_the_docstring_runs():
    results = doctest.testmod(interface)
    assert results.attempted and not results.failed


def test_a_chain_has_a_level_for_each_word():
    chain = Forest.chain(np.array([1, 1, 0]), WordTable())
    assert [level.tolist() for level in chain.levels()] == [[0], [1], [2]]
    assert Forest.chain(NO_NODES, WordTable()).levels() == []
