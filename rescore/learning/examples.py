"""A worker's side of learning: it rescores a fold with what the other folds taught."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.batch.blocks import Task
from rescore.batch.evaluate import evaluate
from rescore.batch.stats import UtteranceStats
from rescore.config import Config
from rescore.correction.rules import Correction, Rule, Words
from rescore.correction.transcript import plain
from rescore.lattice.labels import NO_LABEL
from rescore.lattice.lattice import causes_of
from rescore.lattice.list_features import ListFeatures
from rescore.lattice.paths import best_paths
from rescore.lattice.weights import Column
from rescore.lm.boost import folded
from rescore.lm.loading import load_model
from rescore.lm.placement import Placement
from rescore.metrics.ignored import scored_words
from rescore.search.models import mixture_of
from rescore.search.pipeline import Pipeline, Wanted
from rescore.search.rescored import Rescored
from rescore.tuning.candidates import Group
from rescore.tuning.trials import TuningWorker

_PATHS, _CORRECTED_PATHS = 100, 30  # of each utterance, as candidates
_HEARD = 5  # the best, which rules are counted in
_LEARNED = (Column.CORRECTION, Column.LIST_FEATURES)


@dataclass(frozen=True)
class Example:
    """Distinct paths of one utterance. The group lacks the columns that are being learned."""

    index: int
    group: Group
    words: list[str]  # of the group's arcs, as the language models have them
    of_list: Floats  # [paths, ListFeatures]
    rules: list[list[Rule]]  # that made each path
    heard: list[Words]


class LearningWorker(TuningWorker):
    def gather(self, task: tuple[Config, Task]) -> Iterator[Example]:
        """With a table of corrections, only the paths that take some."""
        config, blocks = task
        pipeline, evaluation = self._pipeline_of(config), self._spec.evaluation
        assert evaluation
        for rescored in pipeline.rescore(blocks.jobs(context=config.context)):
            if rescored.fault or (key := rescored.utterance.id) not in evaluation.references:
                continue
            if paths := _candidates(rescored, is_corrected=bool(config.corrections)):
                heard = replace(rescored.utterance, lattice=rescored.lattice)
                texts = [scored_words(heard, x, evaluation.references[key]) for x in paths]
                errors = evaluation.count_each(key, texts)
                example = _example(rescored, pipeline, paths, errors)
                yield replace(example, heard=list(map(plain, texts[:_HEARD])))

    def try_out(self, task: tuple[Config, Task]) -> Iterator[UtteranceStats]:
        config, blocks = task
        pipeline = self._pipeline_of(config)
        for rescored in pipeline.rescore(blocks.jobs(context=config.context)):
            yield evaluate(rescored, pipeline, self._spec)[1]

    def _pipeline_of(self, config: Config) -> Pipeline:
        """Any model after those that are loaded is the fold's own."""
        models = list(self.pipeline.mixture.models)
        models += [load_model(name, Placement()) for name in config.models[len(models) :]]
        mixture = mixture_of(config, models)
        return Pipeline(config, mixture, self.pipeline.old_lm, Wanted.LIKELY_PATHS)


def _candidates(rescored: Rescored, *, is_corrected: bool) -> list[Ints]:
    lattice, causes = rescored.lattice, causes_of(rescored.scored.lattice)
    most = _CORRECTED_PATHS if is_corrected and rescored.choices.is_tree else _PATHS
    distinct: dict[Words, Ints] = {}
    for path in best_paths(lattice, most):
        if not is_corrected or _learned_rules(causes[path]):
            distinct.setdefault(tuple(lattice.spell(path)), path)
    return list(distinct.values())


def _example(
    rescored: Rescored, pipeline: Pipeline, paths: list[Ints], errors: list[int]
) -> Example:
    lattice = rescored.scored.lattice
    fixed = {name: scores for name, scores in lattice.columns.items() if name not in _LEARNED}
    scored = replace(rescored.scored, lattice=replace(lattice, profile=None, columns=fixed))
    group = Group.of(replace(rescored, outcome=scored), pipeline, paths, errors)
    causes, arcs = causes_of(scored.lattice), np.unique(np.concatenate(paths))
    rules = [_learned_rules(causes[path]) for path in paths]
    of_list = np.array([_list_features(causes[path]) for path in paths])
    labels = scored.labels[arcs]
    words = [folded(pipeline.table.spellings[x]) for x in labels[labels != NO_LABEL].tolist()]
    return Example(rescored.index, group, words, of_list, rules, [])


def _learned_rules(causes: Iterable[object]) -> list[Rule]:
    """A near miss has a rule too, which was never seen."""
    rules = (rule for cause in causes if isinstance(cause, Correction) for rule in cause.rules)
    return [rule for rule in rules if rule.seen or rule.pattern]


def _list_features(causes: Iterable[object]) -> ListFeatures:
    return next((x for x in causes if isinstance(x, ListFeatures)), ListFeatures())
