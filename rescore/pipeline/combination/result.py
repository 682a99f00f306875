"""The result of a vote as a lattice, with the first input's letter case and punctuation."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import regex

from rescore.formats.output import SUREST
from rescore.lattice.lattice import FINAL, RESERVED_WORDS, Lattice, Weights
from rescore.lattice.nbest import Span
from rescore.pipeline.combination.alignment import Aligned
from rescore.pipeline.combination.network import NOTHING, Slot
from rescore.text.normalize import is_non_speech, is_unknown_token, lower_case, prose_forms
from rescore.utils.arrays import Floats

_BEAM = 8.0  # natural logs behind a slot's best word; a recogniser's own best always stays
_LM_SCALE = 0.1  # small, as an LM has had its say in each recogniser's doubts
_WORD_COST = 5.0  # about what an LM charges for a word
_BEFORE = regex.compile(r'[\p{Ps}\p{Pi}"¿¡—– ]*')
_AFTER = regex.compile(r'(?r)[\p{Pe}”»",.:;!?…—–。，、？！ ]*$')
_STOP = regex.compile(r"[.!?…。？！]")
_ABBREVIATION = regex.compile(r"(?i)(?:\p{L}\.)+\p{L}|mrs?|ms|dr|prof|vs")


def lattice_of(utterance: Aligned, posteriors: list[dict[str, float]]) -> Lattice:
    """A lattice with the words of each column side by side. `posteriors` are natural logs."""
    arcs, numbers = [], {word: at for at, word in enumerate(RESERVED_WORDS)}
    node, spans, places = 0, list[Span | None](), list[tuple[int, float, float]]()
    winners = [max(scores, key=scores.__getitem__) for scores in posteriors]
    columns = utterance.columns, utterance.spans, posteriors, _Style(utterance).written(winners)
    for column, span, scores, written in zip(*columns, strict=True):
        own = {column[x].best if x in column else NOTHING for x in utterance.recognisers}
        kept = {word: score for word, score in scores.items() if score > -_BEAM or word in own}
        if list(kept) == [NOTHING]:
            continue
        chains = [written[word].tokens() if word else [NOTHING] for word in kept]
        fresh = itertools.count(node + 1)  # the nodes within words of several tokens
        end = node + 1 + sum(len(tokens) - 1 for tokens in chains)
        for tokens, score in zip(chains, kept.values(), strict=True):
            nodes = [node, *itertools.islice(fresh, len(tokens) - 1), end]
            for at, token in enumerate(tokens):
                number = numbers.setdefault(token, len(numbers))
                arcs.append((nodes[at], nodes[at + 1], number, 0.0 if at else score))
                places.append((len(spans), at / len(tokens), (at + 1) / len(tokens)))
        node = end
        spans.append(span)
    arcs.append((node, node + 1, FINAL, 0.0))
    places.append((len(spans), 0.0, 1.0))
    order = np.argsort([arc[0] for arc in arcs], kind="stable")
    source, target, word, first_pass = (np.array(x)[order] for x in zip(*arcs, strict=True))
    # The LM that rescoring replaces is a flat cost, which the penalty repays. So the lattice's own
    # best path has the likeliest word of each slot, and a new LM does not favour empty slots.
    lattice = Lattice(
        list(numbers),
        source,
        target,
        word,
        first_pass,
        lm=np.where(word > FINAL, -_WORD_COST, 0.0),
        graph=np.zeros(len(word)),
        weights=Weights(_LM_SCALE, _LM_SCALE * _WORD_COST),
        times=_times(spans, np.array(places)[order]),
    )
    if lattice.is_one_path:  # the inputs agree; a single path has no posteriors of its own
        return replace(lattice, confidence=np.full(len(word), SUREST))
    return lattice


@dataclass(frozen=True)
class _Written:
    """A word, and the punctuation on each side of it."""

    before: str = ""
    word: str = ""
    after: str = ""

    @classmethod
    def of(cls, text: str, *, is_last: bool = False) -> "_Written":
        """The point of `Mr.` or `U.S.` is part of the word, unless it ends the utterance."""
        start, end = len(_BEFORE.findall(text)[0]), len(text) - len(_AFTER.findall(text)[0])
        if start >= end or is_non_speech(text) or is_unknown_token(text):
            return cls(word=text)
        if text[end : end + 1] == "." and not is_last:
            end += bool(_ABBREVIATION.fullmatch(text[start:end]))
        return cls(text[:start], text[start:end], text[end:])

    @property
    def ends_sentence(self) -> bool:
        return bool(_STOP.search(self.after))

    def tokens(self) -> list[str]:
        after = self.after.removeprefix(".") if self.word.endswith(".") else self.after
        return f"{self.before}{self.word}{after}".split(" ")


class _Style:
    """The first input's case and punctuation, which stay in place whichever words win."""

    def __init__(self, utterance: Aligned) -> None:
        self._columns, numbers = utterance.columns, sorted(utterance.recognisers)
        self._texts = {x: "".join(utterance.tokens(x)) for x in numbers}
        self._first = next((x for x in numbers if self._texts[x]), min(numbers, default=0))
        self._cases = {x: _one_case(text) for x, text in self._texts.items()}
        slots = [column.get(self._first) for column in self._columns]
        texts = {at: x.tokens[x.best] for at, x in enumerate(slots) if x and x.best}
        last = max(texts, default=0)
        self._own = {at: _Written.of(text, is_last=at == last) for at, text in texts.items()}
        pairs = itertools.pairwise([None, *self._own])
        self._opens = {y for x, y in pairs if x is None or self._own[x].ends_sentence}
        self._not_names = {
            _Written.of(token).word
            for number in numbers
            if not self._cases[number]
            for token in utterance.tokens(number)
        }

    def written(self, winners: list[str]) -> Iterator[dict[str, _Written]]:
        """For each column, how each word is written, if the other columns have their `winners`."""
        marks = self._marks(winners)
        has_capitals = any(self._own[at].word[0].isupper() for at in self._opens if at is not None)
        opens = True
        for at, column in enumerate(self._columns):
            before, after = marks[at].before, marks[at].after
            words: dict[str, str] = {}
            for number, slot in sorted(column.items(), reverse=True):
                words |= {x: self._word(at, number, slot, x) for x in slot.tokens}
            if at in self._own:
                words[column[self._first].best] = self._own[at].word
            if has_capitals and not self._cases[self._first] and opens != (at in self._opens):
                words = {x: self._moved(word, opens=opens) for x, word in words.items()}
            yield {x: _Written(before, word, after) for x, word in words.items()}
            opens = marks[at].ends_sentence if winners[at] else opens

    def _marks(self, winners: list[str]) -> list[_Written]:
        """Each column's punctuation. That of a word which lost to nothing goes to a neighbour."""
        marks = [self._own.get(at, _Written()) for at in range(len(winners))]
        final, last, waiting = max(self._own, default=0), None, ""
        for at, winner in enumerate(winners):
            own = marks[at]
            if winner:
                marks[at], waiting = replace(own, before=waiting + own.before), ""
                if last is not None and at not in self._own and (at > final or self._closes(at)):
                    marks[at] = replace(marks[at], after=marks[last].after)
                    marks[last] = replace(marks[last], after="")
                last = at
                continue
            waiting += own.before
            if waiting and own.after.strip(",.:;!?…"):  # all that was quoted has gone
                waiting, own = "", replace(own, after="".join(_STOP.findall(own.after)))
            if last is not None and own.after and not marks[last].ends_sentence:
                marks[last] = replace(
                    marks[last], after=marks[last].after.rstrip(",:;") + own.after
                )
        return marks

    def _closes(self, at: int) -> bool:
        """Whether another input has a mark after its word in this column."""
        return any(
            x.best and _Written.of(x.tokens[x.best]).after for x in self._columns[at].values()
        )

    def _word(self, at: int, number: int, slot: Slot, spoken: str) -> str:
        """A recogniser's word, in the case that it would have in the first input."""
        word = _Written.of(slot.tokens[spoken]).word
        if number == self._first or is_non_speech(word) or is_unknown_token(word):
            return word
        if case := self._cases[self._first]:
            return case(word)
        replaced = self._own.get(at, _Written()).word
        is_capital = replaced[:1].isupper()
        if self._cases[number]:
            word = prose_forms(lower_case(word))[0]
        elif at not in self._opens:
            return word
        is_pronoun = replaced.partition("'")[0] == "I" and at not in self._opens
        return _capitalised(word) if is_capital and not is_pronoun else word

    def _moved(self, word: str, *, opens: bool) -> str:
        """A word that has come to open a sentence, or ceased to. It may be a name."""
        if opens:
            return _capitalised(word)
        return lower_case(word) if lower_case(word) in self._not_names else word


def _one_case(text: str) -> Callable[[str], str] | None:
    return str.upper if text.isupper() else lower_case if text.islower() else None


def _capitalised(word: str) -> str:
    return word[:1].upper() + word[1:] if word.islower() else word


def _times(spans: list[Span | None], places: Floats) -> Floats | None:
    """`[arcs, 2]`, from each arc's column and the shares of it at which the arc starts and ends.

    A column without times takes the pause where it falls.
    """
    edges = np.array([span or (np.nan, np.nan) for span in spans]).ravel()
    if not len(known := np.flatnonzero(~np.isnan(edges))):
        return None
    ends = np.arange(len(edges) + 2)
    steps = (ends + 1) // 2 + ends * 1e-6  # time passes within a column, and hardly between
    filled = np.maximum.accumulate(np.interp(steps, steps[known], edges[known])).reshape(-1, 2)
    start, end = np.hsplit(filled[places[:, 0].astype(int)], 2)
    times: Floats = start * (1 - places[:, 1:]) + end * places[:, 1:]
    return times
