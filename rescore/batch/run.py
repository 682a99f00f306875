"""One whole run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rescore.batch.blocks import Block, in_tasks
from rescore.batch.evaluate import Judge, Result
from rescore.batch.fingerprint import fingerprint
from rescore.batch.plan import Plan
from rescore.batch.progress import ProgressFile, open_progress
from rescore.batch.stats import RunReport, UtteranceStats
from rescore.config import Config
from rescore.formats.collection import Collection
from rescore.formats.registry import Holds
from rescore.lattice.utterance import Utterance
from rescore.parallel.executor import Layout, open_executor
from rescore.spool import Spool

logger = logging.getLogger(__name__)


class Run:
    """Making one rescores the blocks. It then gives their results, in the order of the input."""

    def __init__(
        self,
        plan: Plan,
        collection: Collection,
        blocks: list[Block],
        layout: Layout,
        progress: ProgressFile | None = None,
    ) -> None:
        self._results: Spool[Utterance] = Spool()
        self._verdicts: dict[int, UtteranceStats] = {}
        warn_of_one_recording(collection, plan.settings)
        if progress:
            blocks = self._unfinished(blocks, progress, plan.explains)
        with open_executor(layout, plan.recipe) as executor:
            for result in executor.share(
                Judge.results, in_tasks(blocks, collection, executor.workers)
            ):
                self._keep(result)
                if progress:
                    progress.add(result)
        self.tally = RunReport(self._verdicts.values())
        self.tally.warn()

    def __iter__(self) -> Iterator[Utterance]:
        return (self._results[verdict.index] for verdict in self.tally.verdicts)

    def _keep(self, result: Result) -> None:
        utterance, verdict = result
        self._results[verdict.index], self._verdicts[verdict.index] = utterance, verdict

    def _unfinished(
        self, blocks: list[Block], progress: ProgressFile, explains: bool
    ) -> list[Block]:
        unexplained = set()
        for utterance, verdict in progress.earlier_results():
            if explains and not verdict.explanation:
                unexplained.add(verdict.index)
            else:
                self._keep((utterance, verdict))
        if again := unexplained - self._verdicts.keys():
            logger.info("%d utterances were done without --report, and are done again", len(again))
        left = [block for block in blocks if not self._verdicts.keys() >= set(block.members)]
        if len(left) < len(blocks):
            waiting, in_all = (sum(len(x.members) for x in some) for some in (left, blocks))
            logger.info("resuming: %d of %d utterances are done", in_all - waiting, in_all)
        return left


@contextmanager
def rescoring(
    plan: Plan,
    collection: Collection,
    blocks: list[Block],
    layout: Layout,
    output: Path | None,
    resume: bool,
) -> Iterator[Run]:
    """Progress is kept beside `output`, if there is one, until the block has written it.

    Whole lattices take much time and room to keep, so that is done only when asked for.
    """
    if not output or (plan.reduction.holds is Holds.LATTICE and not resume):
        yield Run(plan, collection, blocks, layout)
        return
    run = fingerprint(plan, collection, blocks)
    with open_progress(output, run, collection, resume=resume, explains=plan.explains) as progress:
        yield Run(plan, collection, blocks, layout, progress)


def warn_of_one_recording(collection: Collection, settings: Config) -> None:
    if (settings.context or settings.dynamic) and collection.is_one_guessed_recording:
        logger.warning(
            "the ids suggest that all %d utterances are one recording; "
            "if they are not, give --recordings",
            len(collection),
        )
