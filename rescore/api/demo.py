"""`rescore.demo`."""

import json
import logging
from collections.abc import Iterator, Mapping
from functools import partial

from rescore.api.command import command
from rescore.api.options.speech import DemoOptions
from rescore.api.run import run
from rescore.api.wer import wer
from rescore.formats.fields import keyed_lines, name_of
from rescore.metrics.wer import count_errors
from rescore.parallel.executor import Layout
from rescore.parallel.pool import in_a_fork, may_fork
from rescore.parallel.resources import allowed_cores
from rescore.report.records import Change, DemoSummary, RunSummary
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference
from rescore.utils import bundled

_LATTICES = bundled.SAMPLES / "slf"


@command(DemoOptions)
def demo(options: DemoOptions) -> DemoSummary:
    """Rescores the bundled samples with the bundled models: lists, and whole lattices."""
    references, files = _transcripts("ref.txt"), sorted(bundled.SAMPLES.glob("*.jsonl"))
    summary = DemoSummary()
    after: dict[str, str] = {}

    def on_lists(jobs: int | None) -> None:
        lists = run(files, ref=references, jobs=jobs, threads=options.threads)
        summary.update(lists)
        after.update(lists.transcripts)

    if not options.threads and allowed_cores() > 1 and may_fork(Layout()):
        # More workers for the lists would each load, or compile, the same loops.
        summary["lattices"] = in_a_fork(partial(_on_lattices, references, 1), partial(on_lists, 1))
    else:
        on_lists(None)
        summary["lattices"] = _on_lattices(references, options.threads)
    records = (json.loads(line) for path in files for line in path.read_bytes().splitlines())
    before = {record["id"]: record["hypotheses"][0]["text"] for record in records}
    summary.changes = list(_changes(references, before, after))
    return summary


def _transcripts(name: str) -> dict[str, str]:
    return {key: text for _, key, text in keyed_lines(bundled.SAMPLES / name)}


def _on_lattices(references: Mapping[str, str], threads: int | None) -> RunSummary:
    """These lattices have no LM scores, so the first pass is the recogniser's own transcripts."""
    theirs = _transcripts("first-pass.txt")
    ids = sorted(name_of(path, ".slf") for path in _LATTICES.iterdir())
    own, first_pass = ({key: each[key] for key in ids} for each in (references, theirs))
    logger = logging.getLogger("rescore.batch.spec")
    logger.disabled = True  # it would advise the very comparison that follows
    try:
        summary = run(_LATTICES, ref=own, jobs=1, threads=threads)
    finally:
        logger.disabled = False
    counted = wer(own, summary.transcripts, against=first_pass)
    changed = sum(summary.transcripts[key] != first_pass[key] for key in ids)
    summary.update(first_pass=counted.against, paired=counted.paired, changed=changed)
    return summary


def _changes(*transcripts: Mapping[str, str]) -> Iterator[Change]:
    references, before, after = transcripts
    for key in (key for key in after if after[key] != before[key]):
        reference = Reference(tuple(references[key].split()))
        old, new = (count_errors(reference, x[key].split(), Comparison()) for x in (before, after))
        if gain := old.errors - new.errors:
            yield Change(before[key], after[key], references[key], gain)
