"""`rescore demo`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from rescore import bundled
from rescore.cli.error_flags import ErrorFlags
from rescore.cli.input_flags import InputFlags
from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import json_option, show, threads_option

if TYPE_CHECKING:
    from rescore.batch.stats import UtteranceStats
    from rescore.lattice.utterance import Utterance
    from rescore.report.summary import Summary
    from rescore.search.pipeline import Pipeline

_REFERENCES = bundled.SAMPLES / "ref.txt"


@click.command()
@threads_option
@json_option
def demo(as_json: bool) -> None:
    """Rescore the bundled samples with the bundled model."""
    from concurrent.futures import ProcessPoolExecutor

    from rescore.report.terminal import run_lines

    click.echo(
        "Rescoring PocketSphinx's output on recorded and synthetic speech, with the bundled\n"
        "n-gram and LSTM. The first run after installing also compiles the search.\n",
        err=True,
    )
    # The lattices' reader compiles in another process, while this one compiles the search.
    with ProcessPoolExecutor(1) as reader:
        utterances = reader.submit(_read_lattices)
        search = ModelFlags().plan(InputFlags()).judge().search
        lists, examples = _rescore_lists(search)
    lattices = _rescore_lattices(search, utterances.result())
    lines = [
        *examples,
        "20-best lists:",
        *run_lines(lists),
        "",
        "Whole lattices, for some of the same utterances:",
        *run_lines(lattices),
    ]
    show(lists | {"lattices": lattices}, lines, as_json)


def _rescore_lists(search: "Pipeline") -> tuple["Summary", list[str]]:
    from rescore.batch.blocks import spoken_order
    from rescore.batch.evaluate import Judge
    from rescore.batch.stats import RunReport
    from rescore.lattice.paths import best_words
    from rescore.report.summary import run_summary

    source, files = InputFlags(), sorted(bundled.SAMPLES.glob("*.jsonl"))
    collection = source.collect(source.read(list(map(str, files))))
    evaluation = ErrorFlags().evaluation(_REFERENCES, {"the lists": collection.ids})
    jobs = search.score(spoken_order(collection, context=True))
    changes = {}
    for result, verdict in map(Judge(search, evaluation).result, jobs):
        changes[verdict.index] = (
            verdict,
            (
                f"  first pass  {' '.join(best_words(collection[verdict.index].lattice))}\n"
                f"  rescored    {' '.join(best_words(result.lattice))}\n"
                f"  reference   {' '.join(evaluation.references[verdict.id].tokens())}\n"
            ),
        )
    tally = RunReport(verdict for verdict, _ in changes.values())
    return run_summary(tally, evaluation), _examples(changes[at] for at in sorted(changes))


def _read_lattices() -> list["Utterance"]:
    return list(InputFlags().read([str(bundled.SAMPLES / "slf")]))


def _rescore_lattices(search: "Pipeline", utterances: list["Utterance"]) -> "Summary":
    """These lattices have no LM scores, so the first pass is the recogniser's own transcripts."""
    from rescore.batch.blocks import spoken_order
    from rescore.batch.evaluate import Judge
    from rescore.batch.stats import RunReport
    from rescore.formats.references import read_references
    from rescore.formats.transcripts import read_transcripts
    from rescore.metrics.evaluation import Evaluation
    from rescore.report.summary import run_summary
    from rescore.text.comparison import Comparison

    collection = InputFlags().collect(iter(utterances))
    said, heard = read_references(_REFERENCES), read_transcripts(bundled.SAMPLES / "first-pass.txt")
    references = {key: said[key] for key in collection.ids}
    evaluation = Evaluation(references, _REFERENCES, Comparison(), {"the lattices": collection.ids})
    judge, jobs = Judge(search, evaluation), search.score(spoken_order(collection, context=True))
    verdicts = (judge.result(job, heard[job.utterance.id].tokens())[1] for job in jobs)
    return run_summary(RunReport(verdicts), evaluation)


def _examples(changes: Iterable[tuple["UtteranceStats", str]]) -> list[str]:
    """The first changes of each kind, about in proportion to how often it happens."""
    better, worse = list[str](), list[str]()
    for verdict, shown in changes:
        if gain := verdict.errors["first_pass"].errors - verdict.errors["rescored"].errors:
            (better if gain > 0 else worse).append(shown)
    return ["The first changes for the better:", *better[:3], "And for the worse:", *worse[:1]]
