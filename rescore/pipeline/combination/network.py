"""What one recogniser makes of an utterance, as a confusion network (Mangu et al. 2000)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from rescore.config import Config
from rescore.lattice.nbest import Span
from rescore.lattice.timing import spread, timed_words
from rescore.pipeline.confidence.features import WordFeatures, features_of
from rescore.pipeline.confidence.model import Confidences
from rescore.pipeline.jobs import Rescored
from rescore.text.characters import split_unspaced
from rescore.text.comparison import compared_form
from rescore.text.normalize import (
    is_non_speech,
    is_unknown_token,
    spoken_words,
    word_key,
)

_MARKS = frozenset(',.:;!?…—–-¿¡«»“”„"()，。、？！')
NOTHING = ""  # the word of a slot that has none
_LEAST_RIVAL, _MOST_RIVALS = 0.002, 6
# A rival that is far behind this says little of what the truth would be, if the best were wrong.
_UNSEEN_RIVALS = 0.05
_LONGEST_FORM = 100  # characters; a longer one takes no more marks


@dataclass(frozen=True, slots=True)
class Slot:
    """One recogniser's choice at one place. Words are as `_slot_word` gives them."""

    best: str
    doubt: float  # the probability that `best` is wrong
    rivals: dict[str, float]  # each one's share of the doubt; other words have the rest
    tokens: dict[str, str]  # how each word was written, with spaces between several tokens
    span: Span | None  # by the recording's clock
    index: int  # of its utterance, in its input
    # For one spoken word of a written form such as `$25`: that form, and its words after this one.
    form: "Slot | None" = None
    words_left: int = 0


Network: TypeAlias = list[Slot]


def network_of(rescored: Rescored, config: Config) -> Network:
    """A slot for each spoken word of the best path, and each gap where other paths have one."""
    features = features_of(rescored.utterance, rescored.lattice)
    doubts = (1 - Confidences(features, config.calibration).best).tolist()
    timed = timed_words(replace(rescored.utterance, lattice=rescored.lattice), rescored.best_path)
    slots = []
    for place, offered in enumerate(_offered(features)):
        at, tokens = place // 2, {_slot_word(token): token for token in offered}
        posteriors = {word: offered[token] for word, token in tokens.items()}
        best, doubt, span = NOTHING, min(sum(offered.values()), 0.5), None
        if place % 2:
            best, doubt = _slot_word(features.tokens[at]), doubts[at]
            span = (timed[at].start, timed[at].end) if timed else None
            tokens[best] = features.tokens[at]
            posteriors[NOTHING] = 1 - sum(offered.values()) if offered else 0.0
            posteriors.pop(best, None)
        if (rivals := _shares(posteriors)) or best:
            kept = {word: tokens[word] for word in (best, *rivals) if word}
            slots.append(Slot(best, doubt, rivals, kept, span, rescored.index))
    if config.unit != "word":
        slots = [part for slot in slots for part in _by_character(slot)]
    return [part for slot in _written_forms(slots) for part in _by_spoken_word(slot)]


def joined(slots: Sequence[Slot]) -> Slot:
    """One slot for neighbours, each of which has a word. Their rivals are lost."""
    if len(slots) == 1:
        return slots[0]
    text = " ".join(slot.tokens[slot.best] for slot in slots)
    first, last, word = slots[0], slots[-1], _slot_word(text)
    span = first.span and last.span and (first.span[0], last.span[1])
    return Slot(word, max(slot.doubt for slot in slots), {}, {word: text}, span, first.index)


def words_of(network: Network) -> list[str]:
    """The best path's spoken words."""
    return [slot.best for slot in network if slot.best]


@lru_cache(maxsize=1 << 16)
def _slot_word(text: str) -> str:
    """Without case or punctuation, and with digits and symbols in words: `twenty five dollars`."""
    if is_non_speech(text) or is_unknown_token(text):
        return compared_form(text)
    return word_key(" ".join(spoken_words(text))) or compared_form(text)


def _offered(features: WordFeatures) -> list[dict[str, float]]:
    """For each gap and word of the best path, the posterior of each token there."""
    spelled = {number: token for token, number in reversed(features.numbers.items())}
    found, count = features.slots, len(features.tokens)
    offered = [dict[str, float]() for _ in range(2 * count + 1)]
    if len(found.best) == count:  # or else a tie went another way, in a segment of a long lattice
        columns = found.slot, found.word, found.posterior[1]
        for slot, word, posterior in zip(*map(np.ndarray.tolist, columns), strict=True):
            offered[slot][spelled[word]] = offered[slot].get(spelled[word], 0.0) + posterior
    return offered


def _shares(posteriors: dict[str, float]) -> dict[str, float]:
    kept = sorted(posteriors, key=lambda word: -posteriors[word])[:_MOST_RIVALS]
    total = sum(posteriors.values()) + _UNSEEN_RIVALS
    return {word: posteriors[word] / total for word in kept if posteriors[word] > _LEAST_RIVAL}


def _by_character(slot: Slot) -> Iterator[Slot]:
    """Without spaces, a token may be a whole sentence, on which no two recognisers agree."""
    if not slot.best or len(parts := split_unspaced(slot.tokens[slot.best])) < 2:
        yield slot
        return
    for token, start, end, *_ in spread(parts, *(slot.span or (0.0, 0.0))):
        word, span = _slot_word(token), slot.span and (start, end)
        yield Slot(word, slot.doubt, {}, {word: token}, span, slot.index)


def _written_forms(slots: Network) -> Network:
    """Joins tokens that are read together: `$3.2 million`, or a word and a mark set apart."""
    forms: Network = []
    last = None  # the place of the latest word
    for slot in slots:
        if slot.best and last is not None and _are_read_together(forms[last], slot):
            forms[last:] = [joined([forms[last], slot])]
        else:
            last = len(forms) if slot.best else last
            forms.append(slot)
    return forms


def _is_mark(slot: Slot) -> bool:
    return _MARKS.issuperset(slot.tokens[slot.best])


def _are_read_together(one: Slot, other: Slot) -> bool:
    first, second = one.tokens[one.best], other.tokens[other.best]
    if _is_mark(one) or _is_mark(other):
        return len(first) < _LONGEST_FORM
    if not first[-1].isdigit() or not second[0].isalpha():
        return False
    return spoken_words(f"{first} {second}") != spoken_words(first) + spoken_words(second)


def _by_spoken_word(slot: Slot) -> Iterator[Slot]:
    """So that `$25` aligns with `twenty five dollars`."""
    if len(words := slot.best.split()) < 2:
        yield slot
        return
    for at, (word, start, end, *_) in enumerate(spread(words, *(slot.span or (0.0, 0.0))), 1):
        span = slot.span and (start, end)
        yield Slot(word, slot.doubt, {}, {word: word}, span, slot.index, slot, len(words) - at)
