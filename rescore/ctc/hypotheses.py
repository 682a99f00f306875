"""What the beam holds, and how its entries merge and are pruned.

A hypothesis is a node of the lattice and the word that is being spelled after it. It sums all its
alignments, and keeps those that end in a blank apart from the others.
"""

from typing import Any, TypeAlias

import numpy as np

from rescore.arrays import Ints
from rescore.compiled import inlined
from rescore.ctc.guide import log_add
from rescore.ctc.lexicon import EMPTY_PREFIX, UNKNOWN, Records, find, hashed

NONE = -1
BUCKETS = 64

Hypothesis: TypeAlias = Any  # a record of this type
HYPOTHESIS = np.dtype(
    [
        ("history", np.int64),  # a hash of the word before
        ("prefix", np.int64),  # a hash of the word so far
        ("blank", np.float64),
        ("nonblank", np.float64),
        ("total", np.float64),  # of those two
        ("lookahead", np.float64),
        ("token", np.int32),  # the last, which with the two hashes identifies it
        ("node", np.int32),
        ("word", np.int32),  # what the prefix spells, or NONE if it begins no known word
        ("letters", np.int32),
        ("link", np.int32),  # of the last token, or of the one before while that `is_new`
        ("start", np.int32),
        ("end", np.int32),
        ("slot", np.int32),  # in the frame's hash table
        ("is_new", np.bool_),
    ],
    align=True,
)


@inlined
def score_of(hypothesis: Hypothesis) -> float:
    return float(hypothesis["total"] + hypothesis["lookahead"])


@inlined
def begin_word(new: Hypothesis, node: int, history: int) -> None:
    new["node"], new["history"], new["prefix"], new["word"] = node, history, EMPTY_PREFIX, UNKNOWN
    new["letters"], new["lookahead"], new["link"], new["is_new"] = 0, 0.0, NONE, False


@inlined
def offer(
    successors: Records, count: int, slots: Records, floor: float, beam: float
) -> tuple[int, float]:
    """Drops successor `count`, keeps it, or adds it to its like. Returns the count and the floor.

    The largest part of a sum gives it its node and its times.
    """
    new = successors[count]
    score = max(new["blank"], new["nonblank"]) + new["lookahead"]
    if score <= floor:
        return count, floor
    floor = max(floor, score - beam)
    key = hashed(new["history"] ^ new["token"], new["prefix"])
    new["slot"] = find(slots, key)
    slot = slots[new["slot"]]
    if slot["key"] == 0:
        slot["key"], slot["index"], slot["score"] = key, count, score
        return count + 1, floor
    like = successors[slot["index"]]
    blank = log_add(like["blank"], new["blank"])
    nonblank = log_add(like["nonblank"], new["nonblank"])
    if score > slot["score"]:
        successors[slot["index"]], slot["score"] = new, score
    like["blank"], like["nonblank"] = blank, nonblank
    return count, floor


@inlined
def keep_best(successors: Records, kept: Records, slots: Records, counts: Ints, beam: float) -> int:
    """Histogram pruning (Steinbiss et al. 1994) into `kept`. Returns how many, best first."""
    best, top, reach = 0, -np.inf, beam
    for at in range(len(successors)):
        each = successors[at]
        slots[each["slot"]]["key"], each["total"] = 0, log_add(each["blank"], each["nonblank"])
        if score_of(each) > top:
            best, top = at, score_of(each)
    if len(successors) > len(kept):
        for bucket in range(len(counts)):
            counts[bucket] = 0
        for at in range(len(successors)):
            counts[int(min((top - score_of(successors[at])) / beam, 1.0) * BUCKETS)] += 1
        buckets, within = 1, counts[0]
        while buckets < BUCKETS and within + counts[buckets] <= len(kept):
            buckets, within = buckets + 1, within + counts[buckets]
        reach = beam * buckets / BUCKETS
    kept[0], live = successors[best], 1
    for at in range(len(successors)):
        if at != best and top - score_of(successors[at]) < reach and live < len(kept):
            kept[live] = successors[at]
            live += 1
    return live
