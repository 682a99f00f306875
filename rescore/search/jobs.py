"""Utterances on their way through a search, in the order that they were spoken."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rescore.errors import InputError
from rescore.formats.collection import Collection
from rescore.lattice.lattice import Lattice
from rescore.lattice.utterance import Utterance
from rescore.lm.interface import CONTEXT_BLOCK
from rescore.search.scored import Labelled


@dataclass
class Job:
    index: int  # in the input
    utterance: Utterance  # as it was read
    follows: bool  # whether the job before is its context
    work: Lattice | Labelled | None = None  # what the steps so far have made of it
    fault: InputError | None = None

    @property
    def lattice(self) -> Lattice:
        return (
            self.work if isinstance(self.work, Lattice) else (self.work or self.utterance).lattice
        )


def spoken_order(collection: Collection, *, context: bool) -> Iterator[Job]:
    for recording in collection.recordings:
        for place, index in enumerate(recording):
            job = Job(index, collection[index], follows=context and place % CONTEXT_BLOCK > 0)
            if job.utterance.damage:
                job.fault = job.utterance.error(job.utterance.damage.reason)
            yield job


def in_batches(jobs: Iterable[Job], most_arcs: int) -> Iterator[list[Job]]:
    batch: list[Job] = []
    arcs = 0
    for job in jobs:
        if batch and arcs + len(job.lattice) > most_arcs:
            yield batch
            batch, arcs = [], 0
        batch.append(job)
        arcs += len(job.lattice)
    if batch:
        yield batch
