"""A Kaldi lattice as Kaldi stores it, and its conversion to and from a `Lattice`."""

from dataclasses import dataclass, replace

import numpy as np

from rescore.formats.fields import LARGEST_SCORE
from rescore.formats.kaldi.symbols import Symbols
from rescore.lattice.lattice import FINAL, NO_WORD, RESERVED_WORDS, Alignment, Lattice, Weights
from rescore.lattice.paths import best_forward
from rescore.lattice.prune import put_in_order
from rescore.text.normalize import BOUNDARIES
from rescore.utils.arrays import Floats, Ints, stable_order

FINAL_WEIGHT = -1  # the target of a row that is a final weight and not an arc
# The middle of the range that Kaldi's scoring scripts try.
KALDI_WEIGHTS = Weights(lm_scale=10.0)


class UnusableError(ValueError):
    """The entry was read to its end, so the next one can be, but it is no lattice."""


@dataclass(frozen=True)
class KaldiArcs:
    """The arcs and final weights of a lattice. `source`, `target` and `label` are `[rows]`."""

    start: int  # negative in an empty lattice
    source: Ints
    target: Ints
    label: Ints
    costs: Floats  # [rows, 2]: graph and acoustic
    alignment: Alignment
    is_compact: bool = True


def to_lattice(
    arcs: KaldiArcs, symbols: Symbols | None, frame_shift: float | None
) -> Lattice | None:
    """Converts Kaldi's arcs to a `Lattice`.

    Without `symbols`, a word is spelled as its id. None if no path is complete.
    """
    if arcs.start < 0 or not len(arcs.source):
        return None
    is_impossible = np.logical_or(*np.isposinf(arcs.costs.T))
    costs = arcs.costs.copy()
    costs[is_impossible] = 0.0
    if not (np.abs(costs) <= LARGEST_SCORE).all():
        raise UnusableError("a cost is not a finite number")
    labels, local = np.unique(arcs.label, return_inverse=True)
    words = {word: number for number, word in enumerate(RESERVED_WORDS)}
    spellings = (spell(label, symbols) for label in labels.tolist())
    numbers = np.array([words.setdefault(spelling, len(words)) for spelling in spellings])
    graph = Lattice(
        list(words),
        arcs.source,
        arcs.target,
        np.where(arcs.target == FINAL_WEIGHT, FINAL, numbers[local]),
        first_pass=np.where(is_impossible, -np.inf, -costs[:, 1]),
        lm=np.zeros(len(costs)),
        graph=-costs[:, 0],
        weights=KALDI_WEIGHTS,
        alignment=arcs.alignment,
    )
    lattice = put_in_order(graph, arcs.start)
    if lattice and frame_shift:
        return _with_times(lattice, frame_shift, arcs.is_compact)
    return lattice


def spell(label: int, symbols: Symbols | None) -> str:
    """The word for an id, or the id as text if there is no table. Id 0 is no word."""
    if label == 0:
        return RESERVED_WORDS[NO_WORD]
    if symbols is None:
        return str(label)
    if label not in symbols.spellings:
        raise UnusableError(
            f"word id {label} is not in {symbols.path}, so that table does not fit the lattice"
        )
    word = symbols.spellings[label]
    return RESERVED_WORDS[NO_WORD] if word in BOUNDARIES else word


def _with_times(lattice: Lattice, frame_shift: float, is_compact: bool) -> Lattice:
    """Only the user knows that a lattice is word-aligned, but most that are not give it away."""
    assert lattice.alignment
    frames = lattice.alignment.length
    if (
        not is_compact
        or not frames[lattice.word > FINAL].all()
        or frames[lattice.word == FINAL].any()
    ):
        raise UnusableError("the lattice is not word-aligned; run lattice-align-words on it")
    frame, _ = best_forward(lattice.source, lattice.target, frames.astype(np.float64))
    first = frame[lattice.source]
    if (first + frames != frame[lattice.target])[lattice.word != FINAL].any():
        raise UnusableError("its paths reach one state after different numbers of frames")
    return replace(lattice, times=np.stack([first, first + frames], 1) * frame_shift)


def from_lattice(lattice: Lattice, labels: Ints) -> KaldiArcs:
    """Converts a `Lattice` to Kaldi's arcs. `labels` has the word id of each arc: `[arcs]`.

    The rows are sorted by source, each state's final weight first.
    """
    source, target, final = lattice.source, lattice.target, lattice.nodes - 1
    none = np.zeros(len(lattice), np.int64)
    alignment = lattice.alignment or Alignment(none[:0], none, none)
    costs = 0.0 - np.stack([lattice.lm + lattice.graph, lattice.first_pass], 1)
    start, length = alignment.start, alignment.length
    ends = source[lattice.word == FINAL]
    if len(np.unique(ends)) == len(ends):
        target = np.where(target == final, FINAL_WEIGHT, target)
    else:  # a state has only one final weight, so these stay arcs into a state of their own
        source, target = np.append(source, final), np.append(target, FINAL_WEIGHT)
        labels, start, length = (np.append(column, 0) for column in (labels, start, length))
        costs = np.pad(costs, ((0, 1), (0, 0)))
    order = stable_order(2 * source + (target != FINAL_WEIGHT))
    alignment = Alignment(alignment.ids, start[order], length[order])
    return KaldiArcs(
        0, source[order], target[order], labels[order], costs.take(order, 0), alignment
    )
