"""A CTC model's matrix: checked, normalised, and reduced to the likely tokens of each frame."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rescore.formats.ctc.tokens import (
    WORD_BREAK,
    Tokens,
    has_blank,
    tokens_for,
    vocabulary_of,
    without_placeholders,
)
from rescore.formats.vocabulary import Vocabulary
from rescore.lattice.lattice import FINAL, Lattice, Weights
from rescore.lattice.utterance import Utterance
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.compiled import in_place
from rescore.utils.errors import InputError, quote

# Near the best for wav2vec2 on clean speech, where too much weight would do harm.
_LETTER_WEIGHTS = Weights(lm_scale=0.55, word_penalty=-1.0)
# Where one token can be a word, dropping it is cheap, so the bonus pays the LM's cost of a word.
# With Parakeet in loud noise, the weights for letters did worse than greedy decoding.
_SUBWORD_WEIGHTS = Weights(lm_scale=0.15, word_penalty=1.5)
# So memory does not grow with the vocabulary, and no search would take a token past these.
MOST_TOKENS = 24
_TOKEN_BEAM = 14.0
_NEGLIGIBLE = 20.0

logger = logging.getLogger(__name__)

FRAME_SHIFT = 0.02
_CELLS_AT_ONCE = 1 << 20
_ROUNDING = 0.02  # of a sum of probabilities in 16 bits
_FRAMES_TO_JUDGE = 40


@dataclass(frozen=True)
class Frames:
    """The likeliest tokens of each frame, best first, with their natural-log probabilities.

    Frame `t` has the entries of `token` and `logp` from `first[t]` to `first[t + 1]`.
    """

    tokens: Tokens
    first: Ints
    token: Ints
    logp: Floats
    shift: float  # seconds from one frame to the next
    offset: int = 0  # frames before these, in a recording that was cut

    @classmethod
    def of(cls, logits: Floats, tokens: Tokens, shift: float) -> "Frames":
        """From `logits` of shape `[frames, tokens]`."""
        first, most = np.zeros(len(logits) + 1, np.int64), len(logits) * MOST_TOKENS + 1
        token, logp = np.empty(most, np.int32), np.empty(most, np.float32)
        _likeliest(logits, first, token, logp, np.empty(logits.shape[1], np.int64))
        return cls(tokens, first, token[: first[-1]].copy(), logp[: first[-1]].copy(), shift)

    def __len__(self) -> int:
        return len(self.first) - 1

    @property
    def weights(self) -> Weights:
        """The default LM scale and word penalty, which differ for letters and subwords."""
        return _SUBWORD_WEIGHTS if self.tokens.has_subwords else _LETTER_WEIGHTS

    def between(self, start: int, end: int) -> "Frames":
        """The frames from `start` up to `end`, which keep their times."""
        first = self.first[start : end + 1]
        token, logp = self.token[first[0] : first[-1]], self.logp[first[0] : first[-1]]
        return Frames(self.tokens, first - first[0], token, logp, self.shift, self.offset + start)

    def join(self, others: list["Frames"]) -> "Frames":
        """These frames, followed by those of `others`."""
        parts = [self, *others]
        return replace(
            self,
            first=np.cumsum(np.concatenate([[0], *(np.diff(part.first) for part in parts)])),
            token=np.concatenate([part.token for part in parts]),
            logp=np.concatenate([part.logp for part in parts]),
        )

    def seconds(self, frames: Ints) -> Floats:
        """The times of some frames, given by their indices here."""
        return (frames + self.offset) * self.shift

    def greedy(self) -> Lattice:
        """The one path of greedy decoding. A word lasts from its first token to its last."""
        tokens, most = self.tokens, len(self) + 2
        marks = tokens.starts_word, tokens.is_spoken, tokens.ends_word
        columns, spans, so_far = np.empty(2 * most, int), np.empty((most, 2), int), np.zeros(most)
        count, length = _collapse(self.first, self.token, self.logp, marks, columns, spans, so_far)
        word, nodes, zeros = np.full(count, FINAL), np.arange(count + 1), np.zeros((2, count))
        words, word[:-1] = tokens.words(columns[:length])
        arcs = nodes[:-1], nodes[1:], word, so_far[1 : count + 1] - so_far[:count]
        return Lattice(words, *arcs, zeros[0], zeros[1], self.weights, self.seconds(spans[:count]))


@dataclass(frozen=True, kw_only=True)
class CtcUtterance(Utterance):
    """An utterance that is given as CTC emissions.

    Its lattice is the greedy path, which is the first pass. `decode` searches the frames.
    """

    to_decode: ClassVar[str | None] = "emissions"
    frames: Frames

    @classmethod
    def of(cls, key: str, frames: Frames, path: Path | None = None) -> "CtcUtterance":
        """An utterance whose lattice is the greedy path, until it is decoded."""
        is_unspaced = frames.tokens.splits_characters
        return cls(key, frames.greedy(), path, frames=frames, is_unspaced=is_unspaced)

    @property
    def size(self) -> int:
        """About how many arcs a search will give."""
        return len(self.frames) or 1  # a search finds about an arc for each frame

    @property
    def facts(self) -> dict[str, int]:
        """The counts of frames and tokens, and the blank's column, for `rescore info`."""
        tokens = self.frames.tokens
        return {
            "frames": len(self.frames),
            "tokens": len(tokens.names),
            "blank_column": tokens.blank,
        }

    def content(self) -> Iterator[bytes]:
        """The tokens and their scores as bytes, by which a resumed run knows its input."""
        frames = self.frames
        yield repr((frames.tokens.names, frames.tokens.blank)).encode()
        yield frames.token.astype("<i4").tobytes() + frames.logp.astype("<f4").tobytes()


@in_place
def _collapse(
    first: Ints,
    token: Ints,
    logp: Floats,
    marks: tuple[Bools, Bools, Bools],
    columns: Ints,
    spans: Ints,
    so_far: Floats,
) -> tuple[int, int]:
    """Greedy decoding. Returns the number of arcs, and of the `columns` that spell their words.

    It fills in each arc's `spans` of frames, and the path's score `so_far` at each node.
    """
    (starts_word, is_spoken, ends_word), frames = marks, len(first) - 1
    arc, length, previous, is_apart, total = -1, 0, -1, True, 0.0
    for frame in range(frames):
        best = token[first[frame]]
        total += logp[first[frame]]
        if best != previous:
            is_apart |= starts_word[best]
            if is_spoken[best]:
                if is_apart:
                    arc, columns[length], length = arc + 1, WORD_BREAK, length + 1
                    spans[arc, 0] = frame
                columns[length], length, is_apart = best, length + 1, ends_word[best]
        if is_spoken[best]:
            spans[arc, 1], so_far[arc + 1] = frame + 1, total
        previous = best
    spans[arc + 1, 0], spans[arc + 1, 1], so_far[arc + 2] = frames, frames, total
    return arc + 2, length


@in_place
def _likeliest(logits: Floats, first: Ints, token: Ints, logp: Floats, near: Ints) -> None:
    """A log-softmax and an insertion sort. The lower column wins a tie, as in `argmax`.

    `near` is room for the columns of a frame that are not negligible.
    """
    for frame in range(len(logits)):
        start = end = first[frame]
        top, total, count = logits[frame, 0], 0.0, 0
        for column in range(logits.shape[1]):
            top = max(top, logits[frame, column])
        for column in range(logits.shape[1]):  # without a branch, which could not be predicted
            near[count] = column
            count += logits[frame, column] - top > -_NEGLIGIBLE
        for at in range(count):
            score = logits[frame, near[at]] - top
            total += np.exp(score)
            if score > -_TOKEN_BEAM:
                place = end
                while place > start and logp[place - 1] < score:
                    token[place], logp[place] = token[place - 1], logp[place - 1]
                    place -= 1
                token[place], logp[place] = near[at], score
                end = min(end + 1, start + MOST_TOKENS)
        normaliser = np.log(total)
        for place in range(start, end):
            logp[place] -= normaliser
        first[frame + 1] = end


class Emissions:
    """What a CTC model gives for one utterance, or for a chunk of a recording.

    `scores` is an array or a tensor of frames by tokens, with or without a batch axis of one. It
    holds logits, log-probabilities or probabilities, and rows of padding are left out. `tokens`
    names the columns: a list, a dict from token to column, a tokenizer, or a file as for
    `--tokens`. `blank` is a token or a column, where the names do not tell. `frame_shift` is in
    seconds.
    """

    def __init__(
        self,
        scores: Any,
        tokens: Any,
        *,
        blank: str | int | None = None,
        frame_shift: float = FRAME_SHIFT,
    ) -> None:
        if not isinstance(frame_shift, Real) or not 0 < frame_shift < math.inf:
            raise InputError(f"the frame shift must be seconds above 0, not {quote(frame_shift)}")
        if not isinstance(blank, str | int | np.integer | None):
            raise InputError(f"the blank must be a token or a column, not {quote(blank)}")
        matrix = _matrix(scores)
        vocabulary = _fitted(vocabulary_of(tokens), *matrix.shape)
        table = tokens_for(vocabulary, matrix.shape[1], blank)
        speech, step = _speech_rows(matrix), _CELLS_AT_ONCE // matrix.shape[1] + 1
        blocks = [speech[at : at + step] for at in range(0, len(speech) or 1, step)]
        are_probabilities = _are_probabilities(matrix, blocks[0])
        first, *others = (
            Frames.of(_logits(matrix, rows, are_probabilities), table, float(frame_shift))
            for rows in blocks
        )
        self.frames: Frames = first.join(others) if others else first
        if problem := _problem_with_blank(self.frames, len(vocabulary.names)):
            if blank is None:
                raise InputError(f"{problem}; check the tokens, or give --blank")
            logger.warning(problem)


def _matrix(scores: Any) -> NDArray[Any]:
    if hasattr(scores, "detach"):  # a tensor, which may be on a GPU or in a type that NumPy lacks
        scores = scores.detach().cpu()
        scores = (scores.float() if "bfloat" in str(scores.dtype) else scores).numpy()
    try:
        matrix = np.asarray(scores)
    except ValueError as error:
        raise InputError("the frames of the matrix differ in length") from error
    if matrix.dtype.kind != "f":
        raise InputError(f"expected a matrix of floating-point scores, not of {matrix.dtype}")
    if matrix.ndim == 3 and 1 in matrix.shape[:2]:
        return matrix.squeeze(matrix.shape.index(1))
    if matrix.ndim != 2:
        advice = "; give a batch's utterances one by one" if matrix.ndim == 3 else ""
        raise InputError(f"expected frames by tokens, not the shape {matrix.shape}{advice}")
    return matrix


def _fitted(vocabulary: Vocabulary, rows: int, columns: int) -> Vocabulary:
    names = vocabulary.names

    def fits(size: int) -> bool:
        lacking = size - len(without_placeholders(names, size))
        return size > 0 and (lacking == 0 or (lacking == 1 and not has_blank(names)))

    if fits(columns):
        return replace(vocabulary, names=without_placeholders(names, columns))
    if fits(rows):
        raise InputError(f"the matrix is transposed: {rows} by {columns} is not frames by tokens")
    advice = vocabulary.advice and f"; {vocabulary.advice}"
    raise InputError(f"the matrix has {columns} columns, but there are {len(names)} tokens{advice}")


def _speech_rows(matrix: Floats) -> Ints:
    """The rows that are not padding, which has one value in every column."""
    is_padding = matrix[:, 0] == matrix[:, -1]
    if not (is_padding.any() or (len(matrix) and math.isnan(matrix[-1, 0]))):
        return np.arange(len(matrix))
    for row in np.flatnonzero(is_padding):
        is_padding[row] = (matrix[row] == matrix[row, 0]).all()
    # An overflow gives such rows too, so only those after the last frame are taken for padding.
    end = len(matrix)
    while end and np.isnan(matrix[end - 1]).all():
        end -= 1
    is_padding[end:] = True
    if is_padding.all() and not np.isfinite(matrix[:, 0]).all():
        is_padding[:] = False
    return np.flatnonzero(~is_padding)


def _are_probabilities(matrix: Floats, rows: Ints) -> bool:
    if not len(rows) or (row := matrix[rows[0]])[0] < 0 or not 0 <= row.min() <= row.max() <= 1:
        return False
    return bool(abs(row.sum(dtype=np.float64) - 1) < _ROUNDING and np.nanmin(matrix[rows]) >= 0)


def _logits(matrix: Floats, rows: Ints, are_probabilities: bool) -> Floats:
    with np.errstate(all="ignore"):
        block = np.array(
            matrix if len(rows) == len(matrix) else matrix[rows], np.float32, order="C"
        )
        block = np.log(block) if are_probabilities else block
    if not np.isfinite(block).all() and len(bad := np.flatnonzero(~np.isfinite(block.max(1)))):
        fault = "a NaN" if np.isnan(block[bad[0]]).any() else "no finite best score"
        raise InputError(f"frame {rows[bad[0]]} has {fault}")
    return block


def _problem_with_blank(frames: Frames, listed: int) -> str | None:
    """A true blank is the best in many frames. Some models fill silence with the delimiter."""
    tokens, blank = frames.tokens, frames.tokens.blank
    wins = np.bincount(frames.token[frames.first[:-1]], minlength=len(tokens.names))
    top = int(wins.argmax())
    is_delimiter = tokens.starts_word[top] and not tokens.texts[top] and wins[blank]
    if wins[top] < max(_FRAMES_TO_JUDGE, len(frames) / 3, 10 * wins[blank]) or is_delimiter:
        return None
    taken = quote(tokens.names[blank])
    if listed < len(wins):
        taken = f"as there are {len(wins)} columns for {listed} tokens"
    return (
        f"the blank is taken to be column {blank} ({taken}), but column {top} "
        f"({quote(tokens.names[top])}) is the best in {wins[top] / len(frames):.0%} of the frames"
    )
