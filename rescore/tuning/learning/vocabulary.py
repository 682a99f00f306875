"""What corrections teach from the first one on: phrases to boost, rewrites, and domain text.

Nothing here is checked on held-out speech. So word frequencies decide what is safe: a rare word
may be favoured, and a misspelling replaced, but a common word is right somewhere else.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import regex

from rescore.pipeline.correction.matching import (
    are_homophones,
    have_the_same_outline,
    letters_of,
    likeness,
)
from rescore.pipeline.correction.protected import (
    changes_an_affix,
    changes_protected,
    looks_like_a_drug,
)
from rescore.pipeline.correction.rewrites import Rewriter
from rescore.pipeline.correction.rules import (
    Rule,
    Table,
    Transcript,
    Words,
    plain,
    without_possessive,
)
from rescore.text.alignment import paired, runs
from rescore.text.characters import split_unspaced
from rescore.text.comparison import English
from rescore.text.frequency import ENGLISH, has_rare_words, is_word, language_of, zipf
from rescore.text.names import is_a_known_name, is_a_title, key_of
from rescore.text.normalize import lower_case
from rescore.tuning.learning.history import Entry, recordings_in
from rescore.tuning.learning.rules import LONGEST_RULE, differences, spellings_of

# On the Zipf scale, where 3 is once in a million words.
_IMPROBABLE, _RARE, _UNCOMMON, _COMMON, _FUNCTION_WORD = 2.5, 3.0, 3.5, 4.5, 5.5
_COLLOCATION = 1.5  # by which two neighbours are taken to be likelier than by chance
_ALIKE, _SOUNDS_THE_SAME = 0.5, 0.7  # by `likeness`
_TIMES_IN_CONTEXT = 3  # that a common word is corrected beside one neighbour
_ENOUGH_FOR_A_LANGUAGE = 20  # words
_SHORT_ACRONYM = 3  # letters
# "ANN LEE:" or "Speaker 2:" before a sentence, or a few words in brackets.
_LABEL = regex.compile(
    r"((?<=^|[.!?…\p{Pe}\p{Pf}\p{Pd}\">♪] )-?\p{Lu}[\w.'’-]*(?: [\p{Lu}\d][\w.'’-]*){0,2}:(?= )"
    r"|(?<!\S)-?(?:\([^()]{1,40}\)|\[[^\[\]]{1,40}\]):?(?!\S))"
)


class Language(NamedTuple):
    """A recording's language, for the frequencies of its words."""

    code: str
    has_table: bool

    @classmethod
    def of(cls, words: Words) -> "Language":
        """The likeliest. It has no table if most of the words are unknown even to that."""
        code, keys = language_of(words), key_of(words)
        known = sum(zipf(word, code) > 0 for word in keys)
        return cls(code, 2 * known > len(keys))

    def zipf(self, words: Sequence[str]) -> float:
        """An estimate of how common a phrase is, here or in English."""
        each = [max(zipf(x, self.code), zipf(x)) for x in key_of(words)] or [9.0]
        return min(*each, sum(each) - (9 - _COLLOCATION) * (len(each) - 1))

    def is_native(self, word: str) -> bool:
        """Whether a word is far commoner here than in English, as a name seldom is."""
        return zipf(word, self.code) > max(zipf(word) + 1, _IMPROBABLE - 1)

    def has_a_misspelling(self, words: Sequence[str]) -> bool:
        """Whether one of the words is in no table, though the tables would have it."""
        keys = (key for key in key_of(words) if key.isalpha() and not looks_like_a_drug(key))
        return has_rare_words(self.code) and not all(is_word(key, self.code) for key in keys)


@dataclass(frozen=True)
class Change:
    """One correction. `source` is the recogniser's, in plain words; `target` is as it was typed."""

    source: Words
    target: Words
    recording: int
    language: Language
    is_from_a_name: bool  # as the recogniser's capitals show
    before: str
    after: str
    name: tuple[Words, Words] | None  # both sides with the rest of a longer name
    opens_sentence: bool  # so its first capital may be only for that

    @cached_property
    def words(self) -> Words:
        """The target in plain words."""
        return plain(self.target)

    @property
    def is_to_a_name(self) -> bool:
        """Whether the target has capitals, and is no noun of a language that gives them to all."""
        code = self.language.code
        is_native = any(zipf(x, code) > max(zipf(x) + 1, _RARE) for x in key_of(self.target))
        return any(x != lower_case(x) for x in self.target) and not is_native


class _Place(NamedTuple):
    recording: int
    tokens: Words  # none, where the start of a sentence decides their case


class Lessons:
    """The phrases, rewrites and text that a history supports."""

    def __init__(self, history: Sequence[Entry]) -> None:
        self._recordings = [
            [(Transcript(x.recognised.split()), Transcript(_without_labels(x))) for x in each]
            for each in recordings_in(history)
        ]
        self._spellings = spellings_of(x.tokens for each in self._recordings for _, x in each)
        self._languages = _languages(
            [tuple(x for _, text in each for x in text.words) for each in self._recordings]
        )
        self.changes = [
            change
            for at, recording in enumerate(self._recordings)
            for recognised, corrected in recording
            for change in self._changes_in(recognised, corrected, at)
        ]

    def table(self) -> Table:
        """The rewrites, which have no weights, and the phrases."""
        rewrites = list(self._rewrites())
        replaced = {x.heard: x.meant for x in rewrites if not (x.before or x.after)}
        # A word that was put in, and later corrected again, gives way to its last spelling.
        rewrites = [x._replace(meant=replaced.get(plain(x.meant), x.meant)) for x in rewrites]
        times = Counter(each.words for each in self._counted)
        found = (words for each in self._counted for words in _phrases(each, times[each.words]))
        phrases = {plain(words): " ".join(words) for words in found}
        kept = (text for key, text in phrases.items() if plain(replaced.get(key, key)) == key)
        return Table(rewrites, phrases=list(kept))

    def text(self, table: Table) -> Iterator[str]:
        """The corrected transcripts as lines of prose, less what the user may have overlooked.

        The table's rewrites are made. A rare word that only the recogniser wrote, and only once,
        is left out, since nothing shows that it is spelled rightly.
        """
        rewriter = Rewriter(rule for rule in table.rules if rule.weight is None)
        typed = {word for each in self.changes for word in key_of(each.target)}
        typed |= {word for rule in table.rules for word in key_of(rule.meant)}
        counts = Counter(x for y in self._recordings for _, z in y for x in key_of(z.tokens))
        for recording, language in zip(self._recordings, self._languages, strict=True):

            def is_doubtful(word: str, language: Language = language) -> bool:
                is_rare = language.has_table and language.zipf([word]) < _IMPROBABLE
                return is_rare and counts[word] == 1 and word not in typed and word.isalpha()

            for _, corrected in recording:
                tokens = rewriter.text(corrected.tokens)
                yield " ".join("\n\n" if any(map(is_doubtful, key_of([x]))) else x for x in tokens)

    def _changes_in(
        self, recognised: Transcript, corrected: Transcript, recording: int
    ) -> Iterator[Change]:
        language = self._languages[recording]
        for ours, theirs in _differences(recognised, corrected):
            tokens = recognised.bare_tokens(ours.start, ours.stop)
            is_from_a_name = bool(tokens) and all(map(recognised.is_a_name, _indices(ours)))
            # The recogniser's capital stays where the corrected text has no case of its own.
            has_capital = any(map(recognised.is_a_name, _indices(ours)))
            target = tuple(
                self._as_written(x, corrected, theirs, has_capital, language)
                for x in corrected.bare_tokens(theirs.start, theirs.stop)
            )
            source = recognised.words[ours]
            if source and target and without_possessive(target[-1]) != target[-1]:
                target = (*target[:-1], without_possessive(target[-1]))
                # Without the ending on both sides, there is a word to boost but no rule.
                source = _without_ending(source) if source != _without_ending(source) else ()
            if not (recognised.is_a_whole(ours) and corrected.is_a_whole(theirs)):
                source = ()
            before, after = recognised.around(ours.start, ours.stop)
            name = _whole_name(recognised, ours, corrected, theirs)
            opens = bool(target) and corrected.opens_with(theirs.start, target[0])
            opens = opens and self._spellings.get(corrected.words[theirs.start]) != target[0]
            context = before, after, name, opens
            yield Change(source, target, recording, language, is_from_a_name, *context)

    def _as_written(
        self, token: str, text: Transcript, span: slice, has_capital: bool, language: Language
    ) -> str:
        """A token as it would stand inside a sentence."""
        lower = lower_case(token)
        if text.has_case and not (token.istitle() and text.opens_with(span.start, token)):
            return token
        if (known := self._spellings.get("".join(plain([token])), lower)) != lower_case(known):
            return known
        is_a_name = language.zipf([lower]) < _RARE or is_a_known_name(lower)
        is_a_name &= not language.is_native(lower)
        return lower.capitalize() if is_a_name and (has_capital or text.has_case) else lower

    @cached_property
    def _counted(self) -> list[Change]:
        """Without capitals for emphasis, and without the changes back to a misspelling.

        Those are of subtitles that were made before it was learned, where it was overlooked.
        """
        made, counted = set[tuple[Words, Words]](), []
        times = Counter(each.target for each in self.changes)
        for each in (x for x in self.changes if times[x.target] > 1 or not _may_be_emphasis(x)):
            is_back = (each.words, each.source) in made and each.source != each.words
            if not (is_back and each.language.has_a_misspelling(each.target)):
                made.add((each.source, each.words))
                counted.append(each)
        return counted

    def _rewrites(self) -> Iterator[Rule]:
        by_source = defaultdict[Words, list[Change]](list)
        for each in self._counted:
            if each.language.has_table and _may_be_a_rule(each):
                by_source[each.source].append(each)
        for source, changes in by_source.items():
            last = changes[-1]
            same = [each for each in changes if each.target == last.target]
            # Each of two words was put for the other, so both are spoken.
            is_undone = last.words != source and any(
                each.words == source for each in by_source.get(last.words, ())
            )
            if not is_undone and 2 * len(same) >= len(changes):
                yield from self._rules_for(same)

    def _rules_for(self, same: Sequence[Change]) -> Iterator[Rule]:
        """For changes that are all alike, the latest last."""
        last, times = same[-1], len(same)
        source, language = last.source, last.language
        is_misspelt = _is_misspelt(last)
        if (is_misspelt or _is_a_respelled_name(last)) and _may_be_overlooked(last, self._typed):
            yield _rule(source, last.target, language, times)
        elif _is_a_respelled_name(last) and language.zipf(source) >= _RARE:
            for name, count in Counter(each.name for each in same).items():
                ours, theirs = name or (source, last.target)
                if not self._is_left(ours, theirs, last, count):
                    yield _rule(ours, theirs, language, count)
        elif is_misspelt or _is_a_respelled_name(last) or _is_safe_after(last, times):
            if not self._is_left(source, last.target, last, times):
                yield _rule(source, last.target, language, times)
        elif likeness(source, last.words) >= _ALIKE and source != last.words:
            for side in ("before", "after"):
                for word, count in Counter(getattr(each, side) for each in same).items():
                    whole = (word, *source) if side == "before" else (*source, word)
                    is_content = word.isalpha() and language.zipf([word]) < _FUNCTION_WORD
                    if is_content and count >= _TIMES_IN_CONTEXT and not self._places[whole]:
                        yield _rule(source, last.target, language, count, **{side: word})

    @cached_property
    def _typed(self) -> set[Words]:
        """What the user put in."""
        return {each.words for each in self._counted}

    def _is_left(self, source: Words, target: Words, last: Change, times: int) -> bool:
        """Whether the user let a source stand: since its `last` correction, or as often before."""
        places = self._places[source]
        if source == plain(target):  # so only other capitals count
            places = [x for x in places if x.tokens and x.tokens != target]
        # The user may have thought better of a spelling of their own.
        is_revised = source in self._typed and likeness(source, last.words) >= _SOUNDS_THE_SAME
        is_recent = any(each.recording >= last.recording for each in places)
        return is_recent or (len(places) >= times and not is_revised)

    @cached_property
    def _places(self) -> defaultdict[Words, list[_Place]]:
        """Where the corrected texts have each source, alone or with a neighbour."""
        wanted = {each.name[0] for each in self.changes if each.name}
        for each in (x for x in self.changes if x.source):
            wanted |= {each.source, (each.before, *each.source), (*each.source, each.after)}
        starts = {words[:size] for words in wanted for size in range(1, len(words) + 1)}
        found = defaultdict[Words, list[_Place]](list)
        for at, recording in enumerate(self._recordings):
            for text, start in ((x, y) for _, x in recording for y in range(len(x.words))):
                for end in range(start + 1, len(text.words) + 1):
                    if (key := _without_ending(words := text.words[start:end])) in wanted:
                        tokens = text.bare_tokens(start, end)
                        is_own = text.has_case and not text.opens_with(start, tokens[0])
                        found[key].append(_Place(at, _without_ending(tokens) if is_own else ()))
                    if words not in starts:
                        break
        return found


def _without_labels(entry: Entry) -> list[str]:
    """The corrected tokens, less the speakers' names and the sounds that a subtitler added."""
    parts = [part.split() for part in _LABEL.split(entry.corrected)]  # every second is a label
    if len(parts) == 1:
        return parts[0]
    words = list(map(plain, parts))
    both = plain(entry.recognised.split()), tuple(itertools.chain(*words))
    recognised = set(paired(*both, only_equal=True)[1].tolist())
    spans = itertools.pairwise(itertools.accumulate(map(len, words), initial=0))
    return [
        token
        for at, (part, span) in enumerate(zip(parts, spans, strict=True))
        if at % 2 == 0 or not recognised.isdisjoint(range(*span))
        for token in part
    ]


def _may_be_emphasis(change: Change) -> bool:
    """Whether a word was only put in capitals. A short one, or a name, is taken for an acronym."""
    text = "".join(change.target)
    is_recased = change.source == change.words and not change.is_from_a_name
    is_long = text.isalpha() and len(text) > _SHORT_ACRONYM
    return is_recased and text.isupper() and is_long and is_word(text, change.language.code)


def _rule(
    source: Words, target: Words, language: Language, times: int, before: str = "", after: str = ""
) -> Rule:
    only = language.code if _is_common_elsewhere(source, language.code) else ""
    return Rule(source, target, before, after, weight=None, right=times, seen=times, language=only)


def _may_be_a_rule(change: Change) -> bool:
    """Whether it is short, can be stored, and keeps every ending, number, unit and negation."""
    source, words = change.source, change.words
    if not (0 < len(source) <= LONGEST_RULE and 0 < len(words) <= LONGEST_RULE):
        return False
    if plain(source) != source or not "".join(source + change.target).isprintable():
        return False
    old, new = letters_of(source), letters_of(words)
    is_possessive = source != _without_ending(source) and old == new
    is_plural = (old + "s" == new or old == new + "s") and not min(old, new).endswith("s")
    if is_possessive or is_plural:
        return False  # both forms are right somewhere
    is_respaced = old == new and not old[:1].isdigit()
    return (is_respaced and change.is_to_a_name) or not changes_protected(source, words, set(words))


def _may_be_overlooked(change: Change, typed: Set[Words]) -> bool:
    """Whether the source is so plainly a misspelling that it is wrong even where it was left."""
    source = change.source
    is_close = likeness(source, change.words) >= _SOUNDS_THE_SAME
    return is_close and change.language.zipf(source) < _RARE and source not in typed


def _languages(recordings: Sequence[Words]) -> list[Language]:
    """Short recordings are judged together."""
    short = [x for each in recordings if len(each) < _ENOUGH_FOR_A_LANGUAGE for x in each]
    usual = Language.of(tuple(short))
    return [usual if len(x) < _ENOUGH_FOR_A_LANGUAGE else Language.of(x) for x in recordings]


def _differences(recognised: Transcript, corrected: Transcript) -> Iterator[tuple[slice, slice]]:
    """The spans that differ in their words, and the words that differ only in their capitals."""
    for is_equal, ours, theirs in runs(recognised.words, corrected.words):
        if not is_equal:
            yield from differences(recognised.words, ours, corrected.words, theirs)
        elif corrected.has_case and not recognised.is_in_capitals:
            for old, new in zip(_indices(ours), _indices(theirs), strict=True):
                if recognised.token_of(old) == corrected.token_of(new):
                    continue
                [one] = recognised.bare_tokens(old, old + 1)
                [other] = corrected.bare_tokens(new, new + 1)
                # A stop that was added or removed changes only a first letter.
                first = int(recognised.opens_with(old, one) or corrected.opens_with(new, other))
                if one[first:] != other[first:] and lower_case(one) == lower_case(other):
                    yield slice(old, old + 1), slice(new, new + 1)


def _indices(span: slice) -> range:
    return range(span.start, span.stop)


def _without_ending(words: Words) -> Words:
    return (*words[:-1], without_possessive(words[-1]))


def _whole_name(
    recognised: Transcript, ours: slice, corrected: Transcript, theirs: slice
) -> tuple[Words, Words] | None:
    """Both spans, widened over the capitalised words beside the corrected one. None if none are."""

    def joins(place: int, span: slice, other: slice) -> bool:
        is_inside = span.start >= 0 and span.stop <= len(corrected.words)
        if not (is_inside and other.start >= 0 and other.stop <= len(recognised.words)):
            return False
        is_name = corrected.is_a_name(place) and not is_a_title(corrected.words[place])
        return is_name and corrected.runs_on(span) and span.stop - span.start <= LONGEST_RULE

    if not (
        _indices(ours) and _indices(theirs) and all(map(corrected.is_a_name, _indices(theirs)))
    ):
        return None
    size = theirs.stop - theirs.start
    for left, right in ((1, 0), (0, 1)):
        while joins(
            theirs.start - 1 if left else theirs.stop,
            span := slice(theirs.start - left, theirs.stop + right),
            other := slice(ours.start - left, ours.stop + right),
        ):
            theirs, ours = span, other
    if theirs.stop - theirs.start == size:
        return None
    target = corrected.bare_tokens(theirs.start, theirs.stop)
    return _without_ending(recognised.words[ours]), _without_ending(target)


def _phrases(change: Change, times: int) -> Iterator[Words]:
    """The rare words and the names that were put in, and the whole of a longer name.

    A rare word that was put in only once, for a common one, would displace that elsewhere.
    """
    language = change.language
    is_a_rival = (
        times == 1 and len(change.source) == 1 and language.zipf(change.source) >= _UNCOMMON
    )
    for token in change.target:
        is_a_word = sum(map(str.isalpha, token)) > 2 and len(split_unspaced(token)) == 1
        is_a_name = token != lower_case(token) and is_a_known_name(token)
        is_rare = language.has_table and language.zipf([token]) < _UNCOMMON
        is_rare &= not (is_a_rival and token == lower_case(token) and is_word(token, language.code))
        if is_a_word and token.isprintable() and (is_rare or (is_a_name and not change.name)):
            # A listed capital is given to the word everywhere.
            is_in_doubt = change.opens_sentence and token.istitle() and token == change.target[0]
            is_in_doubt &= not is_a_name and language.zipf([token]) >= _IMPROBABLE
            yield (lower_case(token) if is_in_doubt else token,)
    name = change.name[1] if change.name else change.target
    if 1 < len(name) <= LONGEST_RULE and all(x[:1].isupper() and x.isprintable() for x in name):
        yield from [name] if min(language.zipf([x]) for x in name) < _COMMON else ()


def _is_misspelt(change: Change) -> bool:
    """Whether the source is no word, and sounds like the target."""
    source, language = change.source, change.language
    if not language.has_a_misspelling(source) or likeness(source, change.words) < _ALIKE:
        return False
    old, new = letters_of(source), letters_of(change.words)
    # A rare term and its opposite may both be missing from the tables.
    is_a_term = not change.is_to_a_name and language.zipf(change.words) < _RARE
    return not (is_a_term and _changes_a_term(old, new))


def _changes_a_term(old: str, new: str) -> bool:
    """Whether two rare words may be two terms, as drugs of one class are."""
    if are_homophones(old, new):
        return False
    is_another_drug = looks_like_a_drug(new) and not have_the_same_outline(old, new)
    return is_another_drug or changes_an_affix(old, new, ENGLISH)


def _is_a_respelled_name(change: Change) -> bool:
    """Whether both sides are names that sound the same: not so with "Joan" and "John"."""
    old, new = letters_of(change.source), letters_of(change.words)
    if not (change.is_from_a_name and change.is_to_a_name):
        return False
    ours, theirs = change.language.zipf(change.source), change.language.zipf(change.words)
    least = _ALIKE if ours < _RARE else _SOUNDS_THE_SAME
    is_unusual = min(ours, theirs) < _UNCOMMON or are_homophones(old, new) or bool(change.name)
    return is_unusual and likeness(change.source, change.words) >= least


def _is_safe_after(change: Change, times: int) -> bool:
    """Whether real words may be rewritten, which were corrected so often and never left."""
    source, words, language = change.source, change.words, change.language
    ours, is_rare = language.zipf(source), language.zipf(words) < _UNCOMMON
    if source == words:  # only their capitals differ
        token = change.target[0]
        is_a_brand = token[1:] != lower_case(token[1:]) and not token.isupper()
        limit = _COMMON if token.isupper() or times > 1 else _RARE
        return is_a_brand or (ours < limit and len(token) > 1)
    if (times > 1 or ours < _UNCOMMON) and _is_house_style(source, words):
        return True
    if change.is_from_a_name and change.is_to_a_name and is_rare and len(source) == len(words):
        # Many names are not spelled as they sound, as "Siobhan" and "Nguyen" are not.
        return ours < (_RARE if times == 1 else _COMMON)
    if not (is_rare or change.is_to_a_name) or likeness(source, words) < _ALIKE:
        return False
    if len(key_of(source)) > 1 or (change.is_to_a_name and ours < _IMPROBABLE):
        # The estimate misses set phrases, so one case will do only for a name or a rare term.
        is_a_term = change.is_to_a_name or min(language.zipf([x]) for x in words) < _IMPROBABLE
        return ours < _COMMON if times > 1 else is_a_term and ours < _IMPROBABLE
    old, new = letters_of(source), letters_of(words)
    is_another = likeness(source, words) < _SOUNDS_THE_SAME or _changes_a_term(old, new)
    return times > 1 and ours < _COMMON and is_rare and not (is_another or looks_like_a_drug(old))


def _is_house_style(source: Words, words: Words) -> bool:
    """Whether they are one word, as "colour" and "color" are, or "Mr" and "mister"."""
    are_words = len(source) == len(words) == 1 and (source[0] + words[0]).isalpha()
    return are_words and English().words(source) == English().words(words)


def _is_common_elsewhere(words: Words, code: str) -> bool:
    other = language_of(words * 10)  # as often as it takes to outweigh English's head start
    return other != code and min(zipf(word, other) for word in words) >= _UNCOMMON
