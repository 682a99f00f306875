"""`rescore.combine`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rescore.api.command import command
from rescore.api.files import Input, check_output, deliver, open_output
from rescore.api.options.speech import CombineOptions
from rescore.api.references import evaluation_of
from rescore.api.setup import config_of, fitted, leading, set_up
from rescore.batch.blocks import Task, most_tasks, restricted
from rescore.batch.run import Worker, Workload
from rescore.formats.collection import Collection
from rescore.formats.kaldi.specifiers import Specifier
from rescore.formats.registry import FORMAT_NAMES, load_format
from rescore.lattice.paths import best_path
from rescore.metrics.evaluation import Evaluation, scored_lattice, scored_words
from rescore.metrics.wer import WordErrors, fewest, oracle_errors
from rescore.parallel.executor import Executor
from rescore.pipeline.combination.combiner import Combiner, Group, entries_of, matched
from rescore.pipeline.combination.network import Network, network_of
from rescore.pipeline.pipeline import Wanted
from rescore.report.records import CombineSummary, Record
from rescore.report.summary import error_summary, evaluation_summary
from rescore.utils.errors import InputError, UsageError, name_some
from rescore.utils.reading import content_suffix
from rescore.utils.spool import Spool

logger = logging.getLogger(__name__)

MOST_INPUTS = 32


@command(CombineOptions)
def combine(options: CombineOptions) -> CombineSummary:
    """Merges several recognisers' output for the same speech into lattices.

    Each of `inputs` is one recogniser's: a path, or its utterances or transcripts. Without
    `output`, nothing is written, and the result has the best `transcripts`.
    """
    if not 2 <= len(options.inputs) <= MOST_INPUTS:
        raise UsageError(f"combine needs 2 to {MOST_INPUTS} inputs, one for each recogniser.")
    options = replace(options, to=options.to or _format_of(options.output))
    sources = [Input([name], options) for name in options.inputs]
    names = [Path(x).name if "inputs" in options.in_memory else x for x in options.inputs]
    output = open_output(options, sources[0].symbols)
    with leading(options, options.device) as layout:
        config = config_of(options)
        workloads = [set_up(source, config, layout, options, None) for source in sources]
        inputs = [each.collection for each in workloads]
        groups = _groups(inputs, names, only_present=options.only_present)
        workloads = [_grouped(x, number, groups) for number, x in enumerate(workloads)]
        layout = fitted(options, layout, max(most_tasks(each.blocks) for each in workloads))
        with replace(workloads[0], layout=layout).workers() as executor:
            networks = [_networks(executor, each) for each in workloads]
    combiner = Combiner(inputs, networks, groups)
    merged = Collection(combiner.utterances())
    check_output(merged, output, options)
    summary = CombineSummary(
        utterances=len(merged),
        passed_through=[x for x, y in zip(merged.ids, combiner, strict=True) if not y.recognisers],
        inputs=[
            Record(name=name, utterances=sum(len(block.members) for block in each.blocks))
            for name, each in zip(names, workloads, strict=True)
        ],
    )
    if options.ref is not None:
        evaluation = evaluation_of(options, options.ref, merged, config.unit)
        errors = _errors_of_inputs(combiner, merged.ids, evaluation)
        combiner.inform(errors)
        merged = Collection(combiner.utterances())
        summary |= _counted(merged, evaluation, errors)
        for record, counts in zip(summary.inputs, errors, strict=True):
            record |= error_summary(list(counts.values()))
    weights = combiner.vote().weights(range(len(inputs)))
    for record, weight in zip(summary.inputs, weights, strict=True):
        record["weight"] = round(weight, 3)
    summary.transcripts = deliver(map(output.reduce, merged), output, options)
    return summary


def _format_of(output: str | None) -> str | None:
    """The format that the output's name asks for, or else SLF."""
    if output is None or Specifier.parse(output):
        return None
    named = content_suffix(Path(output)).lstrip(".").replace("txt", "text")
    return named if named in FORMAT_NAMES and load_format(named).write else "slf"


def _groups(inputs: list[Collection], names: list[str], *, only_present: bool) -> list[Group]:
    groups = matched(list(map(entries_of, inputs)))
    for number, name in enumerate(names):
        if not any(number in group and len(group) > 1 for group in groups):
            theirs = name_some(inputs[1 if number == 0 else 0].ids, 2)
            ours = name_some(inputs[number].ids, 2)
            raise InputError(f"no id here ({ours}) is in another input ({theirs})", Path(name))
    fate = "left out" if only_present else "left to the others (see --only-present)"
    for number, name in enumerate(names):
        if lacked := [x.id for group in groups if number not in group for x in group[min(group)]]:
            logger.warning(
                "%d ids are not in %s, and are %s: %s", len(lacked), name, fate, name_some(lacked)
            )
    groups = [group for group in groups if len(group) == len(inputs) or not only_present]
    if not groups:
        raise InputError("no id is in every input, so --only-present leaves nothing")
    return groups


def _grouped(workload: Workload, number: int, groups: Sequence[Group]) -> Workload:
    """The part of input `number` that is in some group."""
    wanted = {entry.place for group in groups for entry in group.get(number, ())}
    return replace(workload, blocks=restricted(workload.blocks, wanted))


def _networks(executor: Executor[Worker], workload: Workload) -> Spool[Network | None]:
    """Each utterance's confusion network, by its index in the input. None if it has a fault."""
    spool = Spool[Network | None]()
    for index, network in executor.share(_networks_of_task, workload.tasks(executor.workers)):
        spool[index] = network
    return spool


def _networks_of_task(worker: Worker, task: Task) -> Iterator[tuple[int, Network | None]]:
    config = worker.spec.config
    for rescored in worker.rescore(worker.pipeline_for(config, Wanted.LIKELY_PATHS), task):
        if not rescored.fault:
            yield rescored.index, network_of(rescored, config)
        elif worker.spec.keep_going:
            logger.warning("%s; it is left to the other inputs", rescored.fault)
            yield rescored.index, None
        else:
            raise rescored.fault


def _errors_of_inputs(
    combiner: Combiner, ids: list[str], evaluation: Evaluation
) -> list[dict[str, WordErrors]]:
    """Each recogniser's errors after rescoring, by id, on the utterances that it has."""
    errors = [dict[str, WordErrors]() for _ in combiner.vote().rates]
    for key, aligned in zip(ids, combiner, strict=True):
        if (reference := evaluation.references.get(key)) is not None:
            for number in aligned.recognisers:
                errors[number][key] = evaluation.count(
                    key, aligned.tokens(number, reference.ignored)
                )
    return errors


def _counted(
    merged: Collection, evaluation: Evaluation, of_inputs: list[dict[str, WordErrors]]
) -> CombineSummary:
    errors, oracle = {}, {}
    for each in merged:
        if (reference := evaluation.references.get(each.id)) is not None:
            words = scored_words(each, best_path(each.lattice), reference)
            errors[each.id] = evaluation.count(each.id, words)
            best = oracle_errors(reference, scored_lattice(each, reference), evaluation.comparison)
            shown = (x[each.id] for x in (errors, *of_inputs) if each.id in x)
            oracle[each.id] = fewest(best, *shown)
    return CombineSummary(
        **error_summary(evaluation.complete(errors)),
        oracle=error_summary(evaluation.complete(oracle)),
        **evaluation_summary(evaluation),
    )
