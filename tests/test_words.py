"""The one test of word identity, and the one alignment of word sequences."""

import random

import jiwer
import pytest

from rescore.text.alignment import align, edit_counts, edit_distance, paired, runs
from rescore.text.normalize import word_key


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Don\u2019t", "DON'T"),
        ("Cafe\u0301", "caf\xe9"),
        ("İstanbul", "istanbul"),
        ("ΟΔΟΣ", "οδος"),
        ("co\u2011op", "Co-op"),
        ("hy\xadphen", "hyphen"),
    ],
)
def test_spellings_of_one_word_share_a_key(one, other):
    assert word_key(one) == word_key(other) == word_key(word_key(one))


def test_accents_and_apostrophes_tell_words_apart():
    assert len(set(map(word_key, ["resume", "résumé", "were", "we're"]))) == 4


def test_every_form_of_the_alignment_is_the_same_cheapest_one():
    rng = random.Random(0)
    for _ in range(300):
        ours, theirs = (rng.choices("abc", k=rng.randrange(least, 12)) for least in (1, 0))
        pairs = list(align(ours, theirs))
        assert [a for a, _ in pairs if a is not None] == list(range(len(ours)))
        assert [b for _, b in pairs if b is not None] == list(range(len(theirs)))
        both = [(a, b) for a, b in pairs if None not in (a, b)]
        equal = [(a, b) for a, b in both if ours[a] == theirs[b]]
        counts = len(both) - len(equal), len(ours) - len(both), len(theirs) - len(both)
        peer = jiwer.process_words(" ".join(ours), " ".join(theirs))
        assert sum(counts) == peer.substitutions + peer.deletions + peer.insertions
        assert (edit_counts(ours, theirs), edit_distance(ours, theirs)) == (counts, sum(counts))
        assert list(zip(*paired(ours, theirs), strict=True)) == both
        assert list(zip(*paired(ours, theirs, only_equal=True), strict=True)) == equal
        found = list(runs(ours, theirs))
        assert [x for run in found for x in theirs[run.theirs]] == theirs
        agreed = [x for run in found if run.is_equal for x in ours[run.ours]]
        assert agreed == [ours[a] for a, _ in equal]
