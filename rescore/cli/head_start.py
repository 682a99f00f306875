"""Reading the input while torch loads, which would otherwise leave all cores but one idle."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from rescore.batch.plan import Plan
from rescore.cli.input_flags import InputFlags
from rescore.formats.collection import Collection
from rescore.lattice.utterance import Utterance
from rescore.lm.loading import needs_torch
from rescore.parallel.children import may_fork
from rescore.parallel.executor import Layout
from rescore.parallel.pool import in_a_fork
from rescore.reading import STANDARD_STREAM
from rescore.spool import SharedSpool


def collect(inputs: Sequence[str], source: InputFlags, plan: Plan, layout: Layout) -> Collection:
    has_core_to_spare = layout.workers > 1 and may_fork(layout)
    will_load_torch = "torch" not in sys.modules and any(map(needs_torch, plan.settings.models))
    if not (has_core_to_spare and will_load_torch and _are_stored(inputs, source)):
        return source.collect(source.read(inputs))
    spool = SharedSpool[Utterance]()
    return in_a_fork(
        lambda: source.collect(source.read(inputs), spool), lambda: import_module("torch")
    )


def _are_stored(inputs: Sequence[str], source: InputFlags) -> bool:
    """A child has no standard input, and cannot remove its copy of a pipe if it is killed."""
    names = filter(None, (*inputs, source.manifest, source.recordings))
    # pathlib would raise for a specifier that is too long to be a name.
    are_files = all(os.path.isfile(x) or os.path.isdir(x) for x in inputs)  # noqa: PTH112, PTH113
    return are_files and STANDARD_STREAM not in map(Path, names)
