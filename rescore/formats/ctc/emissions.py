"""A CTC model's matrix, checked and normalised."""

import logging
import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rescore.arrays import Floats, Ints
from rescore.errors import InputError, quote
from rescore.formats.ctc.frames import Frames
from rescore.formats.ctc.token_files import vocabulary_of
from rescore.formats.ctc.tokens import has_blank, tokens_for, without_placeholders
from rescore.formats.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

FRAME_SHIFT = 0.02
_CELLS_AT_ONCE = 1 << 20
_ROUNDING = 0.02  # of a sum of probabilities in 16 bits
_FRAMES_TO_JUDGE = 40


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
        are_probabilities = _are_probabilities(matrix[blocks[0]])
        first, *others = (
            Frames.of(_logits(matrix, rows, are_probabilities), table, float(frame_shift))
            for rows in blocks
        )
        self.frames: Frames = first.join(others) if others else first
        if doubt := _doubt_about_blank(self.frames, len(vocabulary.names)):
            if blank is None:
                raise InputError(f"{doubt}; check the tokens, or give --blank")
            logger.warning(doubt)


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


def _are_probabilities(block: Floats) -> bool:
    if not len(block) or not 0 <= block[0].min() <= block[0].max() <= 1:
        return False
    return bool(abs(block[0].sum(dtype=np.float64) - 1) < _ROUNDING and np.nanmin(block) >= 0)


def _logits(matrix: Floats, rows: Ints, are_probabilities: bool) -> Floats:
    with np.errstate(all="ignore"):
        block = np.ascontiguousarray(matrix[rows], np.float32)
        block = np.log(block) if are_probabilities else block
    if not np.isfinite(block).all() and len(bad := np.flatnonzero(~np.isfinite(block.max(1)))):
        fault = "a NaN" if np.isnan(block[bad[0]]).any() else "no finite best score"
        raise InputError(f"frame {rows[bad[0]]} has {fault}")
    return block


def _doubt_about_blank(frames: Frames, listed: int) -> str | None:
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
