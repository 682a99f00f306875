"""Contextual biasing and shallow fusion inside the searches of `transformers` and `openai-whisper`.

Those searches show each hypothesis's tokens, and the scores of the next one. A beam search gets a
`TokenScorer`'s gains as ours do: a bonus is lent letter by letter, and taken back if the match
breaks. Greedy decoding and sampling cannot undo a choice, so there a token earns only if it
completes a word.
"""

import math
import re
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rescore.decode.attention import are_at_one_place
from rescore.decode.beam import Limits, Prefix, TokenTexts
from rescore.decode.scorer import TokenScorer
from rescore.decode.steering import FOR_ATTENTION, Steering
from rescore.formats.vocabulary import Vocabulary
from rescore.text.frequency import ENGLISH
from rescore.utils.arrays import Floats, Ints
from rescore.utils.errors import InputError, quote

_LIMITS = Limits()
_FEWEST_BEAMS = 4  # with fewer, the starts of listed words crowd out the right hypothesis
_TRIED = 8  # tokens after each hypothesis that may earn
_PUSHED_OUT = 30.0  # in natural logs. It is finite, so that a row can still be normalised.
_HEAD_START = 0.5  # of greedy decoding's own token, in natural logs
_ROUNDING = 0.01  # by which a network's scores may differ for one input
_DIGIT = re.compile(rb"\d")
_CONTROL = re.compile(r"<\|([a-z]+)\|>")  # Whisper's tokens for the language and the task


class Tokens:
    """What a tokenizer of `transformers` or of `openai-whisper` says about its tokens."""

    def __init__(self, tokenizer: Any) -> None:
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
        if hasattr(tokenizer, "sot_sequence"):
            self.end, ids = tokenizer.eot, tokenizer.special_tokens
            self._written = tokenizer.encoding.decode_tokens_bytes(range(self.end))
        elif hasattr(tokenizer, "eos_token_id"):
            self.end, ids = tokenizer.eos_token_id, tokenizer.get_added_vocab()
            self._written = Vocabulary.of(tokenizer).spellings
        else:
            raise InputError(f"expected the recogniser's tokenizer, not {quote(tokenizer)}")
        self._texts: dict[int, TokenTexts] = {}
        matches = {token: _CONTROL.fullmatch(name) for name, token in ids.items()}
        self.control = {x: match[1] for x, match in matches.items() if match and x != self.end}

    def language(self, prompt: Sequence[int]) -> str | None:
        """The language that a prompt asks Whisper to write. None for another kind of model."""
        if "notimestamps" not in self.control.values():
            return None
        names = [self.control[token] for token in prompt if token in self.control]
        if "startoftranscript" not in names:
            raise InputError("the tokenizer is not the model's: their first tokens differ")
        codes = [name for name in names if len(name) <= 3]
        return codes[-1] if codes and "translate" not in names else ENGLISH

    def texts(self, count: int) -> TokenTexts:
        """For a model of `count` tokens, which may be more. A timestamp ends a word."""
        if count not in self._texts:
            lacking = [b""] * (count - len(self._written))
            self._texts[count] = TokenTexts([x or b" " for x in (*self._written, *lacking)])
        return self._texts[count]


class LogitsProcessor:
    """Steers a search toward a boost list and domain text. From `Rescorer.logits_processor`.

    It notices when a new search begins, so one serves any number of calls, and of threads.
    `language` is for a model whose prompt names none.
    """

    def __init__(
        self, tokenizer: Any, steering: Steering, bonuses: Mapping[str, float], language: str | None
    ) -> None:
        self._tokens, self._thread = Tokens(tokenizer), threading.local()
        self._language = language or steering.language or ENGLISH
        self._steering, self._bonuses = steering, bonuses

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """`scores`, `[rows, vocabulary]`, with the gains after `input_ids`, `[rows, length]`."""
        return self.steered(input_ids, scores, None)

    def apply(self, logits: Tensor, tokens: Tensor) -> None:
        """As a `LogitFilter` of `openai-whisper`, which changes `logits` in place."""
        logits.copy_(self.steered(tokens, logits, 1))

    def steered(self, input_ids: Tensor, scores: Tensor, beams: int | None) -> Tensor:
        """As a call, where each utterance has `beams` rows. With None, the scores tell how many."""
        rows = list(map(tuple, input_ids.tolist()))
        top = scores.topk(min(_LIMITS.candidates, scores.shape[1]))
        tokens = top.indices.cpu().numpy()
        values = top.values.detach().cpu().double().numpy()
        searches: list[_Search] = getattr(self._thread, "searches", [])
        if not self._continues(searches, rows):
            size = beams or _beams(rows, values)
            texts = self._tokens.texts(scores.shape[1])
            searches = [self._search(prompt, size, texts) for prompt in rows[::size]]
            self._thread.searches = searches
        gains = np.empty(values.shape)
        for at, search in enumerate(searches):
            own = slice(at * search.beams, (at + 1) * search.beams)
            gains[own] = search.gains(rows[own], tokens[own], values[own])
        added = torch.from_numpy(gains).to(scores)
        # Any other token gets the least gain, so that it overtakes none of these.
        steered = scores + added.amin(1, keepdim=True)
        return steered.scatter_(1, top.indices, top.values + added)

    def _continues(self, searches: "list[_Search]", rows: list[tuple[int, ...]]) -> bool:
        """One of Whisper's prompts may be another with one more token."""
        each_row = [search for search in searches for _ in range(search.beams)]
        if len(each_row) != len(rows) or all(row[-1] in self._tokens.control for row in rows):
            return False
        return all(search.has(row[:-1]) for search, row in zip(each_row, rows, strict=True))

    def _search(self, prompt: tuple[int, ...], beams: int, texts: TokenTexts) -> "_Search":
        """A segment cannot be searched a second time, so the text is taken not to fit it."""
        language = self._tokens.language(prompt) or self._language
        scorer = self._steering.scorer(
            texts.spellings, FOR_ATTENTION, self._bonuses, language, fits=False
        )
        return _Search(scorer, texts, self._tokens.end, prompt, beams)

    # `generate` wants a list of processors, and this also serves as a list of itself.

    def __iter__(self) -> Iterator["LogitsProcessor"]:
        yield self

    def __len__(self) -> int:
        return 1

    def __radd__(self, others: list[Any]) -> list[Any]:
        return [*others, self]


def _beams(prompts: list[tuple[int, ...]], best: Floats) -> int:
    """How many beams each utterance has, by the `best` scores of the first step: `[rows, tokens]`.

    A beam search hands over log-probabilities and not logits, and starts with equal rows.
    """
    if np.logaddexp.reduce(best, axis=1).max() > _ROUNDING:
        return 1
    are_close = np.isclose(best[1:], best[:-1], rtol=0, atol=_ROUNDING)
    firsts = (
        at + 1
        for at, row in enumerate(are_close)
        if not row.all() or prompts[at] != prompts[at + 1]
    )
    return math.gcd(len(prompts), *firsts)


@dataclass(slots=True)
class _Hypothesis:
    prefix: Prefix
    may_earn: bool = True
    # The recogniser's likeliest next tokens, best first, and their scores.
    following: dict[int, float] = field(default_factory=dict)


class _Search:
    """One utterance's hypotheses. Beams change places, so each is found by its tokens."""

    def __init__(
        self, scorer: TokenScorer, texts: TokenTexts, end: int, prompt: tuple[int, ...], beams: int
    ) -> None:
        self.beams, self._prompt = beams, prompt
        self._scorer, self._texts, self._end = scorer, texts, end
        root = _Hypothesis(Prefix(scorer.start()[0]))
        self._seen: dict[tuple[int, ...], _Hypothesis] = {(): root}
        self._best: dict[Any, Prefix] = {}  # of those that were in the beam, by their endings

    def has(self, row: tuple[int, ...]) -> bool:
        """Whether the row is the prompt and a hypothesis of some earlier step."""
        start = len(self._prompt)
        return row[:start] == self._prompt and row[start:] in self._seen

    def gains(self, rows: list[tuple[int, ...]], tokens: Ints, scores: Floats) -> Floats:
        """What to add to the `scores` of `tokens`. Each is `[rows, candidates]`, best first."""
        beam = [self._hypothesis(row[len(self._prompt) :]) for row in rows]
        for hypothesis, own, values in zip(beam, tokens.tolist(), scores.tolist(), strict=True):
            hypothesis.following = dict(zip(own, values, strict=True))
        states = np.stack([each.prefix.state for each in beam])
        gains, after = self._scorer.advance(states, tokens)
        if len(ends := np.argwhere(tokens == self._end)):
            gains[*ends.T] = self._scorer.finish(states[ends[:, 0]])
        if self.beams >= _FEWEST_BEAMS and states.size:
            return self._for_a_beam(beam, tokens, scores, gains, after)
        return np.stack(list(map(self._for_whole_words, beam, tokens.tolist(), gains, after)))

    def _for_a_beam(
        self, beam: list[_Hypothesis], tokens: Ints, scores: Floats, gains: Floats, after: Ints
    ) -> Floats:
        """The gains within their bounds, for the tokens that have a chance.

        Of hypotheses that end alike, all but the best are pushed out. Otherwise the beam would fill
        with ways of writing one sentence, and the starts of listed words would take the rest.
        """
        bounded = np.repeat(gains.min(1, keepdims=True), gains.shape[1], 1)
        hopes, grown = scores + gains, []
        for row, hypothesis in enumerate(beam):
            rival = self._best.get(ending := hypothesis.prefix.ending)
            if not rival or rival.total < hypothesis.prefix.total:
                self._best[ending] = hypothesis.prefix
            least = hopes[row].max() - _LIMITS.margin
            for column in {0, *np.argsort(-hopes[row])[:_TRIED].tolist()}:
                if hopes[at := (row, column)] > least or not column:
                    longer = self._extended(hypothesis, int(tokens[at]), gains[at], after[at])
                    bounded[at] = longer.prefix.bonus - hypothesis.prefix.bonus
                    grown.append((longer.prefix, at))
        best = ChainMap[Any, Prefix]({}, self._best)
        for prefix, at in sorted(grown, key=lambda pair: -pair[0].total):
            rival = best.get(ending := prefix.ending)
            if not rival or rival.total <= prefix.total:
                best[ending] = prefix
            elif prefix.token != self._end and are_at_one_place(rival, prefix):
                bounded[at] -= _PUSHED_OUT
        return bounded

    def _for_whole_words(
        self, hypothesis: _Hypothesis, tokens: list[int], gains: Floats, after: Ints
    ) -> Floats:
        """What a token earns if its word ends there, above all that the likeliest could earn.

        Only letters replace letters, so the recogniser decides on numbers, marks and the end.
        """
        plain, bounded = self._texts.plain, np.zeros(len(tokens))
        if self._is_protected(tokens[0]) or not any(plain(tokens[0])):
            return bounded
        whole = gains + self._scorer.finish(after)
        to_beat = max(gains[0], whole[0]) + _HEAD_START
        for at in np.flatnonzero(whole > to_beat)[:_TRIED].tolist():
            if any(plain(tokens[at])):
                longer = self._extended(hypothesis, tokens[at], whole[at], after[at])
                bounded[at] = max(longer.prefix.bonus - hypothesis.prefix.bonus - to_beat, 0.0)
        return bounded

    def _hypothesis(self, written: tuple[int, ...]) -> _Hypothesis:
        if written not in self._seen:
            parent, token = self._seen[written[:-1]], written[-1]
            gain, state = self._scorer.advance(parent.prefix.state[None], np.array([[token]]))
            self._seen[written] = self._extended(parent, token, gain[0, 0], state[0, 0])
        return self._seen[written]

    def _extended(self, parent: _Hypothesis, token: int, gain: float, state: Ints) -> _Hypothesis:
        """Once it departs from the recogniser's end or number, a hypothesis earns no more."""
        likeliest, logp = next(iter(parent.following)), parent.following.get(token, -math.inf)
        departs = token != likeliest and self._is_protected(likeliest)
        may_earn, plain = parent.may_earn and not departs, self._texts.plain(token)
        paid = math.inf if may_earn else -1
        return _Hypothesis(parent.prefix.extended(token, plain, logp, gain, state, paid), may_earn)

    def _is_protected(self, token: int) -> bool:
        """Whether it is the end or has a digit. No bonus may pay for going on, or for a number."""
        return token == self._end or bool(_DIGIT.search(self._texts.written[token]))


def steer_whisper(model: Any, processor_for: Callable[[Any], LogitsProcessor]) -> None:
    """Gives a model of `openai-whisper` a `decode`, which `transcribe` calls, with one more filter.

    `processor_for` takes the model's tokenizer.
    """
    if not hasattr(model, "dims"):
        raise InputError(
            f"expected a model of openai-whisper, not a {type(model).__name__}; "
            "for transformers, use logits_processor"
        )
    from whisper.decoding import DecodingOptions, DecodingTask

    processor = processor_for(DecodingTask(model, DecodingOptions()).tokenizer)

    def decode(mel: Tensor, options: Any = None, **changes: Any) -> Any:
        task = DecodingTask(model, replace(options or DecodingOptions(), **changes))
        if task.options.beam_size:
            _steer_beams(task, processor)
        else:
            task.logit_filters.append(processor)
        return task.run(mel) if mel.ndim > 2 else task.run(mel[None])[0]

    model.decode = decode


def _steer_beams(task: Any, processor: LogitsProcessor) -> None:
    """The search normalises after its filters, which would cancel what a hypothesis gives back.

    So each step's normaliser is added to the hypothesis's sum. It is taken out once the winner is
    chosen, since the sum then serves as a log-probability, for the thresholds of `transcribe`.

    It would also stop once any few hypotheses have ended. A recombined beam has poor ones that end
    early, so it now goes on while one that has not ended is ahead of them.
    """
    decoder, beams = task.decoder, task.n_group
    update, rank, enough = decoder.update, task.sequence_ranker.rank, decoder.max_candidates
    decoder.max_candidates = math.inf
    added: dict[tuple[int, ...], float] = {}  # by the utterance's place, and the tokens

    def steered_update(tokens: Tensor, logits: Tensor, sums: Tensor) -> Any:
        steered = processor.steered(tokens, logits.float().log_softmax(1), beams)
        normalisers = steered.logsumexp(1)
        rows = zip(tokens[:, task.sample_begin :].tolist(), normalisers.tolist(), strict=True)
        for at, (row, normaliser) in enumerate(rows):
            before = added[at // beams, *row[:-1]] if row else 0.0
            added[at // beams, *row] = before + normaliser
        longer, _ = update(tokens, steered, sums.add_(normalisers))
        searches = zip(decoder.finished_sequences, sums.view(-1, beams).tolist(), strict=True)
        return longer, all(
            len(ended) >= enough and max(ended.values()) >= max(live) for ended, live in searches
        )

    def ranked(tokens: list[list[Tensor]], sums: list[list[float]]) -> Any:
        winners = rank(tokens, sums)
        for at, winner in enumerate(winners):
            key = at, *tokens[at][winner].tolist()
            sums[at][winner] -= added[key if key in added else key[:-1]]  # if it was cut off
        return winners

    decoder.update, task.sequence_ranker.rank = steered_update, ranked
