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
    from rescore.formats.collection import Collection
    from rescore.lattice.utterance import Utterance
    from rescore.report.summary import Summary
    from rescore.search.run import Run
    from rescore.search.search import Search

_REFERENCES = bundled.SAMPLES / "ref.txt"


@click.command()
@threads_option
@json_option
def demo(as_json: bool) -> None:
    """Rescore the bundled samples with the bundled model."""
    from rescore.report.terminal import run_lines

    click.echo(
        "Rescoring PocketSphinx's output on recorded and synthetic speech, with the bundled\n"
        "n-gram and LSTM. The first run after installing also compiles the search.\n",
        err=True,
    )
    search = ModelFlags().search(InputFlags())
    lists, examples = _rescore_lists(search)
    lattices = _rescore_lattices(search)
    lines = [
        *examples,
        "20-best lists:",
        *run_lines(lists),
        "",
        "Whole lattices, for some of the same utterances:",
        *run_lines(lattices),
    ]
    show(lists | {"lattices": lattices}, lines, as_json)


def _rescore_lists(search: "Search") -> tuple["Summary", list[str]]:
    from rescore.formats.output import Output
    from rescore.report.summary import run_summary
    from rescore.search.run import Run

    source, files = InputFlags(), sorted(bundled.SAMPLES.glob("*.jsonl"))
    collection = source.collect(source.read(list(map(str, files))))
    evaluation = ErrorFlags().evaluation(_REFERENCES, {"the lists": collection.ids})
    rescoring = Run(search, evaluation)
    results = rescoring.results(collection, Output("-").reduce)
    return run_summary(rescoring, collection), _examples(rescoring, collection, results)


def _rescore_lattices(search: "Search") -> "Summary":
    """These lattices have no LM scores, so the first pass is the recogniser's own transcripts."""
    from rescore.formats.references import read_references
    from rescore.formats.transcripts import read_transcripts
    from rescore.metrics.evaluation import Evaluation
    from rescore.report.summary import run_summary
    from rescore.search.run import Run
    from rescore.text.comparison import Comparison

    source = InputFlags()
    collection = source.collect(source.read([str(bundled.SAMPLES / "slf")]))
    said, heard = read_references(_REFERENCES), read_transcripts(bundled.SAMPLES / "first-pass.txt")
    references = {key: said[key] for key in collection.ids}
    evaluation = Evaluation(references, _REFERENCES, Comparison(), {"the lattices": collection.ids})
    rescoring = Run(search, evaluation)
    for job in search.score(collection):
        rescoring.count(job.utterance, rescoring.finish(job), heard[job.utterance.id].tokens())
    return run_summary(rescoring, collection)


def _examples(rescoring: "Run", before: "Collection", after: Iterable["Utterance"]) -> list[str]:
    """The first changes of each kind, about in proportion to how often it happens."""
    from rescore.lattice.paths import best_words

    assert rescoring.evaluation
    tally, better, worse = rescoring.tally, list[str](), list[str]()
    for original, result in zip(before, after, strict=True):
        if gain := tally.first_pass[result.id].errors - tally.rescored[result.id].errors:
            (better if gain > 0 else worse).append(
                f"  first pass  {' '.join(best_words(original.lattice))}\n"
                f"  rescored    {' '.join(best_words(result.lattice))}\n"
                f"  reference   {' '.join(rescoring.evaluation.references[result.id].tokens())}\n"
            )
    return ["The first changes for the better:", *better[:3], "And for the worse:", *worse[:1]]
