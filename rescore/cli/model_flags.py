"""The flags that choose the models and override a config."""

from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.flags import Flags, flag
from rescore.cli.input_flags import InputFlags
from rescore.cli.options import PATH, SCALE, SIGNED, UNIT, Number, device_name, given
from rescore.lm.adaptive.rule import (
    DEFAULT_CACHE_WEIGHT,
    DEFAULT_DECAY,
    DEFAULT_RATES,
)
from rescore.lm.names import ModelName, model_name
from rescore.lm.placement import SCORING_PRECISIONS, Placement

if TYPE_CHECKING:
    from rescore.batch.plan import Plan
    from rescore.config import Config

_RATES = ("dynamic_rule", "dynamic_rate", "dynamic_decay", "cache_weight")
LEARNING_FLAGS = ("dynamic", *_RATES, "adapt_text")


def _numbers(
    kind: Number, context: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[float, ...] | None:
    if text is None:
        return None
    return tuple(kind.convert(each, parameter, context) for each in text.replace(",", " ").split())


def _weights(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[float, ...] | None:
    weights = _numbers(SCALE, context, parameter, text)
    if weights is not None and not any(weights):
        raise click.BadParameter("some weight must be above 0.")
    return weights


@dataclass
class ModelFlags(Flags):
    lm: tuple[ModelName, ...] = flag(
        "--lm",
        default=(),
        type=model_name,
        multiple=True,
        metavar="MODEL",
        help="ARPA, KenLM, a network, or hf:NAME_OR_FOLDER. Repeat it to mix.  "
        "[default: the bundled English pair]",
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
    exponents: tuple[float, ...] | None = flag(
        "--exponents",
        metavar="E1,E2,...",
        callback=partial(_numbers, Number(-10, 10)),
        help="Each model's log-linear weight, beside the interpolation. "
        "Below 0 it subtracts the model.  [default: 0]",
    )
    lm_scale: float | None = flag(
        "--lm-scale", type=SCALE, help="The weight of the new LM.  [default: suited to the input]"
    )
    word_penalty: float | None = flag(
        "--word-penalty",
        type=SIGNED,
        help="Added for each word; above 0 it favours long hypotheses.",
    )
    unit: str | None = flag(
        "--unit",
        type=UNIT,
        help="What penalties and errors count. char suits Chinese and Thai.  [default: word]",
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
        help="How far behind the best path the networks look; "
        "more is slower and better.  [default: 6]",
    )
    exact: bool | None = flag(
        "--exact/--pruned",
        help="Score every path in full; for lists and small lattices.  [default: pruned]",
    )
    dynamic: bool | None = flag(
        "--dynamic/--static", help="Learn from each recording as it is scored.  [default: static]"
    )
    dynamic_rule: str | None = flag(
        "--dynamic-rule",
        type=click.Choice(tuple(DEFAULT_RATES), case_sensitive=False),
        help="RMS-scaled steps that decay, or plain gradient descent.  [default: rms]",
    )
    dynamic_rate: float | None = flag(
        "--dynamic-rate", type=Number(0, 10), help="The step's size.  [default: suited to the rule]"
    )
    dynamic_decay: float | None = flag(
        "--dynamic-decay",
        type=Number(0, 1),
        help=f"How much of what rms learned each word undoes.  [default: {DEFAULT_DECAY}]",
    )
    cache_weight: float | None = flag(
        "--cache-weight",
        type=Number(0, 0.9),
        help=f"The most that goes to words heard before.  [default: {DEFAULT_CACHE_WEIGHT}]",
    )
    posteriors: bool | None = flag(
        "--posteriors/--no-posteriors",
        help="Learn less from doubtful words.  [default: posteriors]",
    )
    second_sweep: bool | None = flag(
        "--second-sweep/--one-sweep",
        help="With --dynamic, learn from the later utterances too.  [default: one sweep]",
    )
    adapt_text: Path | None = flag(
        "--adapt-text", type=PATH, help="Notes or slides to learn from before the speech."
    )
    boost: Path | None = flag(
        "--boost", type=PATH, help="Names and phrases to favour, one on each line."
    )
    boost_weight: float | None = flag(
        "--boost-weight",
        type=SCALE,
        help="For each listed word, in natural logs of the LM.  [default: 6]",
    )
    device: str = flag(
        "--device", type=device_name, metavar="DEVICE", default="cpu", help="cpu, cuda or cuda:N."
    )
    precision: str = flag(
        "--precision",
        type=click.Choice(SCORING_PRECISIONS, case_sensitive=False),
        default="fp32",
        help="Of the recurrent matrices. The others are less exact, and faster on some processors.",
    )

    @property
    def has_pipes(self) -> bool:
        return any(x and (str(x) == "-" or x.is_fifo()) for x in (self.adapt_text, self.boost))

    @property
    def placement(self) -> Placement:
        return Placement(self.device, self.precision)

    def settings(self) -> "Config":
        from rescore.config import Config
        from rescore.config_file import chosen_settings

        settings = chosen_settings(self.config, self.lm)
        for name, values in (("weights", self.weights), ("exponents", self.exponents)):
            if values is not None and len(values) != len(settings.models):
                raise click.UsageError(
                    f"There are {len(settings.models)} models and {len(values)} {name}."
                )
        if self.weights:
            settings = replace(settings, exponents=None)  # they were tuned beside other weights
        if self.dynamic_rule not in (None, settings.dynamic_rule):
            settings = replace(settings, dynamic_rate=None)  # it was the other rule's
        settings = replace(
            settings,
            **given(**{each.name: getattr(self, each.name, None) for each in fields(Config)}),
        )
        self._refuse_idle_flags(settings)
        if settings.exact and self.precision != "fp32":
            raise click.UsageError(f"--exact is in fp32, not {self.precision}.")
        return settings

    def _refuse_idle_flags(self, settings: "Config") -> None:
        for names, is_active, needed in (
            (_RATES, settings.adapts, "--dynamic or --adapt-text"),
            (("posteriors", "second_sweep"), settings.dynamic, "--dynamic"),
            (("boost_weight",), settings.boost, "--boost"),
        ):
            for name in names:
                if getattr(self, name) is not None and not is_active:
                    raise click.UsageError(f"--{name.replace('_', '-')} needs {needed}.")

    def plan(self, source: InputFlags) -> "Plan":
        from rescore.batch.plan import Plan

        return Plan(self.settings(), self.placement, self.old_lm, source.symbols, source.keep_going)
