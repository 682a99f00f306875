"""Beam search of an attention model, such as Whisper, under a `TokenScorer`.

Greedy decoding runs beside the beam, in the same steps of the network. It is the first pass, and
its length bounds the bonuses. Hypotheses that end in the same words are recombined, so that the
beam does not fill with ways of writing one sentence, or with the doubts of its start.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from rescore.decode.beam import MOST_MISSING, SPARE_LETTERS, Found, Limits, Prefix, TokenTexts
from rescore.decode.scorer import TokenScorer
from rescore.utils.arrays import Floats, Ints

# A sum of log-probabilities favours a text that stops early.
_END_MARGIN = 4.0  # the end must be this near to the likeliest token (Hannun et al. 2019)
_NEAR = 8  # letters by which two hypotheses may differ, and be at the same place in the audio
_TRIED = 4  # extensions that are looked at, for each that is kept


class Decoder(Protocol):
    """A tree of tokens, whose nodes are numbered as they are added."""

    def __len__(self) -> int: ...

    def grow(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Adds nodes, and gives the logits of the token after each: `[tokens, vocabulary]`."""


class Rules(NamedTuple):
    """What a transcript may be."""

    end: int  # the token that ends it
    barred: Tensor  # [vocabulary]: minus infinity for a token that it never has, else 0
    barred_first: Tensor  # the same, for its first token
    most_tokens: int
    most_letters: float = math.inf


class _Next(NamedTuple):
    """A node of the decoder, and its likeliest next tokens, best first."""

    node: int
    tokens: Ints
    logp: Floats


class AttentionSearch:
    """One search. `logits`, of shape `[vocabulary]`, are those after the decoder's last node."""

    def __init__(
        self,
        decoder: Decoder,
        logits: Tensor,
        rules: Rules,
        texts: TokenTexts,
        scorer: TokenScorer,
        limits: Limits,
    ) -> None:
        self._decoder, self._rules, self._texts = decoder, rules, texts
        self._scorer, self._limits = scorer, limits
        [first] = self._likeliest(logits[None] + rules.barred_first)
        self._root = Prefix(scorer.start()[0], network=first)
        self._paid = math.inf  # until greedy decoding ends
        self._best: dict[Any, Prefix] = {}
        self._merged: list[tuple[Prefix, Prefix]] = []

    def run(self) -> Found:
        """A hypothesis that ends has the end token last, and its node in `parent.network`."""
        rules, limits = self._rules, self._limits
        greedy, beam, finished = self._root, [self._root], list[Prefix]()
        is_decoding = True
        for _ in range(rules.most_tokens):
            if is_decoding:
                [greedy] = self._extensions([greedy], 1)
                is_decoding = greedy.token != rules.end and greedy.letters <= rules.most_letters
                if not is_decoding:
                    self._paid = _without_loop(greedy).letters + SPARE_LETTERS
            grown = self._extensions(beam, limits.candidates) if beam else []
            finished += (each for each in grown if each.token == rules.end)
            # What has not ended will cost more yet, so it gets only half the margin.
            bounds = [each.total - limits.margin / 2 for each in finished]
            least = max(bounds + [each.total - limits.margin for each in grown], default=0.0)
            beam = self._recombined([x for x in grown if x.token != rules.end and x.total >= least])
            if not (live := beam + [greedy] * is_decoding):
                break
            self._advance(live)
        if greedy.token == rules.end:
            return Found(greedy, _whole([*finished, greedy]), self._merged)
        greedy = self._cut_short(greedy)
        return Found(greedy, _whole(finished or [greedy]), self._merged)

    def _extensions(self, beam: list[Prefix], candidates: int) -> list[Prefix]:
        """The best hypotheses that are one token longer, best first."""
        rules, states = self._rules, np.stack([each.state for each in beam])
        tokens = np.stack([each.network.tokens[:candidates] for each in beam])
        logp = np.stack([each.network.logp[:candidates] for each in beam])
        gains, after = self._scorer.advance(states, tokens)
        rows, columns = np.nonzero(tokens == rules.end)
        if len(rows):
            gains[rows, columns] = self._scorer.finish(states[rows])
            is_early = logp[rows, columns] < logp[rows, 0] - _END_MARGIN
            logp[rows[is_early], columns[is_early]] = -np.inf
        hopes = np.array([[each.logp + each.unbounded] for each in beam]) + logp + gains
        grown = []
        for place in np.argsort(-hopes, axis=None)[: _TRIED * self._limits.beams].tolist():
            at = divmod(place, tokens.shape[1])
            if hopes[at] > -np.inf:
                token, parent = int(tokens[at]), beam[at[0]]
                scores = float(logp[at]), float(gains[at]), after[at], self._paid
                grown.append(parent.extended(token, self._texts.plain(token), *scores))
                grown[-1].choices = parent.network.tokens, parent.network.logp
        return sorted(grown, key=lambda each: -each.total)

    def _recombined(self, grown: list[Prefix]) -> list[Prefix]:
        """Equal words may take more tokens or fewer, so a rival may be from an earlier step."""
        kept: list[Prefix] = []
        for prefix in grown:
            if len(kept) == self._limits.beams:
                break
            if prefix.letters > self._rules.most_letters or _is_dropped(prefix):
                continue
            rival = self._best.get(key := prefix.ending)
            if rival and are_at_one_place(rival, prefix) and not _is_dropped(rival):
                loser, winner = (prefix, rival) if rival.total >= prefix.total else (rival, prefix)
                loser.is_merged = True
                self._merged.append((loser, winner))
            if not prefix.is_merged:
                self._best[key] = prefix
                kept.append(prefix)
        return [prefix for prefix in kept if not _is_dropped(prefix)]

    def _advance(self, live: list[Prefix]) -> None:
        """Runs the network once for each distinct hypothesis."""
        steps = [(each.parent.network.node, each.token) for each in live if each.parent]
        distinct = list(dict.fromkeys(steps))
        logits = self._decoder.grow(*zip(*distinct, strict=True))
        following = dict(zip(distinct, self._likeliest(logits), strict=True))
        for prefix, step in zip(live, steps, strict=True):
            prefix.network = following[step]

    def _likeliest(self, logits: Tensor) -> list[_Next]:
        """For the nodes that the decoder has just added."""
        count = min(self._limits.candidates, logits.shape[1])
        top = (logits + self._rules.barred).log_softmax(1).topk(count)
        tokens, logp = top.indices.cpu().numpy(), top.values.cpu().numpy()
        first = len(self._decoder) - len(logits)
        return [_Next(first + row, tokens[row], logp[row]) for row in range(len(logits))]

    def _cut_short(self, prefix: Prefix) -> Prefix:
        """Ends a hypothesis that would not end, before any loop."""
        prefix = _without_loop(prefix)
        while prefix.parent and not prefix.network:
            prefix = prefix.parent
        gain = float(self._scorer.finish(prefix.state[None])[0])
        return prefix.extended(self._rules.end, [""], 0.0, gain, prefix.state, self._paid)


def _is_dropped(prefix: Prefix) -> bool:
    """Whether it, or one of the few hypotheses before it, lost to a rival."""
    before: Prefix | None = prefix
    for _ in range(_NEAR):
        if before and not before.is_merged:
            before = before.parent
    return bool(before and before.is_merged)


def are_at_one_place(rival: Prefix, prefix: Prefix) -> bool:
    """Where the speaker repeats some words, equal endings lie at two places."""
    if rival.words == prefix.words:
        return rival not in (prefix.parent, prefix.parent and prefix.parent.parent)
    return abs(rival.letters - prefix.letters) <= _NEAR and not rival.repeats + prefix.repeats


def _without_loop(prefix: Prefix) -> Prefix:
    """If it ends in a long run of repeats, the hypothesis before them."""
    recent = max(prefix.line()[-_NEAR:], key=lambda each: each.repeats, default=prefix)
    if recent.repeats < _NEAR:
        return prefix
    return [x for x in recent.line() if len(x.words) <= len(recent.words) - recent.repeats][-1]


def _whole(finished: list[Prefix]) -> list[Prefix]:
    """Best first, without those far shorter than the one with the best score for each token."""
    plain = [each for each in finished if not any(x.repeats > 1 for x in each.line())]
    fullest = max(plain or finished, key=lambda each: each.logp / len(each.line()))
    least = fullest.letters - MOST_MISSING if plain else 0
    return sorted((x for x in finished if x.letters >= least), key=lambda each: -each.total)
