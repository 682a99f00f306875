"""The stage that adds arcs: learned corrections, near misses of listed phrases, list features."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import FINAL, Column, Lattice, causes_of
from rescore.lattice.nbest import list_features
from rescore.lattice.paths import best_paths
from rescore.lattice.timing import timed_words
from rescore.lattice.utterance import Utterance
from rescore.lm.discriminative import NgramBonuses
from rescore.lm.interface import WordTable
from rescore.lm.mixture import Mixture
from rescore.pipeline.boosting import Booster
from rescore.pipeline.correction.arcs import CORRECTED_PATHS, Step, with_alternatives
from rescore.pipeline.correction.files import Discriminative, read_discriminative, read_table
from rescore.pipeline.correction.matching import Matcher
from rescore.pipeline.correction.near_misses import NearMisses
from rescore.pipeline.correction.rewrites import Rewriter
from rescore.pipeline.correction.rules import Correction, Table, Transcript, Words
from rescore.pipeline.jobs import Job, Labelled, Scored
from rescore.pipeline.ngram_stage import ngram_pass
from rescore.utils.arrays import Floats, Ints

_MOST_BRANCHES = 8  # from one hypothesis of a list that stays a list

Found = Iterable[tuple[Ints, list[Correction]]]  # paths, and what could change along each


class LearnedTables(NamedTuple):
    """What a config's `corrections` and `discriminative` files hold."""

    corrections: Table | None
    discriminative: Discriminative | None

    @property
    def phrases(self) -> Sequence[str]:
        """Those that the table of corrections boosts."""
        return self.corrections.phrases if self.corrections else ()

    @classmethod
    def read(cls, config: Config) -> "LearnedTables":
        """Reads and checks the files that the config names."""
        return cls(
            read_table(config.corrections) if config.corrections else None,
            read_discriminative(config.discriminative) if config.discriminative else None,
        )


class Corrector:
    """Adds the arcs and scores of a config's learned files, and the near misses of its list."""

    def __init__(self, config: Config, booster: Booster | None, tables: LearnedTables) -> None:
        self._booster = booster if config.near_misses else None
        table = tables.corrections or Table([])
        weighted = [rule for rule in table.rules if rule.weight is not None]
        self._matcher = Matcher(replace(table, rules=weighted)) if weighted else None
        rewrites = [rule for rule in table.rules if rule.weight is None]
        self.rewriter = Rewriter(rewrites) if rewrites else None
        self._model = model = tables.discriminative
        self.ngrams = NgramBonuses(model.ngrams) if model and model.ngrams else None

    @cached_property
    def _near_misses(self) -> NearMisses | None:
        if not (booster := self._booster):
            return None
        return NearMisses(booster.names, booster.earned, booster.switched_off)

    @property
    def adds_arcs(self) -> bool:
        """Whether words can enter that the recogniser did not offer."""
        return bool(self._matcher or self._booster or self.rewriter)

    def adds_arcs_to(self, utterance: Utterance) -> bool:
        """An utterance that was decoded with the list gets no near misses."""
        return bool(self._matcher or (self._booster and not utterance.to_decode))

    def corrected(
        self, utterance: Utterance, lattice: Lattice, paths: Sequence[Ints] | None = None
    ) -> Lattice:
        """Corrections are sought along `paths`, or else along the lattice's own best."""
        if self._model and lattice.is_tree:
            lattice = _with_list_features(lattice, np.array(self._model.of_list))
        if not self.adds_arcs_to(utterance):
            return lattice
        paths = paths or best_paths(lattice, CORRECTED_PATHS)
        texts = [tuple(lattice.spell(path)) for path in paths]
        found = {text: list[Correction]() for text in texts}
        if self._matcher:
            for text, corrections in found.items():
                corrections += self._matcher.corrections(Transcript(text))
        # A search with the list has already weighed each phrase against the sound.
        if not utterance.to_decode and self._near_misses:
            confidences = _confidences(replace(utterance, lattice=lattice), paths[0])
            misses = self._near_misses.find(list(found), confidences)
            for corrections, some in zip(found.values(), misses, strict=True):
                corrections += (each.correction for each in some)
        along = [(path, found[text]) for path, text in zip(paths, texts, strict=True)]
        if not any(found.values()):
            return lattice
        if lattice.is_tree and not (lattice.is_one_path or self._matcher):
            return _with_branches(lattice, along)
        return with_alternatives(replace(lattice, profile=None), _bypasses(lattice, along))


def _confidences(utterance: Utterance, path: Ints) -> Sequence[float | None]:
    """The recogniser's own, for each token of the path. Empty if it gave none."""
    lattice = utterance.lattice
    if lattice.confidence is not None:
        return list(lattice.confidence[path[lattice.word[path] > FINAL]])
    return [word.confidence for word in timed_words(utterance, path)] if utterance.timed else []


def numbered(lattice: Lattice) -> Lattice:
    """Each arc's cause is its own place, which its copies then keep."""
    return replace(lattice, causes=np.arange(len(lattice)).astype(object))


def likely_paths(
    batch: list[Job[Labelled]], mixture: Mixture, config: Config, table: WordTable
) -> dict[int, list[Ints]]:
    """By each job's index, the n-gram models' best paths through its `numbered` lattice."""
    paths, ngrams = dict[int, list[Ints]](), mixture.ngram_part()
    if not (ngrams and batch):
        return paths
    for done in ngram_pass(batch, ngrams, config, table, [], keeps_all_paths=False):
        assert isinstance(done.work, Scored)
        places = causes_of(done.work.lattice)
        paths[done.index] = [
            np.array([arc for arc in places[path] if arc is not None])
            for path in best_paths(done.work.rescored(ngrams, config), CORRECTED_PATHS)
        ]
    return paths


def _with_list_features(nbest: Lattice, weights: Floats) -> Lattice:
    scores, causes = np.zeros(len(nbest)), np.full(len(nbest), None)
    for end, features in zip(
        np.flatnonzero(nbest.word == FINAL), list_features(nbest), strict=True
    ):
        scores[end] = weights @ features
        causes[end] = features
    return replace(nbest, causes=causes).with_column(Column.LIST_FEATURES, scores)


def _bypasses(lattice: Lattice, along: Found) -> list[list[Step]]:
    """Each correction by itself, so that a path may take any of them."""
    best: dict[tuple[int, int, Words], tuple[float, list[Step]]] = {}
    # A copy of the arc before keeps each node to one word, which `hoist_labels` needs.
    keeps_words_at_nodes = lattice.lacks_lm and not lattice.is_tree
    for path, corrections in along:
        places = np.flatnonzero(lattice.word[path] > FINAL)
        for each in corrections:
            first, last = places[each.start], places[each.end - 1]
            steps = [Step(path[first : last + 1], each)]
            if keeps_words_at_nodes and first:
                steps.insert(0, Step(path[first - 1 : first]))
            key = steps[0].arcs[0], path[last], each.written
            if key not in best or each.weight - each.boost > best[key][0]:
                best[key] = each.weight - each.boost, steps
    return [steps for _, steps in best.values()]


def _with_branches(nbest: Lattice, along: Found) -> Lattice:
    """The untuned rule needs a list, so each correction alone, and all together, joins it."""
    branches = []
    for path, corrections in along:
        ranked = sorted(corrections, key=lambda each: -each.weight)
        choices = [[each] for each in ranked[:_MOST_BRANCHES]]
        if len(together := _without_overlaps(ranked)) > 1:
            choices.append(together)
        branches += [list(_steps(nbest, path, choice)) for choice in choices]
    return with_alternatives(nbest, branches)


def _without_overlaps(ranked: list[Correction]) -> list[Correction]:
    """In the order spoken."""
    chosen, taken = [], set[int]()
    for each in ranked:
        if taken.isdisjoint(places := range(each.start, each.end)):
            chosen.append(each)
            taken.update(places)
    return sorted(chosen)


def _steps(nbest: Lattice, path: Ints, corrections: list[Correction]) -> Iterator[Step]:
    """From the first correction to the end of the path."""
    places = np.flatnonzero(nbest.word[path] > FINAL)
    starts = [*(places[each.start] for each in corrections), len(path)]
    for each, start, following in zip(corrections, starts, starts[1:], strict=False):
        end = places[each.end - 1] + 1
        yield Step(path[start:end], each)
        yield from (Step(path[at : at + 1]) for at in range(end, following))
