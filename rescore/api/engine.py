"""One search, kept for many calls and many threads."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from rescore.api.results import Result, results_of
from rescore.batch.plan import Plan
from rescore.lattice.utterance import Utterance
from rescore.lm.names import ModelName
from rescore.search.jobs import Job
from rescore.search.session import Session


class Engine:
    """Calls take turns, since models keep caches. What a recording leaves is in its `Session`."""

    def __init__(self, plan: Plan) -> None:
        self._search, self._turn = plan.judge().search, threading.Lock()
        self.settings = plan.settings
        self.names = _distinct_names(plan.settings.models)

    @property
    def looks_ahead(self) -> bool:
        """Whether later utterances would count, if they were known."""
        settings, backward = self.settings, self._search.mixture.mixing.reversed_columns
        return (settings.second_sweep and settings.dynamic) or (settings.context and bool(backward))

    def results(self, jobs: Iterable[Job]) -> dict[int, list[Result]]:
        """By each job's index."""
        with self._turn:
            return self._results(jobs)

    def results_after(self, memory: Session, utterance: Utterance) -> list[Result]:
        with self._turn:
            memory.make_room()
            job = Job(0, utterance, "", 0, follows=self.settings.context)
            results = self._results([job], memory)[0]
            memory.utterances += 1
            return results

    def _results(
        self, jobs: Iterable[Job], memory: Session | None = None
    ) -> dict[int, list[Result]]:
        search = self._search
        search.forget_spellings()
        return {x.index: results_of(x, search, self.names) for x in search.score(jobs, memory)}


def _distinct_names(models: Sequence[ModelName]) -> list[str]:
    names = [model.name if isinstance(model, Path) else str(model) for model in models]
    return [x if names.count(x) == 1 else f"{x}#{at}" for at, x in enumerate(names, 1)]
