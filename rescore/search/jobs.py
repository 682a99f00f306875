"""Utterances on their way through the pipeline, in the order that they were spoken."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

from rescore.errors import InputError
from rescore.lattice.lattice import Lattice
from rescore.lattice.utterance import Utterance
from rescore.search.scored import Labelled

Work = TypeVar("Work", covariant=True)
Next = TypeVar("Next")
Sized = TypeVar("Sized", bound=Lattice | Labelled)


@dataclass(frozen=True)
class Job(Generic[Work]):
    """Each stage takes jobs with one type of work, and gives them back with another."""

    work: Work
    utterance: Utterance  # as it was read
    index: int = 0  # in the input
    recording: str = ""
    block: int = 0  # the index of its first utterance
    follows: bool = False  # whether the job before is its context
    whole: Utterance | None = None  # what was read, if `utterance` is a piece or a search of that

    def holding(self, work: Next) -> "Job[Next]":
        place = self.index, self.recording, self.block, self.follows
        return Job(work, self.utterance, *place, self.whole)

    def failing(self, reason: str) -> "Job[InputError]":
        return self.holding(self.utterance.error(reason))


# A job that a stage cannot do leaves the pipeline for this list.
Faults: TypeAlias = list[Job[InputError]]


def alone(utterance: Utterance, index: int = 0) -> Job[Lattice]:
    """A job without context."""
    return Job(utterance.lattice, utterance, index, block=index)


def with_context(jobs: Iterable[Job[Work]]) -> Iterator[Job[Work]]:
    """A job follows nothing if all those before it in its block had faults."""
    block = None
    for job in jobs:
        yield replace(job, follows=False) if job.follows and job.block != block else job
        block = job.block


def in_batches(
    jobs: Iterable[Job[Sized]], most_arcs: int, *, whole_contexts: bool = False
) -> Iterator[list[Job[Sized]]]:
    batch: list[Job[Sized]] = []
    arcs = 0
    for job in jobs:
        may_cut = batch and not (whole_contexts and job.follows)
        if may_cut and arcs + len(job.work) > most_arcs:
            yield batch
            batch, arcs = [], 0
        batch.append(job)
        arcs += len(job.work)
    if batch:
        yield batch
