"""Scoring n-best lists on one thread, against `benchmarks.baseline`."""

import sys
import timeit
from collections import deque
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.measure import print_header, print_row, run, timed
from benchmarks.setting import Setting
from rescore.api.files import Input
from rescore.api.options.common import InputOptions
from rescore.batch.blocks import cut_into_blocks, in_tasks
from rescore.config.file import read_config
from rescore.formats.collection import Collection
from rescore.lm.interface import Trace
from rescore.lm.neural.linear import linear
from rescore.lm.neural.model import RnnModel
from rescore.parallel.resources import limit_threads, reuse_freed_memory
from rescore.pipeline.pipeline import Pipeline, Wanted
from scripts.kaldi_tools import quoted

_SETTINGS = {
    "--exact": {"exact": True},
    "": {},
    "--beam 3": {"beam": 3.0},
    "--beam 3 --precision int8": {"beam": 3.0, "precision": "int8"},
}
# Without this, page faults on its logits would take much of the baseline's time.
_KEEPING_MEMORY = "MALLOC_MMAP_MAX_=0"


def against_the_usual_way(setting: Setting) -> None:
    limit_threads(1)
    reuse_freed_memory()
    lists, peak = quoted([setting.lists]), _peak_flops()
    collection = Input([str(setting.lists)], InputOptions()).collect()
    network = read_config(setting.config).models[-1]
    root = quoted([Path(__file__).parents[1]])
    baseline = f"PYTHONPATH={root} {sys.executable} -m benchmarks.baseline"
    usual = run(f"{_KEEPING_MEMORY} {baseline} {lists} {quoted([network])} > usual", setting.folder)
    usual_scoring = float((setting.folder / "usual").read_text())

    print(f"One thread multiplies matrices at {peak / 1e9:.0f} GFLOPS in fp32.\n")
    columns = "Errors, Scoring s, Times as fast, Share of peak, Command s, Times as fast, GB"
    print_header(["Setting", *columns.split(", ")])
    print_row("baseline", "", usual_scoring, 1.0, "", usual.seconds, 1.0, usual.gigabytes)
    for flags, values in _SETTINGS.items():
        chosen = replace(read_config(setting.config), **values)
        search = Pipeline.load(chosen, wanted=Wanted.BEST_PATH)
        _score(search, Collection([collection[0]]))  # loads the compiled loops
        seconds, flops = _score(search, collection)
        config = quoted([setting.config])
        whole = setting.rescore(f"run {lists} --config {config} {flags} --threads 1 -o out")
        print_row(
            flags or "default",
            setting.summary(f"wer {quoted([setting.references])} out")["errors"],
            *(seconds, usual_scoring / seconds, flops / seconds / peak),
            *(whole.seconds, usual.seconds / whole.seconds, whole.gigabytes),
        )


def _score(search: Pipeline, collection: Collection) -> tuple[float, int]:
    """The seconds from lists in memory to their scores, and the networks' operations."""
    flops, score = [], RnnModel.score

    def counted(model: RnnModel, *arguments):
        scores = score(model, *arguments)
        flops.append(_flops(model, scores.traces[0]))
        return scores

    tasks = in_tasks(cut_into_blocks(collection), collection, 1)
    jobs = (job for task in tasks for job in search.score(task.jobs(context=True), []))
    with mock.patch.object(RnnModel, "score", counted):
        seconds, _ = timed(lambda: deque(jobs, maxlen=0))
    return seconds, sum(flops)


def _flops(model: RnnModel, trace: Trace) -> int:
    """Of the recurrent matrices, the projection and the softmax. Padding does not count."""
    network, (frequent, *others) = model.network, model.network.clusters
    each = sum(cell.recurrent_weight.numel() for cell in network.cells) + network.projection.numel()
    products = len(trace.contexts) * (each + frequent.words * frequent.width)
    for choice, cluster in enumerate(others, frequent.words):
        products += (
            len(np.unique(trace.rows[trace.choices == choice])) * cluster.words * cluster.width
        )
    return 2 * products


@torch.inference_mode()
def _peak_flops(size: int = 1024) -> float:
    square = torch.randn(size, size)
    products = lambda: square @ square, lambda: linear(square, square)
    return 2 * size**3 / min(min(timeit.repeat(each, number=1, repeat=20)) for each in products)
