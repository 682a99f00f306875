"""Word times: those of a path's words, and carrying a recogniser's times over to another text."""

import itertools
import math
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.nbest import Span
from rescore.lattice.paths import best_paths
from rescore.lattice.utterance import Utterance, Word, in_any_case
from rescore.text.alignment import runs
from rescore.text.characters import split_unspaced
from rescore.text.normalize import word_key
from rescore.utils.arrays import Ints


def timed_words(utterance: Utterance, path: Ints) -> list[Word]:
    """The times of each token of a path, in the recording. Empty if the input has none.

    A hypothesis without times of its own takes them from the first one that has some.
    """
    words = list(map(merged, _parts(utterance, path)))
    pairs = zip(words, _confidences(utterance, path), strict=False)
    return [_placed(utterance, word, confidence) for word, confidence in pairs]


def timed_parts(utterance: Utterance, path: Ints) -> list[list[Word]]:
    """As `timed_words`, but with each token as the recogniser's own words, which spell it.

    Only a token of a script without spaces has more than one.
    """
    pairs = zip(_parts(utterance, path), _confidences(utterance, path), strict=False)
    return [
        [_placed(utterance, part, confidence, is_part=len(parts) > 1) for part in parts]
        for parts, confidence in pairs
    ]


def timed_lattice(utterance: Utterance) -> Lattice:
    """The utterance's lattice with all its word times on the arcs, counted from its start."""
    lattice, utterance = utterance.lattice, replace(utterance, start=None)
    if not utterance.timed:
        return lattice
    paths, times = best_paths(lattice), []
    for path in paths:
        words, now = iter(timed_words(utterance, path)), 0.0
        for is_word in lattice.word[path] > FINAL:
            times.append(next(words)[1:3] if is_word else (now, now))
            now = times[-1][1]
    return replace(lattice.along(paths), times=np.array(times))


def fit_times(
    texts: Sequence[str], timed: Sequence[Word], span: Span | None = None, *, is_own: bool = False
) -> list[Word]:
    """As `fit_parts`, but with one word for each of `texts`."""
    return list(map(merged, fit_parts(texts, timed, span, is_own=is_own)))


def fit_parts(
    tokens: Sequence[str], timed: Sequence[Word], span: Span | None = None, *, is_own: bool
) -> list[list[Word]]:
    """Gives `tokens` the times of the `timed` words. Each comes back as parts that spell it.

    With `is_own`, `timed` is the same hypothesis in another form: subwords, letters, or words
    without punctuation or digits. Otherwise it is another hypothesis, and a word that differs has
    no confidence. Words that differ share the time of those that they replace, and `span` bounds
    the words that come before or after all the timed ones.
    """
    if list(tokens) == [word.word.strip() for word in timed]:
        return [[word._replace(word=token)] for token, word in zip(tokens, timed, strict=True)]
    units = list(map(split_unspaced, tokens))
    parts = [part for word in timed for part in _split(word)]
    span = span or (timed[0].start, timed[-1].end)
    fitted = iter(_fitted(list(itertools.chain(*units)), parts, span, is_own))
    edges = {time for word in timed for time in (word.start, word.end)}
    return [_grouped(list(itertools.islice(fitted, len(some))), edges) for some in units]


def merged(parts: Sequence[Word]) -> Word:
    """Joins parts into one word, with the lowest confidence of those that are not punctuation."""
    if len(parts) == 1:
        return parts[0]
    spoken = [part for part in parts if _letters(part.word)] or parts
    lasting = [part for part in parts if part.end > part.start or _letters(part.word)] or parts
    known = [part.confidence for part in spoken if part.confidence is not None]
    return Word(
        "".join(part.word for part in parts),
        lasting[0].start,
        lasting[-1].end,
        min(known) if len(known) == len(spoken) else None,
        spoken[0].speaker,
    )


def spread(
    texts: Sequence[str], start: float, end: float, speaker: str | None = None
) -> Iterator[Word]:
    """Times for words between `start` and `end`, each in proportion to its letters."""
    letters = [0, *itertools.accumulate(len(text) + 1 for text in texts)]
    pace = max(end - start, 0) / max(letters[-1], 1)
    times = [*(start + count * pace for count in letters[:-1]), max(start, end)]
    for text, span in zip(texts, itertools.pairwise(times), strict=False):
        yield Word(text, *span, speaker=speaker)


def is_opening(mark: str) -> bool:
    """Whether this is punctuation that belongs to the word after it."""
    return bool(mark) and all(x in "¿¡" or unicodedata.category(x) in ("Ps", "Pi") for x in mark)


def is_closing(mark: str) -> bool:
    """Whether this has no letters, and belongs to the word before it."""
    return not _letters(mark) and not is_opening(mark)


def _parts(utterance: Utterance, path: Ints) -> list[list[Word]]:
    lattice, timed = utterance.lattice, utterance.timed
    if lattice.times is None and not timed:
        return []
    arcs = path[lattice.word[path] > FINAL]
    tokens = tuple(lattice.spell(arcs))
    if timed or lattice.times is None:
        own = in_any_case(timed, tokens)
        return fit_parts(tokens, own or next(iter(timed.values())), is_own=bool(own))
    spans = lattice.times[arcs].tolist()
    return [[Word(token, *span)] for token, span in zip(tokens, spans, strict=True)]


def _confidences(utterance: Utterance, path: Ints) -> Iterator[float]:
    """The lattice's, for each token. NaN is unknown."""
    lattice = utterance.lattice
    if lattice.confidence is None:
        return itertools.repeat(math.nan)
    return map(float, lattice.confidence[path[lattice.word[path] > FINAL]])


def _placed(utterance: Utterance, word: Word, confidence: float, *, is_part: bool = False) -> Word:
    """The recogniser's own confidence gives way only to a rescored one for the same word."""
    is_replaced = word.confidence is None or (utterance.is_rescored and not is_part)
    if is_replaced and not math.isnan(confidence):
        word = word._replace(confidence=confidence)
    return word.shifted(utterance.start or 0.0)


def _split(word: Word) -> Iterator[Word]:
    """At spaces, and at each character of a script that has none."""
    texts = [unit for token in word.word.split() for unit in split_unspaced(token)]
    for part in spread(texts, word.start, word.end, word.speaker):
        yield part._replace(confidence=word.confidence)


def _fitted(texts: list[str], timed: list[Word], span: Span, is_own: bool) -> list[Word]:
    """One word for each text."""
    theirs = [word.word for word in timed]
    if is_own and "".join(texts) == "".join(theirs):
        return list(_by_characters(texts, texts, timed, theirs))
    # Punctuation that only one side has would draw the alignment away from the words.
    signs = {x: x.rstrip(".,?!") or x for x in {*texts, *theirs}}
    shared = {signs[x] for x in texts} & {signs[x] for x in theirs}
    keys = {x: _letters(x) or (sign if sign in shared else "") for x, sign in signs.items()}
    spoken = [text for text in texts if keys[text]]
    if not spoken:
        return list(spread(texts, *span))
    found = _by_words(spoken, [word for word in timed if keys[word.word]], keys, span, is_own)
    words, last = [], Word("", found[0].start, found[0].start, speaker=found[0].speaker)
    remaining = iter(found)
    for text in texts:
        last = next(remaining) if keys[text] else Word(text, last.end, last.end, None, last.speaker)
        words.append(last)
    return words


def _by_words(
    texts: list[str], timed: list[Word], keys: dict[str, str], span: Span, is_own: bool
) -> list[Word]:
    """Words are the same if their `keys` are."""
    if not timed:
        return list(spread(texts, *span))
    ours, theirs = [keys[text] for text in texts], [keys[word.word] for word in timed]
    if is_own and "".join(ours) == "".join(theirs):
        return list(_by_characters(texts, ours, timed, theirs))
    words: list[Word] = []
    for is_equal, of_texts, of_timed in runs(ours, theirs):
        new, old = texts[of_texts], timed[of_timed]
        if is_own and "".join(ours[of_texts]) == "".join(theirs[of_timed]):
            words += _by_characters(new, ours[of_texts], old, theirs[of_timed])
        elif len(new) == len(old):
            words += (
                word._replace(word=text, confidence=word.confidence if is_equal or is_own else None)
                for text, word in zip(new, old, strict=True)
            )
        elif old:
            _, start, end, confidence, speaker = merged(old)
            shares = spread(new, start, end, speaker)
            words += (word._replace(confidence=confidence if is_own else None) for word in shares)
        else:
            at = of_timed.start
            end = timed[at].start if at < len(timed) else span[1]
            start = timed[at - 1].end if at else min(span[0], end)
            words += spread(new, start, end, timed[max(at - 1, 0)].speaker)
    return words


def _by_characters(
    texts: list[str], ours: list[str], timed: list[Word], theirs: list[str]
) -> Iterator[Word]:
    """`ours` and `theirs` are the characters of `texts` and `timed`: the same, but cut apart."""
    places = [0, *itertools.accumulate(map(len, theirs))]

    def time(at: int, place: int) -> float:
        share = (place - places[at]) / len(theirs[at])
        return timed[at].start * (1 - share) + timed[at].end * share

    spans = itertools.pairwise([0, *itertools.accumulate(map(len, ours))])
    for text, (first, last) in zip(texts, spans, strict=False):
        low, high = bisect_right(places, first) - 1, bisect_left(places, last)
        word = merged(timed[low:high])
        yield word._replace(word=text, start=time(low, first), end=time(high - 1, last))


def _grouped(units: list[Word], edges: set[float]) -> list[Word]:
    """A token's characters, joined again up to each time at which a timed word starts or ends."""
    groups: list[list[Word]] = [[]]
    has_letters = False
    for unit in units:
        if has_letters and unit.start in edges and not is_closing(unit.word):
            groups.append([])
            has_letters = False
        groups[-1].append(unit)
        has_letters |= bool(_letters(unit.word))
    return list(map(merged, groups))


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word_key(word)))
