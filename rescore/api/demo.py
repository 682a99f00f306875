"""`rescore.demo`."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from rescore import bundled
from rescore.api.command import command
from rescore.api.convert import convert
from rescore.api.options.speech import DemoOptions
from rescore.api.run import run
from rescore.api.wer import wer
from rescore.metrics.wer import count_errors
from rescore.parallel.threads import IS_COMMAND
from rescore.report.records import Change, DemoSummary, RunSummary
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference

_LATTICES = bundled.SAMPLES / "slf"


@command(DemoOptions)
def demo(options: DemoOptions) -> DemoSummary:
    """Rescores the bundled samples with the bundled models: first lists, and then lattices."""
    said, files = _transcripts("ref.txt"), sorted(bundled.SAMPLES.glob("*.jsonl"))
    with ExitStack() as stack:
        if IS_COMMAND.get():  # the lattices' reader compiles there, while the search does here
            stack.enter_context(ProcessPoolExecutor(1)).submit(_lattice_ids)
        lists = run(files, ref=said, jobs=1, threads=options.threads)
    summary = DemoSummary(lists, lattices=_on_lattices(said, options.threads))
    summary.changes = list(_changes(said, convert(files).transcripts, lists.transcripts))
    return summary


def _transcripts(name: str) -> dict[str, str]:
    return convert(bundled.SAMPLES / name, from_="text").transcripts


def _lattice_ids() -> list[str]:
    return list(convert(_LATTICES).transcripts)


def _on_lattices(said: Mapping[str, str], threads: int | None) -> RunSummary:
    """These lattices have no LM scores, so the first pass is the recogniser's own transcripts."""
    theirs, ids = _transcripts("first-pass.txt"), _lattice_ids()
    references, heard = ({key: each[key] for key in ids} for each in (said, theirs))
    logger = logging.getLogger("rescore.batch.stats")
    logger.disabled = True  # it would advise the very comparison that follows
    try:
        summary = run(_LATTICES, ref=references, jobs=1, threads=threads)
    finally:
        logger.disabled = False
    counted = wer(references, summary.transcripts, against=heard)
    changed = sum(summary.transcripts[key] != heard[key] for key in ids)
    summary.update(first_pass=counted.against, paired=counted.paired, changed=changed)
    return summary


def _changes(*transcripts: Mapping[str, str]) -> Iterator[Change]:
    said, before, after = transcripts
    for key in after:
        reference = Reference(tuple(said[key].split()))
        old, new = (count_errors(reference, x[key].split(), Comparison()) for x in (before, after))
        if gain := old.errors - new.errors:
            yield Change(before[key], after[key], said[key], gain)
