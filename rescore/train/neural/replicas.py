"""The ways in which several processes train one network."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from rescore.errors import InputError
from rescore.parallel.executor import Executor, Factory, Layout, open_executor
from rescore.parallel.shards import Shards
from rescore.train.neural.replica import Blueprint, Replica


def open_replicas(
    blueprint: Blueprint, layout: Layout
) -> AbstractContextManager[Executor[Replica]]:
    """Ranks split the word vectors or each batch. Workers each take whole rounds."""
    if layout.workers > 1:
        _share_memory(blueprint)
        blueprint = replace(blueprint, is_shared=True)
    if not layout.splits_softmax and layout.ranks > blueprint.options.batch_size:
        raise InputError(f"{layout.ranks} ranks need a --batch-size of at least that")

    def factory(shards: Shards) -> Factory[Replica]:
        split = blueprint.with_rows if layout.splits_softmax else blueprint.with_columns
        return partial(Replica, split(shards))

    return open_executor(layout, factory)


def _share_memory(blueprint: Blueprint) -> None:
    """Hogwild (Recht et al. 2011): all step on the same weights and moments, without locks."""
    if blueprint.device != "cpu":
        raise InputError("--jobs trains on the CPU; for several GPUs, use torchrun")
    try:
        for tensors in blueprint.tensors.values():
            for tensor in tensors.values():
                tensor.share_memory_()
    except RuntimeError as error:
        raise InputError("--jobs needs more shared memory; enlarge /dev/shm") from error
