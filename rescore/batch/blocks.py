"""Recordings cut into blocks, which share nothing, so that any process can score any of them."""

import itertools
import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from rescore.formats.collection import Collection
from rescore.lattice.lattice import Lattice
from rescore.lattice.utterance import Utterance
from rescore.lm.interface import CONTEXT_BLOCK
from rescore.pipeline.jobs import Job
from rescore.utils.spool import Pickled

_MOST_BLOCK_ARCS = 4_000_000
# Large tasks make efficient batches. Small ones, at the end, let the workers finish together.
_SMALLEST_TASK, _LARGEST_TASK = 20_000, 400_000
_GRAPH_ARCS_PER_LIST_ARC = 4  # that take as long
_LARGEST_SMALL_JOB = 60_000


@dataclass(frozen=True)
class Block:
    """Consecutive utterances of one recording, which share context. Its cost is in list arcs."""

    recording: str
    members: list[int]  # places in the input, in the order spoken
    cost: int


@dataclass(frozen=True)
class Task:
    """Blocks, with their utterances as they are stored: the leader only passes them on."""

    blocks: list[tuple[Block, list[Utterance | Pickled]]]

    @classmethod
    def of(cls, blocks: Iterable[Block], collection: Collection) -> "Task":
        """The task of doing these blocks of a collection."""
        return cls([(block, list(map(collection.stored, block.members))) for block in blocks])

    def jobs(self, *, context: bool) -> Iterator[Job[Lattice]]:
        """A job for each utterance. With `context`, each follows the one before in its block."""
        for block, utterances in self.blocks:
            first = block.members[0]
            for index, stored in zip(block.members, utterances, strict=True):
                utterance = stored.load() if isinstance(stored, Pickled) else stored
                follows = context and index != first
                yield Job(utterance.lattice, utterance, index, block.recording, first, follows)


def cut_into_blocks(collection: Collection) -> list[Block]:
    """Cuts each recording into blocks. They depend only on the input, and keep its order."""
    blocks = []
    for name, recording in zip(collection.recording_names, collection.recordings, strict=True):
        for members in _cut(recording, collection):
            blocks.append(Block(name, members, sum(_cost(at, collection) for at in members)))
    return sorted(blocks, key=lambda block: min(block.members))


def restricted(blocks: Iterable[Block], indices: Container[int]) -> list[Block]:
    """The blocks with only these utterances. Those left empty are dropped."""
    return [
        Block(block.recording, members, block.cost * len(members) // len(block.members))
        for block in blocks
        if (members := [index for index in block.members if index in indices])
    ]


def part_of(blocks: list[Block], part: int, parts: int) -> list[Block]:
    """Part `part`, from 1, of runs of blocks that cost about the same. It may be empty."""
    ends = list(itertools.accumulate(block.cost for block in blocks))
    return [
        block
        for block, end in zip(blocks, ends, strict=True)
        if (2 * end - block.cost) * parts // (2 * ends[-1]) == part - 1
    ]


def is_small_job(blocks: list[Block]) -> bool:
    """Whether importing torch would be much of the time.

    Give it the blocks of the whole input, so that all parts of a job array score alike.
    """
    return sum(block.cost for block in blocks) <= _LARGEST_SMALL_JOB


def most_tasks(blocks: list[Block]) -> int:
    """How many workers the blocks can keep busy."""
    return min(len(blocks), 1 + sum(block.cost for block in blocks) // _SMALLEST_TASK)


def in_tasks(blocks: list[Block], collection: Collection, workers: int) -> Iterator[Task]:
    """Groups blocks into tasks, the costliest first. That also batches like lengths together."""
    waiting = sorted(blocks, key=lambda block: block.cost)
    left = sum(block.cost for block in waiting)
    while waiting:
        share = left if workers == 1 else left // (workers + 1)
        chosen, room = [], min(max(share, _SMALLEST_TASK), _LARGEST_TASK)
        while waiting and room > 0:
            chosen.append(waiting.pop())
            room, left = room - chosen[-1].cost, left - chosen[-1].cost
        yield Task.of(chosen, collection)


def spoken_order(collection: Collection, *, context: bool) -> Iterator[Job[Lattice]]:
    """All the jobs, for a pipeline in this process."""
    for block in cut_into_blocks(collection):
        yield from Task.of([block], collection).jobs(context=context)


def _cut(recording: list[int], collection: Collection) -> Iterator[list[int]]:
    members: list[int] = []
    arcs = 0
    for index in recording:
        is_full = len(members) == CONTEXT_BLOCK or arcs + collection.arcs[index] > _MOST_BLOCK_ARCS
        if members and is_full:
            yield members
            members, arcs = [], 0
        members.append(index)
        arcs += collection.arcs[index]
    yield members


def _cost(index: int, collection: Collection) -> int:
    arcs = collection.arcs[index]
    return arcs if collection.is_list[index] else math.ceil(arcs / _GRAPH_ARCS_PER_LIST_ARC)
