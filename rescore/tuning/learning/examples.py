"""A worker's side of learning: it rescores a fold with what was learned from the others."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from rescore.batch.blocks import Task
from rescore.batch.evaluate import evaluate
from rescore.batch.run import Worker
from rescore.batch.spec import UtteranceStats
from rescore.config import Config
from rescore.lattice.lattice import Column, Weights, causes_of
from rescore.lattice.nbest import ListFeatures
from rescore.lattice.paths import NO_LABEL, best_path, best_paths
from rescore.lm.discriminative import Phrase, stored_spelling
from rescore.metrics.evaluation import scored_words
from rescore.pipeline.correction.rules import Correction, Rule, Words, plain
from rescore.pipeline.correction.stage import LearnedTables
from rescore.pipeline.jobs import Rescored
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.text.normalize import SENTENCE_START
from rescore.tuning.candidates import Group, path_words
from rescore.tuning.learning.history import Entry, digest_of
from rescore.utils.arrays import Floats, Ints

_PATHS, _CORRECTED_PATHS = 100, 30  # of each utterance, as candidates
_COUNTED_HYPOTHESES = 5  # the best, which rules are counted in
_LEARNED = (Column.CORRECTION, Column.LIST_FEATURES)

_ORDER = 3
_FEWEST_UTTERANCES = 2


@dataclass(frozen=True)
class Example:
    """Distinct paths of one utterance. The group lacks the columns that are being learned."""

    index: int
    group: Group
    words: list[str]  # of the group's arcs, as the language models have them
    of_list: Floats  # [paths, ListFeatures]
    rules: list[list[Rule]]  # that made each path
    hypotheses: list[Words]  # the best few


class FoldTask(NamedTuple):
    """Some blocks of one fold, with the config and the tables that the other folds taught."""

    config: Config
    tables: LearnedTables
    task: Task


class Transcribed(NamedTuple):
    """One utterance, as the config so far writes it."""

    stats: UtteranceStats
    weights: Weights
    entry: Entry | None  # if it has a reference


def transcribe(worker: Worker, task: Task) -> Iterator[Transcribed]:
    """Rescores a task with the worker's own config."""
    spec = replace(worker.spec, calibrates=worker.spec.explains)  # only a fit is calibrated
    pipeline = worker.pipeline_for(spec.config, Wanted.LIKELY_PATHS)
    assert spec.evaluation
    for rescored in worker.rescore(pipeline, task):
        (written, stats), entry = evaluate(rescored, pipeline, spec), None
        if not rescored.fault and (reference := spec.evaluation.references.get(stats.id)):
            tokens = scored_words(written, best_path(written.lattice), reference)
            texts = map(" ".join, (tokens, reference.or_omitted().tokens()))
            entry = Entry(stats.id, stats.recording, digest_of(rescored.utterance), *texts)
        yield Transcribed(stats, rescored.lattice.weights, entry)


def gather_examples(worker: Worker, work: FoldTask) -> Iterator[Example]:
    """Each utterance's candidates. With a table of corrections, only the paths that take some."""
    pipeline, evaluation = _pipeline_of(worker, work), worker.spec.evaluation
    assert evaluation
    for rescored in worker.rescore(pipeline, work.task):
        if rescored.fault or (key := rescored.utterance.id) not in evaluation.references:
            continue
        if paths := _candidates(rescored, is_corrected=bool(work.config.corrections)):
            texts = path_words(rescored, paths, evaluation.references[key])
            example = _example(rescored, pipeline, paths, evaluation.count_each(key, texts))
            yield replace(example, hypotheses=list(map(plain, texts[:_COUNTED_HYPOTHESES])))


def evaluate_fold(worker: Worker, work: FoldTask) -> Iterator[UtteranceStats]:
    """Each utterance's statistics, after a full search with what the other folds taught."""
    pipeline = _pipeline_of(worker, work)
    for rescored in worker.rescore(pipeline, work.task):
        yield evaluate(rescored, pipeline, worker.spec)[1]


def _pipeline_of(worker: Worker, work: FoldTask) -> Pipeline:
    return worker.pipeline_with(work.config).with_tables(work.tables)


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
    words = [
        stored_spelling(pipeline.table.spellings[x]) for x in labels[labels != NO_LABEL].tolist()
    ]
    return Example(rescored.index, group, words, of_list, rules, [])


def _learned_rules(causes: Iterable[object]) -> list[Rule]:
    """A near miss has a rule too, which was never seen."""
    rules = (rule for cause in causes if isinstance(cause, Correction) for rule in cause.rules)
    return [rule for rule in rules if rule.seen or rule.pattern]


def _list_features(causes: Iterable[object]) -> ListFeatures:
    return next((x for x in causes if isinstance(x, ListFeatures)), ListFeatures())


def ngram_features(examples: Sequence[Example], firsts: Ints) -> tuple[csr_array, list[Phrase]]:
    """`[paths, n-grams]`: each path's counts, less those of the path that `firsts` names for it."""
    numbers = {SENTENCE_START: 0}
    lengths = np.concatenate([each.group.lengths for each in examples])
    tokens = np.concatenate(
        [
            np.array([numbers.setdefault(word, len(numbers)) for word in x.words])[x.group.arcs]
            for x in examples
        ]
    )
    tokens = np.insert(tokens, np.cumsum(lengths) - lengths, 0)
    paths, words = np.repeat(np.arange(len(lengths)), lengths + 1), list(numbers)
    blocks, ngrams = [], list[Phrase]()
    ends = np.arange(len(tokens))  # of the n-grams so far, each of which has a number
    kinds = np.zeros(len(tokens), np.int64)
    for order in range(1, _ORDER + 1):
        fits = paths[ends - order + 1] == paths[ends] if order > 1 else tokens[ends] != 0
        ends, keys = ends[fits], (kinds * len(words) + tokens[ends - order + 1])[fits]
        _, samples, kinds = np.unique(keys, return_index=True, return_inverse=True)
        counts = csr_array((np.ones(len(ends)), (paths[ends], kinds)), (len(lengths), len(samples)))
        changes = counts - counts[firsts]
        kept = _in_enough_utterances(changes, firsts)
        blocks.append(changes[:, kept])
        ngrams += [
            tuple(words[x] for x in tokens[end - order + 1 : end + 1])
            for end in ends[samples[kept]].tolist()
        ]
    return csr_array(hstack(blocks)), ngrams


def _in_enough_utterances(changes: csr_array, utterances: Ints) -> Ints:
    rows, columns = changes.nonzero()
    pairs = np.unique(columns.astype(np.int64) * len(utterances) + utterances[rows])
    return np.flatnonzero(np.bincount(pairs // len(utterances)) >= _FEWEST_UTTERANCES)
