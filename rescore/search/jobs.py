"""Utterances on their way through a search, in the order that they were spoken."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rescore.errors import InputError
from rescore.lattice.lattice import Lattice
from rescore.lattice.utterance import Utterance
from rescore.search.scored import Labelled, Scored


@dataclass
class Job:
    index: int  # in the input
    utterance: Utterance  # as it was read
    recording: str
    block: int  # the index of its first utterance
    follows: bool  # whether the job before is its context
    work: Lattice | Labelled | None = None  # what the steps so far have made of it
    fault: InputError | None = None
    static: Scored | None = None  # `work`, as it was before the models adapted

    @property
    def scored(self) -> Scored:
        assert isinstance(self.work, Scored)
        return self.work

    @property
    def lattice(self) -> Lattice:
        return (
            self.work if isinstance(self.work, Lattice) else (self.work or self.utterance).lattice
        )


def with_context(jobs: Iterable[Job]) -> Iterator[Job]:
    """A job follows nothing if all those before it in its block have faults."""
    has_context = False
    for job in jobs:
        job.follows &= has_context
        has_context = job.follows or not job.fault
        yield job


def in_batches(
    jobs: Iterable[Job], most_arcs: int, *, whole_contexts: bool = False
) -> Iterator[list[Job]]:
    batch: list[Job] = []
    arcs = 0
    for job in jobs:
        may_cut = batch and not (whole_contexts and job.follows)
        if may_cut and arcs + len(job.lattice) > most_arcs:
            yield batch
            batch, arcs = [], 0
        batch.append(job)
        arcs += len(job.lattice)
    if batch:
        yield batch
