"""Lattice algorithms against enumerating every path."""

import random
from dataclasses import replace

import jiwer
import numpy as np
import pytest

from rescore.lattice.lattice import FINAL, RESERVED_WORDS, Lattice
from rescore.lattice.mbr import mbr_decode
from rescore.lattice.nbest import Hypothesis, from_nbest, to_nbest
from rescore.lattice.paths import NO_LABEL, best_paths, best_words, hoist_labels, label_arcs
from rescore.lattice.prune import expand_histories, prune
from rescore.metrics.wer import oracle_errors
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference
from rescore.utils.numbering import Numbering
from tests.toys import (
    best_by_words,
    check_invariants,
    every_path,
    random_lattice,
    with_words_at_nodes,
)


@pytest.fixture(params=range(25))
def lattice(request):
    lattice = random_lattice(random.Random(request.param), ["a", "b", "c", "a/b"])
    check_invariants(lattice)
    return lattice


def test_best_paths_are_the_best_distinct_word_sequences(lattice):
    expected = sorted(best_by_words(lattice).items(), key=lambda item: -item[1])[:8]
    paths = best_paths(lattice, 8)
    assert [tuple(lattice.spell(path)) for path in paths] == [words for words, _ in expected]
    assert [lattice.scores()[path].sum() for path in paths] == pytest.approx(
        [s for _, s in expected]
    )
    assert tuple(best_words(lattice)) == expected[0][0]
    check_invariants(lattice.along(paths))


@pytest.mark.parametrize("beam", [0, 4])
def test_pruning_keeps_just_the_arcs_of_near_paths(lattice, beam):
    scores = lattice.scores()
    totals = [(scores[path].sum(), path) for path in every_path(lattice)]
    near = {arc for total, path in totals if total >= max(totals)[0] - beam for arc in path}
    pruned, arcs = prune(lattice, scores, beam)
    check_invariants(pruned)
    assert set(arcs) == near


def test_unmerged_nodes_have_one_recent_history(lattice):
    labels = np.where(lattice.word > 0, lattice.word, NO_LABEL)
    split, _ = expand_histories(lattice, labels, lattice.scores(), np.inf, 2, 10**6)
    check_invariants(split)
    assert best_by_words(split) == pytest.approx(best_by_words(lattice))
    histories = {}
    for path in every_path(split):
        for length in range(1, len(path)):
            recent = split.spell(path[:length])[-2:]
            assert histories.setdefault(split.target[path[length - 1]], recent) == recent


def test_labelling_keeps_paths_and_scores(lattice):
    pieces = [[], [0], [1], [], [2, 3, 4], [5, 6]]
    chains, labels = label_arcs(lattice, pieces)
    check_invariants(chains)
    assert best_by_words(chains) == pytest.approx(best_by_words(lattice))
    for path in every_path(chains):
        assert [n for n in labels[path] if n != NO_LABEL] == [
            n for w in chains.word[path] for n in pieces[w]
        ]


def edits(reference, hypothesis):
    counted = jiwer.process_words(reference, hypothesis)
    return counted.substitutions + counted.deletions + counted.insertions


def test_hoisting_keeps_the_labels_of_each_path(lattice):
    lattice = with_words_at_nodes(lattice, random.Random(len(lattice)))
    labels = np.where(lattice.word == 0, NO_LABEL, lattice.word)
    hoisted = hoist_labels(lattice, labels)
    for path in every_path(lattice):
        assert hoisted[path].tolist() == [*labels[path[1:]], NO_LABEL]


def test_the_oracle_is_the_closest_path(lattice):
    reference = Reference(("b", (("a", "c"), ("b",), ()), "c", "a"))
    texts = [" ".join(words).replace("/", " ") for words in best_by_words(lattice)]
    fewest = min(edits(said, text) for said in ("b a c c a", "b b c a", "b c a") for text in texts)
    assert oracle_errors(reference, lattice, Comparison()).errors == fewest


def test_a_list_keeps_its_order_on_ties_and_shares_prefixes():
    hypotheses = [Hypothesis(text.split(), -1.0) for text in ("a b c", "a b", "", "a b c")]
    lattice = from_nbest(hypotheses)
    check_invariants(lattice)
    assert (lattice.is_tree, len(lattice)) == (True, 3 + 4)
    assert to_nbest(lattice) == hypotheses


def test_ties_do_not_make_the_nbest_search_explode():
    source = np.append(np.repeat(np.arange(300), 2), 300)
    zeros = np.zeros(len(source))
    word = np.append(np.tile([2, 3], 300), FINAL)
    sausage = Lattice([*RESERVED_WORDS, "a", "b"], source, source + 1, word, zeros, zeros, zeros)
    assert len({tuple(path) for path in best_paths(sausage, 50)}) == 50


def test_least_risk_can_be_a_sentence_that_no_path_has():
    posteriors = {"a b c": 0.4, "a d x": 0.3, "y d c": 0.3}
    lattice = from_nbest([Hypothesis(text.split(), np.log(p)) for text, p in posteriors.items()])
    best, safest = (mbr_decode(lattice, minimise_risk=choice) for choice in (False, True))
    assert (best_words(best), best_words(safest)) == (["a", "b", "c"], ["a", "d", "c"])
    assert best.confidence[:3] == pytest.approx([0.7, 0.4, 0.7])
    assert safest.confidence[:3] == pytest.approx([0.7, 0.6, 0.7])


def test_a_certain_path_is_its_own_consensus(lattice):
    certain = replace(lattice, first_pass=lattice.first_pass * 1e5)
    assert best_words(mbr_decode(certain, minimise_risk=True)) == best_words(certain)


def test_numbering_agrees_with_a_dictionary():
    numbering, expected = Numbering(), {}
    for keys in np.random.default_rng(0).integers(-3000, 3000, (8, 900)) << 40:
        before = len(expected)
        numbers, new = numbering.add(keys)
        assert numbers.tolist() == [expected.setdefault(key, len(expected)) for key in keys]
        assert keys[new].tolist() == list(expected)[before:]
