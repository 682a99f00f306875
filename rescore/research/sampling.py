"""Drawing sentences from a linear mixture. `</s>` ends one, and `<unk>` is never drawn."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import regex

from rescore.lm.interface import END, UNKNOWN, Forest, LanguageModel, WordTable
from rescore.lm.loading import listed_words
from rescore.lm.mixture import Mixture
from rescore.lm.names import ModelName, Pretrained
from rescore.lm.normalizer import Normalizer
from rescore.lm.pieces import WORD_END, PieceModel
from rescore.text.normalize import SENTENCE_END
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.errors import InputError

if TYPE_CHECKING:  # it loads torch and transformers
    from rescore.lm.pretrained.model import PretrainedModel, Texts

_LONGEST_WORD = 60  # in pieces or tokens; the likeliest piece may repeat for ever
_BLOCK_ENDS = (1000, 5000, 20_000)
_ROUNDING = 1e-5  # in a sum of probabilities

_BEGINS = regex.compile(r" [\p{L}\p{M}\p{N}]+(?:'\p{L}+)?")
_CONTINUES = regex.compile(r"'?[\p{L}\p{M}\p{N}]+")


@dataclass(frozen=True)
class Chooser:
    """Draws from log-probabilities, with a temperature and top-k. At 0 it takes the likeliest."""

    generator: np.random.Generator
    temperature: float = 1.0
    top_k: int | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it draws from the distribution as it is."""
        return self.temperature == 1 and self.top_k is None

    def choose(self, logp: Floats) -> int:
        """The index that is drawn. The probabilities need not sum to one."""
        if self.temperature == 0 or self.top_k == 1:
            return int(logp.argmax())
        kept = np.arange(len(logp))
        if self.top_k and self.top_k < len(logp):
            kept = np.sort(np.argpartition(-logp, self.top_k - 1)[: self.top_k])
        totals = self._tempered(logp[kept] - logp.max()).cumsum()
        return int(kept[np.searchsorted(totals, self.generator.random() * totals[-1], "right")])

    def choose_lazily(self, blocks: Iterable[tuple[Floats, float]]) -> int:
        """As `choose` on the joined blocks, of which it reads as few as it can.

        Each comes with the log of a bound on the sum of all later ones. That rest competes as one
        outcome, and is opened only if it wins. Up to a temperature of 1 it outweighs its parts, and
        a draw that falls in the difference starts again: this is adaptive rejection sampling.
        """
        logp: Floats = np.empty(0)
        opened, ranked = 0.0, 1 if self.temperature == 0 else self.top_k
        for block, rest in blocks:
            first, logp = len(logp), np.append(logp, block)
            if ranked:
                if np.count_nonzero(logp > rest) >= ranked:
                    break
            elif self.temperature <= 1:
                offered = np.append(block, rest)
                if first and self.generator.random() >= self._tempered(offered - opened).sum():
                    first, offered = 0, np.append(logp, rest)
                if (chosen := self.choose(offered)) < len(offered) - 1:
                    return first + chosen
                opened = rest
        return self.choose(logp)

    def _tempered(self, logp: Floats) -> Floats:
        with np.errstate(over="ignore"):  # a temperature may be all but 0
            weights: Floats = np.exp(logp / self.temperature)
        return weights


class Sampler:
    """Generates sentences from a mixture, after a prompt.

    For each word, one sampler is chosen by its weight, and then all of them read its word.

    The models that list their words share one sampler. Each that spells words has its own.
    """

    def __init__(
        self, mixture: Mixture, names: Sequence[ModelName], chooser: Chooser, prompt: Sequence[str]
    ) -> None:
        weights, models = np.array(mixture.mixing.weights), mixture.models
        used = np.flatnonzero(weights).tolist()
        spelling = [at for at in used if isinstance(models[at], PieceModel)]
        listing = [at for at in used if at not in spelling]
        if spelling and len(used) > 1 and not chooser.is_plain:
            raise InputError(
                f"{names[spelling[0]]} cannot list its words, so those of the mixture cannot be "
                "ranked; leave out --temperature and --top-k, or sample one model"
            )
        self._samplers = [_piece_sampler(models[at], names[at]) for at in spelling]
        shares = weights[spelling].tolist()
        if listing:
            vocabularies = [listed_words(models[at], names[at]) for at in listing]
            self._samplers.append(_VocabularySampler(mixture.part(listing), vocabularies))
            shares.append(weights[listing].sum())
        self._shares, self._chooser = np.array(shares) / sum(shares), chooser

        normalizer = Normalizer(mixture)
        self._table = normalizer.table
        opening = [x for entries in normalizer.spell(prompt) for x in entries]
        self._has_prompt = bool(opening)
        self._starts = [
            _state_after(x.model, x.model.start(), opening, self._table) for x in self._samplers
        ]
        words = (self._table.spellings[entry] for entry in dict.fromkeys(opening))
        self.unknown = [x for x in words if not any(map(mixture.knows, self._table.forms(x)))]

    def sentence(self, most_words: int) -> list[str]:
        """Draws the words after the prompt. With no prompt, there is at least one."""
        states, words = self._starts, list[str]()
        while len(words) < most_words:
            at = self._chooser.generator.choice(len(self._samplers), p=self._shares)
            may_end = self._has_prompt or bool(words)
            word = self._samplers[at].draw(states[at], self._chooser, may_end=may_end)
            if word == SENTENCE_END:
                break
            words.append(word)
            pairs, drawn = zip(self._samplers, states, strict=True), self._table.add([word])
            states = [
                _state_after(sampler.model, state, drawn, self._table) for sampler, state in pairs
            ]
        return words


class _WordSampler(Protocol):
    @property
    def model(self) -> LanguageModel[Any]: ...

    def draw(self, state: Any, chooser: Chooser, *, may_end: bool) -> str:
        """The word after one of `model`'s states."""


class _VocabularySampler:
    """Models that list their words. The common ones are scored first, and mostly suffice."""

    def __init__(self, model: Mixture, vocabularies: Sequence[list[str]]) -> None:
        self.model, self._table = model, WordTable(any_case=True)
        for member, words in zip(model.models, vocabularies, strict=True):
            # One that the member already reads in another's letter case would count twice.
            forms = map(self._table.forms, self._table.spellings[2:])
            reached = {next(filter(member.knows, each), None) for each in forms}
            self._table.add(word for word in words if word not in reached)
        entries, stranger = np.arange(2, len(self._table.spellings)), [UNKNOWN]
        unigram = self._logp(_state_after(model, model.start(), stranger, self._table), entries)
        self._words = np.append(END, entries[np.argsort(-unigram, kind="stable")])

    def draw(self, state: Any, chooser: Chooser, *, may_end: bool) -> str:
        chosen = chooser.choose_lazily(self._blocks(state, may_end))
        return self._table.spellings[int(self._words[chosen])]

    def _blocks(self, state: Any, may_end: bool) -> Iterator[tuple[Floats, float]]:
        rest = 1.0
        for words in filter(len, np.split(self._words, _BLOCK_ENDS)):
            logp = self._logp(state, words)
            rest -= np.exp(logp).sum()
            if words[0] == END and not may_end:
                logp[0] = -np.inf
            yield logp, np.log(max(rest, 0) + _ROUNDING)

    def _logp(self, state: Any, words: Ints) -> Floats:
        scores = self.model.score(state, _side_by_side(words, self._table))
        return self.model.mix(scores.logp, scores.known)


class _PieceSampler:
    """A model of subwords or characters spells the word out."""

    def __init__(self, model: Any, pieces: list[str]) -> None:
        self.model, self._table = model, WordTable()
        self._table.add(pieces)
        entries = np.append(END, np.arange(2, len(self._table.spellings)))
        self._candidates = _side_by_side(entries, self._table)

    def draw(self, state: Any, chooser: Chooser, *, may_end: bool) -> str:
        word = ""
        for _ in range(_LONGEST_WORD):
            logp = self.model.inner.score(state, self._candidates).logp[:, 0]
            if word or not may_end:
                logp[0] = -np.inf
            piece = int(self._candidates.word[chooser.choose(logp)])
            word += self._table.spellings[piece]
            if piece == END or (word.endswith(WORD_END) and word != WORD_END):
                break
            state = _state_after(self.model.inner, state, [piece], self._table)
        return word.removesuffix(WORD_END) or SENTENCE_END


class _TokenSampler:
    """Draws a pretrained model's tokens: words, and no punctuation but the closing full stop.

    A word ends when the token drawn is one that would begin another.
    """

    def __init__(self, model: "PretrainedModel") -> None:
        self.model, self._tokens, tokenizer = model, model.tokens, model.tokenizer
        # Decoding a token by itself may lose its leading space.
        anchor = tokenizer.encode("a", add_special_tokens=False)
        pairs = [[*anchor, token] for token in range(len(tokenizer))]
        lead, *decoded = tokenizer.batch_decode(
            [anchor, *pairs], clean_up_tokenization_spaces=False
        )
        self._texts: list[str] = [text.removeprefix(lead) for text in decoded]
        self._begins, continues = (
            np.array([bool(pattern.fullmatch(text)) for text in self._texts])
            for pattern in (_BEGINS, _CONTINUES)
        )
        if not self._begins.any():
            raise InputError("this pretrained model cannot be sampled: no token begins a word")
        self._breaks = self._begins | (np.arange(len(self._texts)) == self._tokens.full_stop)
        self._allowed = self._breaks | continues

    def draw(self, state: "Texts", chooser: Chooser, *, may_end: bool) -> str:
        (text,) = state.items
        word = [self._choose(text, chooser, self._breaks if may_end else self._begins)]
        if word == [self._tokens.full_stop]:
            return SENTENCE_END
        while len(word) < _LONGEST_WORD:
            if self._breaks[token := self._choose((*text, *word), chooser, self._allowed)]:
                break
            word.append(token)
        return "".join(self._texts[token] for token in word).strip()

    def _choose(self, text: tuple[int, ...], chooser: Chooser, allowed: Bools) -> int:
        logp = self._tokens.next_logp(text)[: len(allowed)]
        return chooser.choose(np.where(allowed[: len(logp)], logp, -np.inf))


def _piece_sampler(model: Any, name: ModelName) -> _WordSampler:
    if isinstance(name, Pretrained):
        return _TokenSampler(model)
    return _PieceSampler(model, listed_words(model.inner, name))


def _state_after(
    model: LanguageModel[Any], state: Any, words: Sequence[int], table: WordTable
) -> Any:
    """The state after those entries of `table`."""
    if not words:
        return state
    chain = Forest.chain(np.array(words), table)
    return model.score(state, chain, np.array([len(words) - 1])).states


def _side_by_side(words: Ints, table: WordTable) -> Forest:
    return Forest(np.full(len(words), ~0), words, table)
