"""`rescore demo`."""

import click

from rescore import bundled
from rescore.cli.error_flags import ErrorFlags
from rescore.cli.input_flags import InputFlags
from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import json_option, show, threads_option

_EXAMPLES = 3


@click.command()
@threads_option
@json_option
def demo(as_json: bool) -> None:
    """Rescore the bundled samples with the bundled model."""
    from rescore.formats.output import Output
    from rescore.lattice.paths import best_words
    from rescore.report.summary import run_summary
    from rescore.report.terminal import run_lines
    from rescore.search.run import Run

    source = InputFlags()
    names = ("recorded.jsonl", "synthetic.jsonl", "synthetic-lattices")
    collection = source.collect(source.read([str(bundled.SAMPLES / name) for name in names]))
    evaluation = ErrorFlags().evaluation(
        bundled.SAMPLES / "ref.txt", {"the samples": collection.ids}
    )
    rescoring = Run(ModelFlags().search(source), evaluation)
    results = rescoring.results(collection, Output("-").reduce)

    changes = []
    for original, result in zip(collection, results, strict=True):
        if (before := best_words(original.lattice)) != (after := best_words(result.lattice)):
            rows = {
                "first pass": before,
                "rescored": after,
                "reference": evaluation.references[result.id].tokens(),
            }
            changes.append(
                "".join(f"  {name:<10}  {' '.join(words)}\n" for name, words in rows.items())
            )
    summary = run_summary(rescoring, collection)
    introduction = (
        "PocketSphinx's n-best lists and lattices of recorded and synthetic speech,\n"
        "rescored with the bundled n-gram and LSTM. The first changes:\n"
    )
    show(summary, [introduction, *changes[:_EXAMPLES], *run_lines(summary)], as_json)
