"""What passes between the stages: jobs in the order spoken, their work, and their results.

A long utterance is several jobs, each the context of the next.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from rescore.config import Config
from rescore.lattice.cuts import joined
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import NO_LABEL, best_path
from rescore.lattice.utterance import Utterance
from rescore.lm.adaptive.session import AdaptiveSession
from rescore.lm.interface import CONTEXT_BLOCK, States, Trace
from rescore.lm.mixture import Mixture
from rescore.pipeline.recurring import RareWordCache
from rescore.pipeline.weighting import with_new_lm
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.errors import InputError

Work = TypeVar("Work", covariant=True)
Next = TypeVar("Next")

SEARCHED = -1  # in `Session.states`, the key of the models that push forward together


@dataclass(frozen=True)
class Labelled:
    """A lattice, and `[arcs]` of labels: the entries of a word table that the models score.

    An arc with NO_LABEL bypasses the models.
    """

    lattice: Lattice
    labels: Ints

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Estimated(Labelled):
    """A labelled lattice with its best arc scores so far, which prune and choose histories."""

    estimate: Floats  # [arcs]


@dataclass(frozen=True)
class Scored(Labelled):
    """A labelled lattice with each model's scores. `logp` and `known` are `[arcs, models]`.

    The lattice still has the first pass's scores, so any weights can be applied to it.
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
        """The lattice with the mixture's scores as its LM, under the config's weights."""
        mixed = mixture.mix(self.logp, self.known, self.recalled)
        return with_new_lm(config, self.lattice, np.where(self.labels == NO_LABEL, 0.0, mixed))


Sized = TypeVar("Sized", bound=Lattice | Labelled)


@dataclass(frozen=True)
class Job(Generic[Work]):
    """An utterance, or a segment of one, on its way through the pipeline.

    Each stage takes jobs with one type of work, and gives them back with another.
    """

    work: Work
    utterance: Utterance  # as it was read
    index: int = 0  # in the input
    recording: str = ""
    block: int = 0  # the index of its first utterance
    follows: bool = False  # whether the job before is its context
    whole: Utterance | None = None  # what was read, if `utterance` is a segment or a search of that

    def holding(self, work: Next) -> "Job[Next]":
        """The same job, with the next stage's work."""
        place = self.index, self.recording, self.block, self.follows
        return Job(work, self.utterance, *place, self.whole)

    def failing(self, reason: str) -> "Job[InputError]":
        """The same job, with an error that names its utterance as its work."""
        return self.holding(self.utterance.error(reason))


# A job that a stage cannot do leaves the pipeline for this list.
Faults: TypeAlias = list[Job[InputError]]


@dataclass(frozen=True)
class Rescored:
    """What the pipeline gives for one utterance."""

    index: int  # in the input
    recording: str
    utterance: Utterance  # as it was read
    lattice: Lattice  # with the new scores and weights; as it was read, if there is a fault
    outcome: Scored | InputError
    choices: Lattice  # the utterance's own, or what its decoder found

    @property
    def fault(self) -> InputError | None:
        """Why it could not be rescored, or None."""
        return self.outcome if isinstance(self.outcome, InputError) else None

    @property
    def scored(self) -> Scored:
        """Each model's score on each arc of `lattice`. Asking for it raises any fault."""
        if isinstance(self.outcome, InputError):
            raise self.outcome
        return self.outcome

    @cached_property
    def best_path(self) -> Ints:
        """The arcs of the transcript."""
        return best_path(self.lattice)


@dataclass
class Session:
    """What one recording carries from call to call: the models' states, and their adaptation."""

    # After the last best path: the search's state, and that of each n-best model by its column.
    states: dict[int, States] = field(default_factory=dict)
    adaptive: AdaptiveSession | None = None
    rare: RareWordCache = field(default_factory=RareWordCache)
    utterances: int = 0

    def make_room(self) -> None:
        """Starts afresh where a whole recording would be cut into blocks, so the two agree."""
        if self.utterances == CONTEXT_BLOCK:
            self.states, self.adaptive, self.rare, self.utterances = {}, None, RareWordCache(), 0


def alone(utterance: Utterance, index: int = 0) -> Job[Lattice]:
    """A job without context."""
    return Job(utterance.lattice, utterance, index, block=index)


def as_jobs(
    job: Job[Lattice], segments: Iterable[Lattice], context: bool
) -> Iterator[Job[Lattice]]:
    """A job for each segment of an utterance. With `context`, each follows the one before."""
    for at, lattice in enumerate(segments):
        utterance, follows = replace(job.utterance, lattice=lattice), context if at else job.follows
        yield replace(job, work=lattice, utterance=utterance, follows=follows, whole=job.utterance)


def with_context(jobs: Iterable[Job[Work]]) -> Iterator[Job[Work]]:
    """Clears `follows` on a job if all those before it in its block had faults."""
    block = None
    for job in jobs:
        yield replace(job, follows=False) if job.follows and job.block != block else job
        block = job.block


def in_batches(
    jobs: Iterable[Job[Sized]], most_arcs: int, *, whole_contexts: bool = False
) -> Iterator[list[Job[Sized]]]:
    """Groups jobs in order, up to `most_arcs` at a time. A larger job is alone.

    With `whole_contexts`, a job is never parted from the one that it follows.
    """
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


def joined_scores(segments: Sequence[Scored]) -> Scored:
    """Concatenates the segments of an utterance. Each keeps its end of sentence's score."""
    if len(segments) == 1:
        return segments[0]
    recalled = [each.recalled for each in segments if each.recalled is not None]
    static = [each.static for each in segments if each.static]
    return Scored(
        joined([each.lattice for each in segments]),
        np.concatenate([each.labels for each in segments]),
        np.concatenate([each.logp for each in segments]),
        np.concatenate([each.known for each in segments]),
        recalled=np.concatenate(recalled) if recalled else None,
        static=joined_scores(static) if static else None,
    )
