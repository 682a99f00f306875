"""From hypotheses and references to rules of correction: their counts, and their features.

A rule changes a source phrase, of a hypothesis, into a target phrase, of the reference. Its weight
comes from its features, so a few weights serve any number of rules, and can be fitted where the
rules are held out.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from rescore.pipeline.correction.files import LARGEST_WEIGHT
from rescore.pipeline.correction.matching import LONGEST_MATCH, PATTERNS, Patterns, likeness
from rescore.pipeline.correction.rules import Rule, Table, Transcript, Words, plain, words_of
from rescore.text.alignment import align, runs
from rescore.text.comparison import Comparison
from rescore.text.normalize import SENTENCE_END, SENTENCE_START, lower_case
from rescore.utils.arrays import Floats

LONGEST_RULE = 4  # words, on either side
_LONGEST_SPLIT = 30  # words; a longer run of errors is a passage that one side lacks

_Confusion = tuple[int, int, Words]  # a span of the source, and the target's words for it

_LEAST_PRECISION, _LEAST_IN_CONTEXT = 0.05, 0.3
_PRIOR_CASES = 2.0  # with the rule's own precision, that are added to those in a context
_LEAST_G = 3.84  # for a context to be worth a rule: a G-test, at 5%
_FEWEST_EXAMPLES = 3  # different phrases that a pattern mends; fewer are left to their own rules


def confusions(source: Words, target: Words) -> set[_Confusion]:
    """Each run of errors in `source`, and its parts, as a span and the words for it.

    Missing words are added to a neighbour.
    """
    found = set[_Confusion]()
    for start, end, words in _runs(source, target):
        if start < end:
            found.add((start, end, words))
            continue
        if start:
            found.add((start - 1, start, (source[start - 1], *words)))
        if end < len(source):
            found.add((end, end + 1, (*words, source[end])))
    return {(a, b, words) for a, b, words in found if max(b - a, len(words)) <= LONGEST_RULE}


def _runs(source: Words, target: Words) -> Iterator[_Confusion]:
    for is_equal, ours, theirs in runs(source, target):
        if not is_equal and (parts := list(differences(source, ours, target, theirs))):
            yield from ((x.start, x.stop, target[y]) for x, y in [(ours, theirs), *parts])


def differences(
    source: Words, ours: slice, target: Words, theirs: slice
) -> Iterator[tuple[slice, slice]]:
    """The parts of one run of errors. A passage that one side lacks has none.

    It is cut wherever an alignment of the letters matches two spaces: dc | tomorow, d c | tomorrow.
    """
    if max(ours.stop - ours.start, theirs.stop - theirs.start) > _LONGEST_SPLIT:
        return
    old, new = " ".join(source[ours]), " ".join(target[theirs])
    cuts = [
        (ours.start + old.count(" ", 0, a) + 1, theirs.start + new.count(" ", 0, b) + 1)
        for a, b in align(old, new)
        if a is not None and b is not None and old[a] == new[b] == " "
    ]
    edges = [(ours.start, theirs.start), *cuts, (ours.stop, theirs.stop)]
    for (a, b), (c, d) in itertools.pairwise(edges):
        if source[a:c] != target[b:d]:
            yield slice(a, c), slice(b, d)


class Pair(NamedTuple):
    """One utterance's best hypotheses, and its reference."""

    hypotheses: Sequence[Words]  # the best first
    reference: Words


_Site = tuple[Words, str, str]  # a source phrase, and any word before or after it


@dataclass(frozen=True)
class _Counts:
    seen: Counter[_Site] = field(default_factory=Counter)
    right: Counter[tuple[_Site, Words]] = field(default_factory=Counter)

    def add(self, hypotheses: Iterable[Words], target: Words, phrases: Set[Words]) -> None:
        """What several hypotheses of one utterance share counts once."""
        seen, right = Counter[_Site](), Counter[tuple[_Site, Words]]()
        for source in hypotheses:
            seen |= Counter(x for a, b in _spans(source, phrases) for x in _sites(source, a, b))
            found = confusions(source, target)
            right |= Counter((x, words) for a, b, words in found for x in _sites(source, a, b))
        self.seen.update(seen)
        self.right.update(right)

    def __sub__(self, other: "_Counts") -> "_Counts":
        return _Counts(self.seen - other.seen, self.right - other.right)


@dataclass(frozen=True)
class RuleCounts:
    """How often each source phrase was seen, and how often each target was right for it."""

    of_all: _Counts = field(default_factory=_Counts)
    of_best: _Counts = field(default_factory=_Counts)  # in the best hypothesis alone
    in_references: Counter[Words] = field(default_factory=Counter)

    def __sub__(self, other: "RuleCounts") -> "RuleCounts":
        return RuleCounts(
            self.of_all - other.of_all,
            self.of_best - other.of_best,
            self.in_references - other.in_references,
        )


def confused_phrases(pairs: Iterable[Pair]) -> set[Words]:
    """Both sides of every confusion. No other phrase needs counting."""
    return {
        phrase
        for hypotheses, target in pairs
        for source in hypotheses
        for start, end, words in confusions(source, target)
        for phrase in (source[start:end], words)
    }


def count_rules(pairs: Iterable[Pair], phrases: Set[Words]) -> RuleCounts:
    """Counts the occurrences and the confusions of `phrases` in some utterances."""
    counts = RuleCounts()
    for hypotheses, target in pairs:
        counts.of_all.add(hypotheses, target, phrases)
        counts.of_best.add(hypotheses[:1], target, phrases)
        counts.in_references.update(target[start:end] for start, end in _spans(target, phrases))
    return counts


def _spans(words: Words, phrases: Set[Words]) -> Iterator[tuple[int, int]]:
    for start in range(len(words)):
        ends = range(start + 1, min(start + LONGEST_RULE, len(words)) + 1)
        yield from ((start, end) for end in ends if words[start:end] in phrases)


def _sites(words: Words, start: int, end: int) -> tuple[_Site, _Site, _Site]:
    phrase, before = words[start:end], words[start - 1] if start else SENTENCE_START
    after = words[end] if end < len(words) else SENTENCE_END
    return (phrase, "", ""), (phrase, before, ""), (phrase, "", after)


class _RuleFeatures(NamedTuple):
    """What a rule's weight is a linear function of. Counts are logs."""

    phrase: float = 0.0
    right: float = 0.0
    wrong: float = 0.0
    right_in_best: float = 0.0
    wrong_in_best: float = 0.0
    in_references: float = 0.0  # with `right`, the channel's probability of the source
    once: float = 0.0
    likeness: float = 0.0
    drops: float = 0.0
    adds: float = 0.0
    words_gained: float = 0.0
    source_unknown: float = 0.0  # words, to the language models
    target_unknown: float = 0.0
    needs_context: float = 0.0
    helping_context: float = 0.0  # the change in log-odds
    harming_context: float = 0.0


_FEATURE_NAMES = (*_RuleFeatures._fields, *PATTERNS)
# The prior's mean, and what candidates are first sought with.
_FIRST = _RuleFeatures(
    phrase=-2.0,
    right=1.5,
    wrong=-1.5,
    right_in_best=2.0,
    wrong_in_best=-1.5,
    in_references=-1.0,
    once=-1.5,
    likeness=2.0,
    drops=-1.0,
    adds=-0.5,
    source_unknown=1.5,
    needs_context=-1.5,
    helping_context=0.5,
    harming_context=0.5,
)._asdict() | {"hyphens": 0.0, "spelling": -9.0}
FIRST_WEIGHTS = np.array([_FIRST.get(name, -3.0) for name in _FEATURE_NAMES])


@dataclass(frozen=True)
class RuleSet:
    """The rules from some references, with the features that will give their weights."""

    rules: Sequence[Rule]  # without weights
    features: Floats  # [rules, features]
    words: Sequence[str]

    def table(self, weights: Floats) -> Table:
        """The table of corrections under these weights, `[features]`."""
        summed = (self.features @ weights).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT).round(2).tolist()
        rules = (x._replace(weight=y) for x, y in zip(self.rules, summed, strict=True))
        return Table(list(rules), self.words)

    def summed(self, applied: Iterable[Rule]) -> Floats:
        """`[features]`: the sum over the rules that made a path."""
        rows = [self._rows[rule._replace(weight=0.0)] for rule in applied]
        features: Floats = self.features[rows].sum(0)
        return features

    @cached_property
    def _rows(self) -> dict[Rule, int]:
        return {rule: row for row, rule in enumerate(self.rules)}


class RuleMaker:
    """Turns counts into rules. `spellings` has each word as the references write it."""

    def __init__(
        self, spellings: Mapping[str, str], knows: Callable[[str], bool], comparison: Comparison
    ) -> None:
        self._spellings, self._knows, self._comparison = spellings, cache(knows), comparison
        self._of_change = cache(self._features_of_change)

    def rules(self, counts: RuleCounts, words: Sequence[str]) -> RuleSet:
        """The rules that the counts support. `words` are those of the same references."""
        written = [self._spellings[word] for word in words]
        found = [each for each in self._phrase_rules(counts) if _can_be_stored(each[0])]
        patterns = self._supported(Patterns(written), counts)
        features = np.zeros((len(found) + len(patterns), len(_FEATURE_NAMES)))
        for row, (_, values) in zip(features, found, strict=False):
            row[: len(values)] = values
        for row, name in zip(features[len(found) :], patterns, strict=True):
            row[_FEATURE_NAMES.index(name)] = 1.0
        rules = [*(rule for rule, _ in found), *(Rule(pattern=name) for name in patterns)]
        return RuleSet(rules, features, written)

    def _supported(self, patterns: Patterns, counts: RuleCounts) -> list[str]:
        """The patterns that the references show to be right, for several different phrases."""
        mended = {name: set[Words]() for name in PATTERNS}
        for (source, *context), target in counts.of_all.right:
            if any(context) or len(source) > LONGEST_MATCH or not self._of_change(source, target):
                continue
            for name, phrases in mended.items():
                changes = PATTERNS[name](patterns, source)
                if len(phrases) < _FEWEST_EXAMPLES and target in map(plain, changes):
                    phrases.add(source)
        return [name for name, phrases in mended.items() if len(phrases) >= _FEWEST_EXAMPLES]

    def _phrase_rules(self, counts: RuleCounts) -> Iterator[tuple[Rule, _RuleFeatures]]:
        """The most often right come first, each followed by its contexts."""
        seen, right = counts.of_all.seen, counts.of_all.right
        contexts, good_contexts = defaultdict(list), defaultdict(list)
        for site in (site for site in seen if site[1] or site[2]):
            contexts[site[0]].append(site)
        for site, target in right:
            good_contexts[site[0], target].append(site)
        for source, target in sorted(
            good_contexts, key=lambda x: (-right[(x[0], "", ""), x[1]], x)
        ):
            if not (of_change := self._of_change(source, target)):
                continue
            anywhere = (source, "", "")
            precision = right[anywhere, target] / (seen[anywhere] + 1)
            if precision < _LEAST_PRECISION:
                for site in sorted(good_contexts[source, target]):
                    if _precision(counts, site, target, precision) > _LEAST_IN_CONTEXT:
                        features = _with_counts(of_change, counts, site, target)
                        yield self._rule(counts, site, target), features._replace(needs_context=1)
                continue
            features = _with_counts(of_change, counts, anywhere, target)
            yield self._rule(counts, anywhere, target), features
            for site in sorted(contexts[source]):
                if _g_statistic(right[site, target], seen[site], precision) >= _LEAST_G:
                    shift = _logit(_precision(counts, site, target, precision)) - _logit(precision)
                    side = "helping_context" if shift > 0 else "harming_context"
                    yield self._rule(counts, site, target), _RuleFeatures(**{side: shift})

    def _rule(self, counts: RuleCounts, site: _Site, target: Words) -> Rule:
        (source, before, after), all_of = site, counts.of_all
        written = tuple(map(self._spellings.__getitem__, target))
        right, seen = all_of.right[site, target], all_of.seen[site]
        return Rule(source, written, before, after, right=right, seen=seen)

    def _features_of_change(self, source: Words, target: Words) -> _RuleFeatures | None:
        """None if the change makes no difference to the errors."""
        if self._comparison.words(source) == self._comparison.words(target):
            return None
        return _RuleFeatures(
            phrase=1.0,
            likeness=likeness(source, target),
            drops=set(target) <= set(source),
            adds=set(source) <= set(target),
            words_gained=len(target) - len(source),
            source_unknown=sum(not self._knows(word) for word in source),
            target_unknown=sum(not self._knows(word) for word in target),
        )


def spellings_of(references: Iterable[Sequence[str]]) -> dict[str, str]:
    """Each word's commonest form. Capitals that open a sentence, or fill one, do not count."""
    forms: dict[str, Counter[str]] = defaultdict(Counter)
    for tokens in references:
        for word, form in Transcript(tokens).own_forms():
            forms[word][form or word] += bool(form)
    return {word: counts.most_common(1)[0][0] for word, counts in forms.items()}


def _can_be_stored(rule: Rule) -> bool:
    """The reader of a table normalises words again, which changes a few odd ones."""
    contexts = {rule.before, rule.after} - {"", SENTENCE_START, SENTENCE_END}
    words = (*rule.heard, *contexts, *map(lower_case, rule.meant))
    return all(words_of(word) == (word,) for word in words)


def _with_counts(
    features: _RuleFeatures, counts: RuleCounts, site: _Site, target: Words
) -> _RuleFeatures:
    right, right_in_best = counts.of_all.right[site, target], counts.of_best.right[site, target]
    return features._replace(
        right=math.log(right),
        wrong=math.log1p(counts.of_all.seen[site] - right),
        right_in_best=math.log1p(right_in_best),
        wrong_in_best=math.log1p(counts.of_best.seen[site] - right_in_best),
        in_references=math.log1p(counts.in_references[target]),
        once=right == 1,
    )


def _precision(counts: RuleCounts, site: _Site, target: Words, prior: float) -> float:
    right, seen = counts.of_all.right[site, target], counts.of_all.seen[site]
    return (right + _PRIOR_CASES * prior) / (seen + _PRIOR_CASES)


def _g_statistic(right: int, seen: int, precision: float) -> float:
    cells = (right, precision), (seen - right, 1 - precision)
    return 2 * sum(count * math.log(count / (seen * share)) for count, share in cells if count)


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
