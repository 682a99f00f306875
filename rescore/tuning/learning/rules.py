"""From hypotheses and references to rules: their counts, and the features that weigh them.

So a few weights serve any number of rules, and can be fitted where the rules are held out.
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

Confusion = tuple[int, int, Words]  # the heard words from a start to an end, and what was meant

_LEAST_PRECISION, _LEAST_IN_CONTEXT = 0.05, 0.3
_PRIOR_CASES = 2.0  # with the rule's own precision, that are added to those in a context
_LEAST_G = 3.84  # for a context to be worth a rule: a G-test, at 5%
_FEWEST_EXAMPLES = 3  # different phrases that a pattern mends; fewer are left to their own rules


def confusions(heard: Words, meant: Words) -> set[Confusion]:
    """Each run of errors, and its parts. Missing words are added to a neighbour."""
    found = set[Confusion]()
    for start, end, words in _runs(heard, meant):
        if start < end:
            found.add((start, end, words))
            continue
        if start:
            found.add((start - 1, start, (heard[start - 1], *words)))
        if end < len(heard):
            found.add((end, end + 1, (*words, heard[end])))
    return {(a, b, words) for a, b, words in found if max(b - a, len(words)) <= LONGEST_RULE}


def _runs(heard: Words, meant: Words) -> Iterator[Confusion]:
    for is_equal, ours, theirs in runs(heard, meant):
        start, end, words = ours.start, ours.stop, meant[theirs]
        if not is_equal and max(end - start, len(words)) <= _LONGEST_SPLIT:
            yield start, end, words
            yield from ((start + a, start + b, x) for a, b, x in _parts(heard[start:end], words))


def _parts(heard: Words, meant: Words) -> Iterator[Confusion]:
    """Cut wherever an alignment of the letters matches two spaces: dc | tomorow, d c | tomorrow."""
    old, new = " ".join(heard), " ".join(meant)
    cuts = [
        (old.count(" ", 0, a) + 1, new.count(" ", 0, b) + 1)
        for a, b in align(old, new)
        if a is not None and b is not None and old[a] == new[b] == " "
    ]
    for (a, b), (c, d) in itertools.pairwise([(0, 0), *cuts, (len(heard), len(meant))]):
        if heard[a:c] != meant[b:d]:
            yield a, c, meant[b:d]


class Pair(NamedTuple):
    heard: Sequence[Words]  # an utterance's best hypotheses, the best first
    meant: Words


Site = tuple[Words, str, str]  # a heard phrase, and any word before or after it


@dataclass(frozen=True)
class Counts:
    seen: Counter[Site] = field(default_factory=Counter)
    right: Counter[tuple[Site, Words]] = field(default_factory=Counter)

    def add(self, hypotheses: Iterable[Words], meant: Words, phrases: Set[Words]) -> None:
        """What several hypotheses of one utterance share counts once."""
        seen, right = Counter[Site](), Counter[tuple[Site, Words]]()
        for heard in hypotheses:
            seen |= Counter(x for a, b in _spans(heard, phrases) for x in _sites(heard, a, b))
            found = confusions(heard, meant)
            right |= Counter((x, words) for a, b, words in found for x in _sites(heard, a, b))
        self.seen.update(seen)
        self.right.update(right)

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(self.seen - other.seen, self.right - other.right)


@dataclass(frozen=True)
class RuleCounts:
    of_all: Counts = field(default_factory=Counts)
    of_best: Counts = field(default_factory=Counts)  # in the best hypothesis alone
    said: Counter[Words] = field(default_factory=Counter)  # by the references

    def __sub__(self, other: "RuleCounts") -> "RuleCounts":
        return RuleCounts(
            self.of_all - other.of_all, self.of_best - other.of_best, self.said - other.said
        )


def confused_phrases(pairs: Iterable[Pair]) -> set[Words]:
    """Both sides of every confusion. No other phrase needs counting."""
    return {
        phrase
        for hypotheses, meant in pairs
        for heard in hypotheses
        for start, end, words in confusions(heard, meant)
        for phrase in (heard[start:end], words)
    }


def count_rules(pairs: Iterable[Pair], phrases: Set[Words]) -> RuleCounts:
    counts = RuleCounts()
    for hypotheses, meant in pairs:
        counts.of_all.add(hypotheses, meant, phrases)
        counts.of_best.add(hypotheses[:1], meant, phrases)
        counts.said.update(meant[start:end] for start, end in _spans(meant, phrases))
    return counts


def _spans(words: Words, phrases: Set[Words]) -> Iterator[tuple[int, int]]:
    for start in range(len(words)):
        ends = range(start + 1, min(start + LONGEST_RULE, len(words)) + 1)
        yield from ((start, end) for end in ends if words[start:end] in phrases)


def _sites(words: Words, start: int, end: int) -> tuple[Site, Site, Site]:
    phrase, before = words[start:end], words[start - 1] if start else SENTENCE_START
    after = words[end] if end < len(words) else SENTENCE_END
    return (phrase, "", ""), (phrase, before, ""), (phrase, "", after)


class RuleFeatures(NamedTuple):
    """Counts are logs."""

    phrase: float = 0.0
    right: float = 0.0
    wrong: float = 0.0
    right_in_best: float = 0.0
    wrong_in_best: float = 0.0
    said: float = 0.0  # with `right`, the channel's probability of the heard words
    once: float = 0.0
    likeness: float = 0.0
    drops: float = 0.0
    adds: float = 0.0
    words_gained: float = 0.0
    heard_unknown: float = 0.0  # words, to the language models
    meant_unknown: float = 0.0
    needs_context: float = 0.0
    helping_context: float = 0.0  # the change in log-odds
    harming_context: float = 0.0


RULE_FEATURES = (*RuleFeatures._fields, *PATTERNS)
# The prior's mean, and what candidates are first sought with.
_FIRST = RuleFeatures(
    phrase=-2.0,
    right=1.5,
    wrong=-1.5,
    right_in_best=2.0,
    wrong_in_best=-1.5,
    said=-1.0,
    once=-1.5,
    likeness=2.0,
    drops=-1.0,
    adds=-0.5,
    heard_unknown=1.5,
    needs_context=-1.5,
    helping_context=0.5,
    harming_context=0.5,
)._asdict() | {"hyphens": 0.0, "spelling": -9.0}
FIRST_WEIGHTS = np.array([_FIRST.get(name, -3.0) for name in RULE_FEATURES])


@dataclass(frozen=True)
class Rules:
    """The rules that some references teach, with the features that will give their weights."""

    rules: Sequence[Rule]  # without weights
    features: Floats  # [rules, RULE_FEATURES]
    words: Sequence[str]

    def table(self, weights: Floats) -> Table:
        summed = (self.features @ weights).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT).round(2).tolist()
        rules = (x._replace(weight=y) for x, y in zip(self.rules, summed, strict=True))
        return Table(list(rules), self.words)

    def summed(self, applied: Iterable[Rule]) -> Floats:
        """The features of a path that some of the rules made."""
        rows = [self._rows[rule._replace(weight=0.0)] for rule in applied]
        features: Floats = self.features[rows].sum(0)
        return features

    @cached_property
    def _rows(self) -> dict[Rule, int]:
        return {rule: row for row, rule in enumerate(self.rules)}


class RuleMaker:
    """`spellings` has each word as the references write it."""

    def __init__(
        self, spellings: Mapping[str, str], knows: Callable[[str], bool], comparison: Comparison
    ) -> None:
        self._spellings, self._knows, self._comparison = spellings, cache(knows), comparison
        self._of_change = cache(self._features_of_change)

    def rules(self, counts: RuleCounts, words: Sequence[str]) -> Rules:
        """The rules that the counts support. `words` are those of the same references."""
        written = [self._spellings[word] for word in words]
        found = [each for each in self._phrase_rules(counts) if _can_be_stored(each[0])]
        patterns = self._supported(Patterns(written), counts)
        features = np.zeros((len(found) + len(patterns), len(RULE_FEATURES)))
        for row, (_, values) in zip(features, found, strict=False):
            row[: len(values)] = values
        for row, name in zip(features[len(found) :], patterns, strict=True):
            row[RULE_FEATURES.index(name)] = 1.0
        rules = [*(rule for rule, _ in found), *(Rule(pattern=name) for name in patterns)]
        return Rules(rules, features, written)

    def _supported(self, patterns: Patterns, counts: RuleCounts) -> list[str]:
        """The patterns that the references show to be right, for several different phrases."""
        mended = {name: set[Words]() for name in PATTERNS}
        for (heard, *context), meant in counts.of_all.right:
            if any(context) or len(heard) > LONGEST_MATCH or not self._of_change(heard, meant):
                continue
            for name, phrases in mended.items():
                changes = PATTERNS[name](patterns, heard)
                if len(phrases) < _FEWEST_EXAMPLES and meant in map(plain, changes):
                    phrases.add(heard)
        return [name for name, phrases in mended.items() if len(phrases) >= _FEWEST_EXAMPLES]

    def _phrase_rules(self, counts: RuleCounts) -> Iterator[tuple[Rule, RuleFeatures]]:
        """The most often right come first, each followed by its contexts."""
        seen, right = counts.of_all.seen, counts.of_all.right
        contexts, good_contexts = defaultdict(list), defaultdict(list)
        for site in (site for site in seen if site[1] or site[2]):
            contexts[site[0]].append(site)
        for site, meant in right:
            good_contexts[site[0], meant].append(site)
        for heard, meant in sorted(good_contexts, key=lambda x: (-right[(x[0], "", ""), x[1]], x)):
            if not (of_change := self._of_change(heard, meant)):
                continue
            anywhere = (heard, "", "")
            precision = right[anywhere, meant] / (seen[anywhere] + 1)
            if precision < _LEAST_PRECISION:
                for site in sorted(good_contexts[heard, meant]):
                    if _precision(counts, site, meant, precision) > _LEAST_IN_CONTEXT:
                        features = _with_counts(of_change, counts, site, meant)
                        yield self._rule(counts, site, meant), features._replace(needs_context=1)
                continue
            features = _with_counts(of_change, counts, anywhere, meant)
            yield self._rule(counts, anywhere, meant), features
            for site in sorted(contexts[heard]):
                if _g_statistic(right[site, meant], seen[site], precision) >= _LEAST_G:
                    shift = _logit(_precision(counts, site, meant, precision)) - _logit(precision)
                    side = "helping_context" if shift > 0 else "harming_context"
                    yield self._rule(counts, site, meant), RuleFeatures(**{side: shift})

    def _rule(self, counts: RuleCounts, site: Site, meant: Words) -> Rule:
        (heard, before, after), all_of = site, counts.of_all
        written = tuple(map(self._spellings.__getitem__, meant))
        right, seen = all_of.right[site, meant], all_of.seen[site]
        return Rule(heard, written, before, after, right=right, seen=seen)

    def _features_of_change(self, heard: Words, meant: Words) -> RuleFeatures | None:
        """None if the change makes no difference to the errors."""
        if self._comparison.words(heard) == self._comparison.words(meant):
            return None
        return RuleFeatures(
            phrase=1.0,
            likeness=likeness(heard, meant),
            drops=set(meant) <= set(heard),
            adds=set(heard) <= set(meant),
            words_gained=len(meant) - len(heard),
            heard_unknown=sum(not self._knows(word) for word in heard),
            meant_unknown=sum(not self._knows(word) for word in meant),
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
    features: RuleFeatures, counts: RuleCounts, site: Site, meant: Words
) -> RuleFeatures:
    right, right_in_best = counts.of_all.right[site, meant], counts.of_best.right[site, meant]
    return features._replace(
        right=math.log(right),
        wrong=math.log1p(counts.of_all.seen[site] - right),
        right_in_best=math.log1p(right_in_best),
        wrong_in_best=math.log1p(counts.of_best.seen[site] - right_in_best),
        said=math.log1p(counts.said[meant]),
        once=right == 1,
    )


def _precision(counts: RuleCounts, site: Site, meant: Words, prior: float) -> float:
    right, seen = counts.of_all.right[site, meant], counts.of_all.seen[site]
    return (right + _PRIOR_CASES * prior) / (seen + _PRIOR_CASES)


def _g_statistic(right: int, seen: int, precision: float) -> float:
    cells = (right, precision), (seen - right, 1 - precision)
    return 2 * sum(count * math.log(count / (seen * share)) for count, share in cells if count)


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
