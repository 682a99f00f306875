"""All that a process needs to make its own judge."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rescore.batch.evaluate import Judge
from rescore.config import Config
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.reduction import Reduction
from rescore.lm.placement import ON_CPU, Placement
from rescore.metrics.evaluation import Evaluation
from rescore.parallel.executor import Recipe
from rescore.parallel.shards import Shards
from rescore.search.old_lm import OldLm
from rescore.search.pipeline import Pipeline, Wanted


@dataclass(frozen=True)
class Plan:
    settings: Config
    placement: Placement = ON_CPU
    old_lm: Path | None = None
    symbols: Symbols | None = None
    keep_going: bool = False
    evaluation: Evaluation | None = None
    reduction: Reduction = field(default_factory=Reduction)
    explains: bool = False  # each verdict, for a report

    def judge(self) -> Judge:
        wanted = Wanted.LIKELY_PATHS if self.reduction.is_one_path else Wanted.ALL_PATHS
        search = Pipeline(
            self.settings.load_mixture(self.placement),
            self.settings,
            OldLm(self.old_lm, self.symbols) if self.old_lm else None,
            Wanted.BEST_PATH if self.reduction.is_best_path else wanted,
        )
        return Judge(search, self.evaluation, self.reduction, self.keep_going, self.explains)

    def for_rank(self, shards: Shards) -> "Plan":
        return replace(self, placement=replace(self.placement, shards=shards))

    def recipe(self, shards: Shards) -> Recipe[Judge]:
        return partial(Plan.judge, self.for_rank(shards))
