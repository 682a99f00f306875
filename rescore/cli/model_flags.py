"""The flags that choose the models and override a config."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore import bundled
from rescore.cli.flags import Flags, flag
from rescore.cli.input_flags import InputFlags
from rescore.cli.options import PATH, SCALE, SIGNED, Number, given
from rescore.cli.process import reuse_freed_memory

if TYPE_CHECKING:
    from rescore.search.search import Search
    from rescore.search.settings import Settings


def _weights(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[float, ...] | None:
    if text is None:
        return None
    weights = tuple(
        SCALE.convert(field, parameter, context) for field in text.replace(",", " ").split()
    )
    if not any(weights):
        raise click.BadParameter("some weight must be above 0.")
    return weights


@dataclass
class ModelFlags(Flags):
    lm: tuple[Path, ...] = flag(
        "--lm",
        default=(),
        type=PATH,
        multiple=True,
        metavar="MODEL",
        help="ARPA, KenLM or a network. Repeat it to mix.  [default: the bundled English pair]",
    )
    config: Path | None = flag(
        "--config", type=PATH, help="Models and settings, as `tune` writes them."
    )
    old_lm: Path | None = flag(
        "--old-lm", type=PATH, help="The LM inside Kaldi's lattices: ARPA, G.fst or G.carpa."
    )
    weights: tuple[float, ...] | None = flag(
        "--weights",
        metavar="W1,W2,...",
        callback=_weights,
        help="One for each model.  [default: n-grams share 0.25, networks 0.75]",
    )
    lm_scale: float | None = flag(
        "--lm-scale", type=SCALE, help="The weight of the new LM.  [default: suited to the input]"
    )
    word_penalty: float | None = flag(
        "--word-penalty",
        type=SIGNED,
        help="Added for each word; above 0 it favours long hypotheses.",
    )
    old_lm_weight: float | None = flag(
        "--old-lm-weight",
        type=SIGNED,
        help="The weight of the input's own LM scores.  [default: 0]",
    )
    log_linear: bool | None = flag(
        "--log-linear/--linear", help="How to interpolate the models.  [default: linear]"
    )
    raw_unk: bool | None = flag(
        "--raw-unk/--share-unk",
        help="Give an unknown word all of <unk>'s probability, as Kaldi does.  [default: share it]",
    )
    context: bool | None = flag(
        "--context/--no-context", help="Let networks hear the sentences before.  [default: context]"
    )
    beam: float | None = flag(
        "--beam",
        type=Number(0, 1000),
        help="How far behind the best path the networks look in a lattice; "
        "more is slower and better.  [default: 6]",
    )
    exact: bool | None = flag(
        "--exact/--pruned", help="Score every path in full; for small lattices.  [default: pruned]"
    )

    def settings(self) -> "Settings":
        from rescore.search.config import read_config
        from rescore.search.settings import Settings

        if self.lm and not self.config:
            settings = Settings(self.lm)
        else:
            settings = read_config(self.config or bundled.CONFIG)
        if self.lm:
            settings = settings.with_models(self.lm)
        if self.weights and len(self.weights) != len(settings.models):
            raise click.UsageError(
                f"There are {len(settings.models)} models and {len(self.weights)} weights."
            )
        return replace(
            settings,
            **given(**{each.name: getattr(self, each.name, None) for each in fields(Settings)}),
        )

    def search(self, source: InputFlags) -> "Search":
        from rescore.search.old_lm import OldLm
        from rescore.search.search import Search

        reuse_freed_memory()
        settings = self.settings()
        return Search(
            settings.load_mixture(),
            settings,
            OldLm(self.old_lm, source.symbols) if self.old_lm else None,
        )
