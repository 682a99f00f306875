"""Beam search of a transducer, under a `TokenScorer`: RNN-T (Graves 2012) or TDT (Xu et al. 2023).

Each hypothesis waits at the frame that it will read next, and the frames are taken in order. An
RNN-T is a TDT whose blank lasts one frame, and whose other tokens last none.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rescore.decode.beam import MOST_MISSING, SPARE_LETTERS, Found, Limits, Prefix, TokenTexts
from rescore.decode.scorer import ScorerSum, TokenScorer
from rescore.lm.pretrained.loading import replace_products
from rescore.utils.arrays import Floats

_DURATIONS = 0.15  # the share of the margin within which they are tried
_LATE_FRAMES = 6  # by which a token may follow greedy decoding's
_TRIED = 2  # extensions that are looked at, for each hypothesis that is kept


class Transducer:
    """Wraps a `ParakeetForRNNT` or a `ParakeetForTDT`."""

    def __init__(self, model: Any, precision: str) -> None:
        # As plain matrices, the LSTM is laid out once, and not at each step.
        model.gates = self._gates = nn.ModuleList(map(_as_linear, model.decoder.lstm.all_weights))
        replace_products(model, precision)
        config, self.model = model.config, model
        self.blank, self.tokens = int(config.blank_token_id), int(config.vocab_size)
        self.durations: list[int] = list(getattr(config, "durations", None) or ())
        self.most_at_a_frame = int(config.max_symbols_per_step)

    def predict(self, tokens: list[int], states: Tensor | None) -> tuple[Tensor, Tensor]:
        """One step of the LSTM: outputs `[tokens, units]`, states `[tokens, 2 * layers, units]`."""
        decoder = self.model.decoder
        hidden, after = decoder.embedding.weight[tokens], list[Tensor]()
        if states is None:
            states = hidden.new_zeros((len(tokens), 2 * len(self._gates), hidden.shape[1]))
        for layer, gates in enumerate(self._gates):
            both = torch.cat([hidden, states[:, 2 * layer]], 1)
            enter, keep, news, show = gates(both).chunk(4, 1)
            cell = keep.sigmoid() * states[:, 2 * layer + 1] + enter.sigmoid() * news.tanh()
            hidden = show.sigmoid() * cell.tanh()
            after += hidden, cell
        return decoder.decoder_projector(hidden), torch.stack(after, 1)

    def join(self, frame: Tensor, outputs: Tensor) -> tuple[Tensor, Floats, Floats]:
        """Log-probabilities: of tokens, `[rows, tokens]`, and of how many frames a token and a
        blank last, each `[rows, durations]`, where column `n` is for `n` frames."""
        logits = self.model.joint(encoder_hidden_states=frame[None], decoder_hidden_states=outputs)
        lasting = np.full((len(logits), max([1, *self.durations]) + 1), -np.inf)
        if self.durations:
            lasting[:, self.durations] = logits[:, self.tokens :].log_softmax(1).cpu().numpy()
        else:
            lasting[:, 0] = 0
        of_blank = lasting.copy()  # it moves on by a frame at least
        of_blank[:, 0], of_blank[:, 1] = -np.inf, np.maximum(lasting[:, 0], lasting[:, 1])
        return logits[:, : self.tokens].log_softmax(1), lasting, of_blank


def _as_linear(weights: list[Tensor]) -> nn.Linear:
    """An LSTM layer's gates, from its input and its own last output side by side."""
    of_input, of_output, *biases = weights
    gates = nn.Linear(1, 1)
    gates.weight = nn.Parameter(torch.cat([of_input, of_output], 1))
    gates.bias = nn.Parameter(biases[0] + biases[1])
    return gates


@dataclass(slots=True)
class _Emitted:
    """A token's frames, and the prediction network after it, once that is needed."""

    frames: tuple[int, int]
    output: Tensor | None = None
    state: Tensor | None = None


class _Path(NamedTuple):
    """A prefix, and the blanks since its last token."""

    prefix: Prefix
    blanks: float = 0.0  # their log-probability
    at_frame: int = 0  # tokens that it has put out at its frame

    @property
    def total(self) -> float:
        return self.prefix.total + self.blanks


def greedy_path(network: Transducer, frames: Tensor, texts: TokenTexts) -> Prefix:
    """Greedy decoding of the encoder's `frames`, `[frames, units]`."""
    return _Search(network, texts, ScorerSum(), None).run(frames)[0]


def transducer_search(
    network: Transducer,
    frames: Tensor,
    greedy: Prefix,
    texts: TokenTexts,
    scorer: TokenScorer,
    limits: Limits,
) -> Found:
    """A hypothesis has the score of its best alignment, and ends with a blank."""
    search = _Search(network, texts, scorer, limits, greedy)
    finished = [*search.run(frames), search.with_bonuses(greedy)]
    return Found(greedy, sorted(finished, key=lambda each: -each.total), search.merged)


def token_frames(prefix: Prefix) -> Floats:
    """`[tokens, 2]`: each token's first frame, and the frame after its last."""
    return np.array([each.network.frames for each in prefix.line()], float)


class _Search:
    """Without `limits`, it is greedy decoding, in which the scorer has no say."""

    def __init__(
        self,
        network: Transducer,
        texts: TokenTexts,
        scorer: TokenScorer,
        limits: Limits | None,
        greedy: Prefix | None = None,
    ) -> None:
        self._network, self._texts, self._scorer = network, texts, scorer
        self._paid = greedy.letters + SPARE_LETTERS if greedy else math.inf
        self._greedy = greedy.line() if greedy else []
        self._limits = limits or Limits(1, 1, math.inf)
        self._is_greedy = limits is None
        self._waiting: dict[int, dict[Any, _Path]] = {}
        self.merged: list[tuple[Prefix, Prefix]] = []

    def run(self, frames: Tensor) -> list[Prefix]:
        network, limits, self._end = self._network, self._limits, len(frames)
        output, state = network.predict([network.blank], None)
        root = Prefix(self._scorer.start()[0], network=_Emitted((0, 0), output[0], state[0]))
        self._add(0, _Path(root))
        fewest = self._fewest_letters(len(frames))
        while (frame := min(self._waiting, default=len(frames))) < len(frames):
            waiting = [
                x for x in self._waiting.pop(frame).values() if x.prefix.letters >= fewest[frame]
            ]
            later = (x for y in self._waiting.values() for x in y.values())
            # A hypothesis at a later frame has paid for more audio, so it bounds these too.
            least = max((x.total for x in (*waiting, *later)), default=0.0) - limits.margin
            paths = sorted(waiting, key=lambda path: -path.total)
            if beam := [path for path in paths[: limits.beams] if path.total >= least]:
                self._expand(beam, frame, frames[frame])
        ended = self._waiting.get(len(frames), {}).values()
        return [self._finished(x) for x in ended if x.prefix.letters >= fewest[-1]]

    def _fewest_letters(self, frames: int) -> Floats:
        """`[frames + 1]`. Blanks over a whole sentence may cost less than its words, so a
        hypothesis must keep up with greedy decoding."""
        letters = np.zeros(frames + 1)
        for prefix in self._greedy:
            letters[min(prefix.network.frames[1] + _LATE_FRAMES, frames) :] = prefix.letters
        return np.maximum(letters - MOST_MISSING, letters // 2)

    def with_bonuses(self, found: Prefix) -> Prefix:
        """A finished hypothesis of another search, as this one would have scored it."""
        prefix = Prefix(self._scorer.start()[0])
        for step in found.line()[:-1]:
            gains, after = self._scorer.advance(prefix.state[None], np.array([[step.token]]))
            scores = step.logp - prefix.logp, float(gains[0, 0]), after[0, 0], self._paid
            prefix = prefix.extended(step.token, self._texts.plain(step.token), *scores)
            prefix.network, prefix.choices = step.network, step.choices
        return self._finished(_Path(prefix, found.logp - prefix.logp))

    def _expand(self, beam: list[_Path], frame: int, encoded: Tensor) -> None:
        network, limits, blank = self._network, self._limits, self._network.blank
        logp, lasting, of_blank = network.join(encoded, self._outputs([x.prefix for x in beam]))
        blank_logp = logp[:, blank].cpu().numpy()
        top = logp.topk(min(limits.candidates, network.tokens))
        tokens, token_logp = top.indices.cpu().numpy(), top.values.cpu().numpy()
        reach = 0.0 if self._is_greedy else _DURATIONS * limits.margin
        for lengths in (lasting, of_blank):  # another length seldom leads to other words
            lengths[lengths < lengths.max(1, keepdims=True) - reach] = -np.inf
        if self._is_greedy:
            blank_logp = np.where(tokens[:, 0] == blank, blank_logp, -np.inf)
        so_far = np.array([[path.total] for path in beam])
        gains, after = self._scorer.advance(np.stack([x.prefix.state for x in beam]), tokens)
        token_logp = np.where(tokens == blank, -np.inf, token_logp)

        blanks = blank_logp[:, None] + of_blank
        hopes = (so_far + token_logp + gains)[:, :, None] + lasting[:, None]
        least = max((so_far + blanks).max(), hopes.max()) - limits.margin
        for row, length in _best_places(so_far + blanks, least, blanks.size):
            path = beam[row]
            self._add(frame + length, _Path(path.prefix, path.blanks + blanks[row, length]))
        for row, column, length in _best_places(hopes, least, _TRIED * limits.beams):
            path, token, at = beam[row], int(tokens[row, column]), (row, column)
            own = float(path.blanks + token_logp[at] + lasting[row, length])
            scores = own, float(gains[at]), after[at], self._paid
            prefix = path.prefix.extended(token, self._texts.plain(token), *scores)
            prefix.network = _Emitted((frame, min(frame + max(length, 1), self._end)))
            prefix.choices = tokens[row], token_logp[row]
            stays = not length and path.at_frame + 1 < network.most_at_a_frame
            onward = frame + max(length, not stays)
            self._add(onward, _Path(prefix, 0.0, path.at_frame + 1 if stays else 0))

    def _add(self, frame: int, path: _Path) -> None:
        """Of the hypotheses at a frame that end alike, the best goes on."""
        waiting = self._waiting.setdefault(min(frame, self._end), {})
        rival = waiting.setdefault(key := path.prefix.ending, path)
        loser, winner = (rival, path) if path.total > rival.total else (path, rival)
        waiting[key] = winner
        if loser.prefix.words != winner.prefix.words:
            logp = loser.prefix.logp + loser.blanks - winner.blanks
            self.merged.append((replace(loser.prefix, logp=logp), winner.prefix))

    def _outputs(self, prefixes: list[Prefix]) -> Tensor:
        if new := [(x, x.parent) for x in prefixes if x.parent and x.network.output is None]:
            states = torch.stack([parent.network.state for _, parent in new])
            outputs, states = self._network.predict([x.token for x, _ in new], states)
            for (prefix, _), output, state in zip(new, outputs, states, strict=True):
                prefix.network.output, prefix.network.state = output, state
        return torch.stack([prefix.network.output for prefix in prefixes])

    def _finished(self, path: _Path) -> Prefix:
        prefix, blank = path.prefix, self._network.blank
        gain = float(self._scorer.finish(prefix.state[None])[0])
        whole = prefix.extended(blank, [""], float(path.blanks), gain, prefix.state, self._paid)
        whole.network = _Emitted((self._end, self._end))
        return whole


def _best_places(scores: Floats, least: float, most: int) -> list[list[int]]:
    """The indices of up to `most` scores that are finite, and `least` or more."""
    places = np.argwhere((scores >= least) & np.isfinite(scores))
    best: list[list[int]] = places[np.argsort(-scores[tuple(places.T)])[:most]].tolist()
    return best
