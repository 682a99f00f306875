"""What passes between the stages: jobs in the order spoken, their work, and their results.

A long utterance is several jobs, each the context of the next.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from rescore.config import Config
from rescore.lattice.cuts import cut_nodes, joined, pauses_to_cut, split_at
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import NO_LABEL, best_path
from rescore.lattice.utterance import Utterance
from rescore.lm.adaptive.session import AdaptiveSession
from rescore.lm.interface import CONTEXT_BLOCK, States, Trace
from rescore.lm.mixture import Mixture
from rescore.pipeline.weighting import with_new_lm
from rescore.text.normalize import is_non_speech
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.errors import InputError

Work = TypeVar("Work", covariant=True)
Next = TypeVar("Next")

SEARCHED = -1

_MOST_WORDS = 200  # in a lattice that stays whole
_SECONDS_FOR_A_WORD = 0.4  # where there are no times


@dataclass(frozen=True)
class Labelled:
    """`labels` are entries of a word table. An arc with NO_LABEL bypasses the models."""

    lattice: Lattice
    labels: Ints

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Guided(Labelled):
    guide: Floats  # the best arc scores so far, which prune and choose the histories


@dataclass(frozen=True)
class Scored(Labelled):
    """The lattice still has the first pass's scores, so any weights can be applied to it.

    `logp` and `known` are `[arcs, models]`.
    """

    logp: Floats
    known: Bools
    traces: Mapping[int, Trace] = field(default_factory=dict)  # kept where networks will adapt
    recalled: Floats | None = None  # by the cache, once they have
    static: "Scored | None" = None  # as it was before they adapted

    def along(self, paths: Sequence[Ints]) -> "Scored":
        """These paths alone, before any adaptation."""
        arcs = np.concatenate(paths)
        traces = {column: trace.take(arcs) for column, trace in self.traces.items()}
        lattice = self.lattice.along(paths)
        return Scored(lattice, self.labels[arcs], self.logp[arcs], self.known[arcs], traces)

    def by_model(self, mixture: Mixture) -> Floats:
        """`[models, arcs]`: what each model alone would add to a path."""
        columns = range(len(mixture.models))
        logp = mixture.mixing.shared(self.logp, self.known, mixture.vocabulary_sizes, columns)
        return np.where(self.labels == NO_LABEL, 0.0, logp)

    def rescored(self, mixture: Mixture, config: Config) -> Lattice:
        mixed = mixture.mix(self.logp, self.known, self.recalled)
        return with_new_lm(config, self.lattice, np.where(self.labels == NO_LABEL, 0.0, mixed))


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


@dataclass(frozen=True)
class Rescored:
    index: int  # in the input
    recording: str
    utterance: Utterance  # as it was read
    lattice: Lattice  # with the new scores and weights; as it was read, if there is a fault
    outcome: Scored | InputError
    choices: Lattice  # the utterance's own, or what the search of its emissions found

    @property
    def fault(self) -> InputError | None:
        return self.outcome if isinstance(self.outcome, InputError) else None

    @property
    def scored(self) -> Scored:
        """Each model's score on each arc of `lattice`. Asking for it raises any fault."""
        if isinstance(self.outcome, InputError):
            raise self.outcome
        return self.outcome

    @cached_property
    def best_path(self) -> Ints:
        return best_path(self.lattice)


@dataclass
class Session:
    # After the last best path: the search's state, and that of each n-best model by its column.
    states: dict[int, States] = field(default_factory=dict)
    adaptive: AdaptiveSession | None = None
    utterances: int = 0

    def make_room(self) -> None:
        """It starts again where a whole recording would be cut into blocks, so the two agree."""
        if self.utterances == CONTEXT_BLOCK:
            self.states, self.adaptive, self.utterances = {}, None, 0


def cut_if_long(lattice: Lattice) -> list[Lattice]:
    """At nodes that every path crosses, and among those at the best path's pauses."""
    if lattice.nodes <= _MOST_WORDS or lattice.is_tree:
        return [lattice]
    path = best_path(lattice)
    arcs = path[lattice.word[path] > FINAL]
    arcs = arcs[~np.array(list(map(is_non_speech, lattice.spell(arcs))), bool)]
    if len(arcs) <= _MOST_WORDS:
        return [lattice]
    times = _SECONDS_FOR_A_WORD * (np.arange(len(arcs))[:, None] + np.arange(2.0))
    if lattice.times is not None and lattice.times.any():
        times = lattice.times[arcs]
    # The first such node after each word, and whether it comes before the next word.
    nodes = np.append(cut_nodes(lattice), lattice.nodes)
    after = nodes[np.searchsorted(nodes, lattice.target[arcs[:-1]])]
    gaps = np.flatnonzero(after <= lattice.source[arcs[1:]])
    chosen = pauses_to_cut(times[gaps, 1], times[gaps + 1, 0], times[0, 0])
    return split_at(lattice, after[gaps[chosen]])


def as_jobs(job: Job[Lattice], pieces: Iterable[Lattice], context: bool) -> Iterator[Job[Lattice]]:
    """To the later stages, each piece is an utterance that was read so."""
    for at, lattice in enumerate(pieces):
        utterance, follows = replace(job.utterance, lattice=lattice), context if at else job.follows
        yield replace(job, work=lattice, utterance=utterance, follows=follows, whole=job.utterance)


def joined_scores(pieces: Sequence[Scored]) -> Scored:
    """Each piece keeps the score of its end of sentence."""
    if len(pieces) == 1:
        return pieces[0]
    recalled = [each.recalled for each in pieces if each.recalled is not None]
    static = [each.static for each in pieces if each.static]
    return Scored(
        joined([each.lattice for each in pieces]),
        np.concatenate([each.labels for each in pieces]),
        np.concatenate([each.logp for each in pieces]),
        np.concatenate([each.known for each in pieces]),
        recalled=np.concatenate(recalled) if recalled else None,
        static=joined_scores(static) if static else None,
    )
