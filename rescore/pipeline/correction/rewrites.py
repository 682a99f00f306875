"""Rules without a weight. They change the words of a rescored lattice, and none of its scores.

So they come after the models have chosen, and work at any LM scale.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, Lattice, causes_of
from rescore.lattice.paths import NO_LABEL, best_paths
from rescore.lattice.prune import put_in_order
from rescore.pipeline.correction.arcs import CORRECTED_PATHS, shared_times
from rescore.pipeline.correction.rules import (
    Correction,
    Rule,
    Transcript,
    Words,
    without_possessive,
    words_of,
)
from rescore.pipeline.jobs import Scored
from rescore.text.frequency import language_of
from rescore.utils.arrays import Ints


class Rewriter:
    """Applies rules wherever they match. Of overlapping matches, the earliest and longest wins.

    Of rules for the same words, one with a context wins, and then one that was not learned.
    """

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules: dict[Words, list[Rule]] = defaultdict(list)
        for rule in sorted(rules, key=lambda x: (not (x.before or x.after), x.seen > 0)):
            self._rules[rule.heard].append(rule)
        self._longest = max(map(len, self._rules), default=0)
        self._first_words = {words[0] for words in self._rules}

    def corrections(self, tokens: Sequence[str]) -> Iterator[Correction]:
        """The changes to one hypothesis, in the order spoken. No two overlap."""
        if not self._may_match(tokens):
            return
        transcript, done, language = Transcript(tokens), 0, ""
        opens = [self._may_open(word) for word in transcript.words]
        spans = (span for span in transcript.spans(self._longest) if opens[span[0]])
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            for rule, ending in self._matching(transcript, start, end):
                if rule.language and rule.language != (
                    language := language or language_of(transcript.words)
                ):
                    continue
                change = transcript.rewritten(start, end, rule._replace(weight=0.0), ending)
                if change and change.start >= done:
                    done = change.end
                    yield from [change] if change.written != change.heard else ()
                    break

    def text(self, tokens: Sequence[str]) -> list[str]:
        """The tokens with all their changes made."""
        written = list(tokens)
        for each in reversed(list(self.corrections(tokens))):
            written[each.start : each.end] = each.written
        return written

    def lattices(self, rescored: Lattice, scored: Scored) -> tuple[Lattice, Scored]:
        """Both with the changes made along the best paths. Their arcs still correspond."""
        if not self._may_match(rescored.words):
            return rescored, scored
        if rescored.is_tree:  # a word that hypotheses share may change in only some of them
            paths = sorted(best_paths(rescored), key=lambda path: path[-1])
            apart = rescored.along(paths)
            layout = _Layout(np.concatenate(paths), apart.source, apart.target)
        else:
            apart = rescored
            layout = _Layout(np.arange(len(rescored)), rescored.source, rescored.target)
        if not (changes := self._changes(apart)):
            return rescored, scored
        layout = _with_changes(layout, apart, changes)
        lattice = layout.of(rescored)
        # The penalty for each word must not move the best path.
        lost = np.where(layout.is_extra, 0, rescored.word[layout.arcs] > FINAL)
        refund = rescored.weights.word_penalty * (lost - (lattice.word > FINAL))
        lattice = replace(lattice, first_pass=lattice.first_pass + refund, causes=None)
        return lattice, layout.of_scored(scored)

    def _may_match(self, tokens: Iterable[str]) -> bool:
        return any(self._may_open(word) for token in tokens for word in words_of(token))

    def _may_open(self, word: str) -> bool:
        return word in self._first_words or without_possessive(word) in self._first_words

    def _matching(
        self, transcript: Transcript, start: int, end: int
    ) -> Iterator[tuple[Rule, bool]]:
        """Each rule for a span, and whether the span has a possessive ending that it lacks."""
        words = transcript.words[start:end]
        for heard in dict.fromkeys([words, (*words[:-1], without_possessive(words[-1]))]):
            for rule in self._rules.get(heard, ()):
                before, after = transcript.around(start, end)
                if rule.before in ("", before) and rule.after in ("", after):
                    yield rule, heard != words

    def _changes(self, lattice: Lattice) -> list["_Change"]:
        """Each cuts an arc that no better path has, so the best path always survives."""
        changes, needed = [], set[int]()
        for path in best_paths(lattice, None if lattice.is_tree else CORRECTED_PATHS):
            places = np.flatnonzero(lattice.word[path] > FINAL)
            for each in self.corrections(lattice.spell(path)):
                arcs = path[places[each.start] : places[each.end - 1] + 1]
                if free := [arc for arc in arcs.tolist() if arc not in needed]:
                    changes.append(_Change(arcs, free[-1], each))
            needed.update(path.tolist())
        return changes


class _Change(NamedTuple):
    """A chain of arcs, which a copy with other words replaces."""

    arcs: Ints
    cut: int  # one of them, which is removed
    correction: Correction


class _NewWords(NamedTuple):
    old: Ints  # arcs, before any change
    new: Ints  # as many or more
    correction: Correction


class _Layout(NamedTuple):
    """A lattice's new shape: the old arc that each arc copies, and its nodes."""

    arcs: Ints
    source: Ints
    target: Ints
    new_words: Sequence[_NewWords] = ()

    @property
    def is_extra(self) -> Ints:
        """`[arcs]`: 1 where a change has more words than it had arcs. Those have no scores."""
        is_extra = np.zeros(len(self.arcs), np.int64)
        for old, new, _ in self.new_words:
            is_extra[new[len(old) :]] = 1
        return is_extra

    def of(self, lattice: Lattice) -> Lattice:
        """A lattice with the old arcs, in this shape and with the new words."""
        shaped = lattice.select(self.arcs, self.source, self.target)
        causes, extra = causes_of(shaped), np.flatnonzero(self.is_extra)
        numbers = {word: at for at, word in reversed(list(enumerate(lattice.words)))}
        words = list(lattice.words)
        for scores in shaped.score_arrays():
            scores[extra] = 0
        if shaped.alignment:
            shaped.alignment.length[extra] = 0
        for old, new, correction in self.new_words:
            for word in (x for x in correction.written if x not in numbers):
                numbers[word] = len(words)
                words.append(word)
            spoken = new[: len(correction.written)]
            shaped.word[new], causes[new[0]] = NO_WORD, correction
            shaped.word[spoken] = [numbers[word] for word in correction.written]
            if shaped.confidence is not None:
                shaped.confidence[new] = np.nan  # the recogniser's was in other words
            if shaped.times is not None and len(spoken):
                times = shared_times(lattice, old, correction.written)
                shaped.times[new], shaped.times[spoken] = times[-1][1], times
        return replace(shaped, words=words, causes=causes)

    def of_scored(self, scored: Scored) -> Scored:
        """The same for the models' scores, which stay those of the old words."""
        arcs = self.arcs
        return Scored(
            self.of(scored.lattice),
            np.where(self.is_extra, NO_LABEL, scored.labels[arcs]),
            scored.logp[arcs],
            scored.known[arcs],
            {column: trace.take(arcs) for column, trace in scored.traces.items()},
            None if scored.recalled is None else scored.recalled[arcs],
            scored.static and self.of_scored(scored.static),
        )


def _with_changes(layout: _Layout, lattice: Lattice, changes: Sequence[_Change]) -> _Layout:
    """`lattice` has the shape of `layout`, and the changes name its arcs."""
    arcs, source, target = [np.arange(len(lattice))], [lattice.source], [lattice.target]
    nodes = itertools.count(lattice.nodes)
    for old, _, correction in changes:
        size = max(len(old), len(correction.written))
        inner = list(itertools.islice(nodes, size - 1))
        arcs.append(np.pad(old, (0, size - len(old)), "edge"))
        source.append(np.array([lattice.source[old[0]], *inner]))
        target.append(np.array([*inner, lattice.target[old[-1]]]))
    copied = np.concatenate(arcs)
    graph = lattice.select(copied, np.concatenate(source), np.concatenate(target))
    graph.first_pass[[each.cut for each in changes]] = -np.inf
    ordered = put_in_order(replace(graph, causes=np.arange(len(copied)).astype(object)), 0)
    assert ordered is not None
    kept, place = causes_of(ordered).astype(np.int64), np.full(len(copied), -1)
    place[kept] = np.arange(len(kept))
    chains = np.split(place, np.cumsum([len(each) for each in arcs]))[1:]
    new_words = [
        _NewWords(layout.arcs[change.arcs], chain, change.correction)
        for change, chain in zip(changes, chains, strict=False)
        if chain[0] >= 0
    ]
    return _Layout(layout.arcs[copied[kept]], ordered.source, ordered.target, new_words)
