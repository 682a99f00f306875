"""Emissions as the search takes them: the likely tokens of each frame, best first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.compiled import compiled
from rescore.formats.ctc.tokens import WORD_BREAK, Tokens
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.utterance import Utterance
from rescore.lattice.weights import Weights

# Near the best for wav2vec2 on clean speech, where too much weight would do harm.
_LETTER_WEIGHTS = Weights(lm_scale=0.55, word_penalty=-1.0)
# Where one token can be a word, dropping it is cheap, so the bonus pays the LM's cost of a word.
# With Parakeet in loud noise, the weights for letters did worse than greedy decoding.
_SUBWORD_WEIGHTS = Weights(lm_scale=0.15, word_penalty=1.5)
# So memory does not grow with the vocabulary, and no search would take a token past these.
MOST_TOKENS = 24
_TOKEN_BEAM = 14.0
_NEGLIGIBLE = 20.0


@dataclass(frozen=True)
class Frames:
    """Frame `t` has the entries of `token` and `logp` from `first[t]` to `first[t + 1]`."""

    tokens: Tokens
    first: Ints
    token: Ints
    logp: Floats
    shift: float  # seconds from one frame to the next
    offset: int = 0  # frames before these, in a recording that was cut

    @classmethod
    def of(cls, logits: Floats, tokens: Tokens, shift: float) -> "Frames":
        return cls(tokens, *_likeliest(logits), shift)

    def __len__(self) -> int:
        return len(self.first) - 1

    @property
    def weights(self) -> Weights:
        """Those of the lattices, unless the user gives or tunes others."""
        tokens = self.tokens
        has_subwords = (tokens.starts_word & tokens.is_spoken | tokens.ends_word).any()
        return _SUBWORD_WEIGHTS if has_subwords else _LETTER_WEIGHTS

    def between(self, start: int, end: int) -> "Frames":
        first = self.first[start : end + 1]
        token, logp = self.token[first[0] : first[-1]], self.logp[first[0] : first[-1]]
        return Frames(self.tokens, first - first[0], token, logp, self.shift, self.offset + start)

    def join(self, others: list["Frames"]) -> "Frames":
        parts = [self, *others]
        return replace(
            self,
            first=np.cumsum(np.concatenate([[0], *(np.diff(part.first) for part in parts)])),
            token=np.concatenate([part.token for part in parts]),
            logp=np.concatenate([part.logp for part in parts]),
        )

    def best(self) -> "Frames":
        """With only the best token of each frame."""
        best = self.first[:-1]
        first = np.arange(len(self.first))
        return replace(self, first=first, token=self.token[best], logp=self.logp[best])

    def seconds(self, frames: Ints) -> Floats:
        return (frames + self.offset) * self.shift

    def greedy(self) -> Lattice:
        """The one path of greedy decoding. A word lasts from its first token to its last."""
        token, logp = self.token[self.first[:-1]], self.logp[self.first[:-1]]
        edges = np.flatnonzero(np.diff(token, prepend=-1, append=-1))  # of runs of one token
        runs = token[edges[:-1]]
        spoken = np.flatnonzero(self.tokens.is_spoken[runs])
        ends = self.tokens.ends_word[runs]
        breaks: Ints = np.cumsum(self.tokens.starts_word[runs]) + np.cumsum(ends) - ends
        bounds = np.flatnonzero(np.diff(breaks[spoken], prepend=-1, append=-1))  # of words
        words, word = self.tokens.words(np.insert(runs[spoken], bounds[:-1], WORD_BREAK))
        spans = np.full((len(word) + 1, 2), len(self))
        spans[:-1, 0], spans[:-1, 1] = edges[spoken[bounds[:-1]]], edges[spoken[bounds[1:] - 1] + 1]
        so_far = np.append(0.0, np.cumsum(logp, dtype=np.float64))[spans[:, 1]]
        nodes, zeros = np.arange(len(spans) + 1), np.zeros((2, len(spans)))
        arcs = nodes[:-1], nodes[1:], np.append(word, FINAL), np.diff(so_far, prepend=0.0)
        return Lattice(words, *arcs, zeros[0], zeros[1], self.weights, self.seconds(spans))


@dataclass(frozen=True, kw_only=True)
class CtcUtterance(Utterance):
    """Its lattice is the greedy path, which is the first pass. `decode` searches the frames."""

    to_decode: ClassVar[str | None] = "emissions"
    frames: Frames

    @classmethod
    def of(cls, key: str, frames: Frames, path: Path | None = None) -> "CtcUtterance":
        is_unspaced = frames.tokens.splits_characters
        return cls(key, frames.greedy(), path, frames=frames, is_unspaced=is_unspaced)

    @property
    def size(self) -> int:
        return len(self.frames) or 1  # a search finds about an arc for each frame

    @property
    def facts(self) -> dict[str, int]:
        tokens = self.frames.tokens
        return {
            "frames": len(self.frames),
            "tokens": len(tokens.names),
            "blank_column": tokens.blank,
        }

    def content(self) -> Iterator[bytes]:
        frames = self.frames
        yield repr((frames.tokens.names, frames.tokens.blank)).encode()
        yield frames.token.astype("<i4").tobytes() + frames.logp.astype("<f4").tobytes()


@compiled
def _likeliest(logits: Floats) -> tuple[Ints, Ints, Floats]:
    """A log-softmax and an insertion sort. The lower column wins a tie, as in `argmax`."""
    first = np.zeros(len(logits) + 1, np.int64)
    token = np.empty(len(logits) * MOST_TOKENS + 1, np.int32)
    logp = np.empty(len(token), np.float32)
    for frame in range(len(logits)):
        start = end = first[frame]
        top, total = logits[frame, 0], 0.0
        for column in range(logits.shape[1]):
            top = max(top, logits[frame, column])
        for column in range(logits.shape[1]):
            score = logits[frame, column] - top
            if score > -_NEGLIGIBLE:
                total += np.exp(score)
            if score > -_TOKEN_BEAM:
                place = end
                while place > start and logp[place - 1] < score:
                    token[place], logp[place] = token[place - 1], logp[place - 1]
                    place -= 1
                token[place], logp[place] = column, score
                end = min(end + 1, start + MOST_TOKENS)
        normaliser = np.log(total)
        for place in range(start, end):
            logp[place] -= normaliser
        first[frame + 1] = end
    return first, token[: first[-1]].copy(), logp[: first[-1]].copy()
