"""The steps that lead from the data to each cell of a recipe's table."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rescore.config import Config
from rescore.research.recipes.recipe import NETWORKS, Flags, Measure, Recipe, Row
from rescore.research.recipes.steps import (
    Argument,
    Data,
    Source,
    Step,
    copy_config_beside,
    write_excerpt,
    write_without_ids,
)
from rescore.tuning.learning import HISTORY, PARTS
from rescore.utils.errors import InputError, quote
from rescore.utils.options import options_of

logger = logging.getLogger(__name__)

_SUFFIXES = {"ngram": ".bin", **dict.fromkeys(("classes", "interpolated", "joint"), ".counts")}
_FOR_MIX = {"log-linear", "linear", "raw-unk", "share-unk", "context", "normalize", "verbatim"}
_FOR_SPEECH = {
    *("lm-scale", "word-penalty", "old-lm-weight", "exponents", "beam", "mbr", "posteriors"),
    *("second-sweep", "boost", "boost-weight", "old-lm", "words", "recordings", "keep-going"),
    *("near-misses", "corrections", "discriminative", "calibration", "cautious", "from"),
    *("first-pass-scale", "word-aligned", "frame-shift", "tokens", "blank", "manifest"),
    *("list-size", "normalizer", "ref-from", "ignore-non-speech", "only-present", "nbest"),
}
_OFF = {x.flag: x.off for x in options_of(Config).values() if x.off}
_TURNED_OFF = {off[2:]: flag[2:] for flag, off in _OFF.items()}


class Plan:
    """A recipe's steps, in order, with the last one of each model and each cell.

    A quick one trains for one epoch on the start of each text, and tunes nothing.
    """

    def __init__(self, recipe: Recipe, data: Data, *, quick: bool) -> None:
        recipe = _for_data(recipe, data)
        self.recipe, self.data, self.quick = recipe, data, quick
        self.models: dict[str, Step] = {}
        self.cells = {
            (row.name, name): step
            for row in recipe.rows
            for name, measure in recipe.measures.items()
            if (step := self._cell(row, measure))
        }
        wanted = [*self.models.values(), *self.cells.values()]
        self.steps = list(dict.fromkeys(each for step in wanted for each in step.lineage))

    def _cell(self, row: Row, measure: Measure) -> Step | None:
        if measure.text:
            return (
                self._perplexity(row, measure) if row.models and not row.trains_on_speech else None
            )
        if not (transcripts := self._transcripts(row, measure)):
            return None
        baseline = self.recipe.baseline_of(row)
        other = baseline and self._transcripts(baseline, measure)
        against = ("--against", other) if other else ()
        arguments = (
            "wer",
            self.data.one(f"{measure.speech}.ref.txt"),
            transcripts,
            *against,
            *_unit(measure),
        )
        return Step(f"count the errors of {row.name} on {measure.speech}", arguments, "", True)

    def _perplexity(self, row: Row, measure: Measure) -> Step:
        text: Source | Step = self.data.one(str(measure.text))
        if measure.has_ids:
            label = f"take the ids off {measure.text}"
            text = Step(label, ("words", text), ".txt", action=write_without_ids)
        system = self._system(row)
        given = (row.flags | row.untuned_flags).items()
        flags = {k: x for k, x in given if _TURNED_OFF.get(k, k) not in _FOR_SPEECH}
        if row.fit_on:
            own = self._flags({name: flags[name] for name in flags.keys() & _FOR_MIX})
            arguments = "mix", self.data.one(row.fit_on), *system, *own, *_unit(measure)
            system = "--config", _scoring(f"fit the weights of {row.name}", arguments, ".toml")
        label = f"find the perplexity of {row.name} on {measure.text}"
        return _scoring(label, ("ppl", text, *system, *self._flags(flags), *_unit(measure)), "")

    def _transcripts(self, row: Row, measure: Measure) -> Source | Step | None:
        speech, own = self.data.one(str(measure.speech)), f"{measure.speech}.first-pass.txt"
        if row.first_pass:
            label, arguments = f"read the first pass of {speech.name}", ("--to", "text")
            converted = Step(label, ("convert", speech, *arguments), ".txt")
            return self.data.one(own) if self.data.has(own) else converted
        # What was trained on the development set says nothing by its errors there.
        is_unfit = row.trains_on_speech and (self.quick or measure.speech == measure.tune_on)
        if is_unfit or not row.models:
            return None
        system = (
            *self._system(self._guided(row, measure.guide)),
            *self._flags(row.flags),
            *_unit(measure),
        )
        if not self.quick:
            system = "--config", self._config(row, system, str(measure.tune_on))
        running = "run", speech, *system, *self._flags(row.untuned_flags)
        return _scoring(f"rescore {speech.name} with {row.name}", running, ".txt")

    def _config(self, row: Row, system: tuple[Argument, ...], tune_on: str) -> Step:
        dev = self.data.one(tune_on), "--ref", self.data.one(f"{tune_on}.ref.txt")
        if row.learn is not None:
            learning = "learn", *dev, *system, *self._flags(row.learn)
            learned = _scoring(f"learn {row.name} from {tune_on}", learning, ".toml")
            return replace(learned, beside=tuple(f".{name}" for name in (*PARTS.values(), HISTORY)))
        tuned = _scoring(f"tune {row.name} on {tune_on}", ("tune", *dev, *system), ".toml")
        if not row.mwer:
            return tuned
        start = "--init", self._model(row.mwer), "--config", tuned
        training = "train", "rnn", *dev, "--objective=mwer", *start, *self._flags(row.mwer_flags)
        label = f"fine-tune {row.mwer} on {tune_on}"
        network = Step(label, training, ".rnn", takes_device=True, beside=(".rnn.toml",))
        label = f"take the weights of {row.name}"
        return Step(label, ("weights", network), ".toml", action=copy_config_beside)

    def _guided(self, row: Row, guide: str | None) -> Row:
        """A measure's `guide` only prunes the lattices, for networks without an n-gram model."""
        if not guide or any(self.recipe.models[name].train not in NETWORKS for name in row.models):
            return row
        if row.learn is not None:
            raise InputError(f"row {quote(row.name)}: learn takes no guide; add it to the models")
        weights = row.weights or [1] * len(row.models)
        return replace(row, models=[guide, *row.models], weights=[0, *weights])

    def _system(self, row: Row) -> tuple[Argument, ...]:
        models = [part for name in row.models for part in ("--lm", self._model(name))]
        weights = [f"--weights={','.join(map(str, row.weights))}"] if row.weights else []
        return *models, *weights

    def _model(self, name: str) -> Step:
        model = self.recipe.models[name]
        is_network, flags = model.train in NETWORKS, dict(model.flags)
        if is_network:
            flags |= {"seed": model.seed} | ({"epochs": 1} if self.quick else {})
        if is_network or model.train in ("interpolated", "joint"):
            flags["valid"] = {"data": self.recipe.texts[model.text].valid}
        arguments = "train", model.train, *self._text(model.text), *self._flags(flags)
        suffix = _SUFFIXES.get(model.train, ".rnn")
        self.models[name] = Step(f"train {name}", arguments, suffix, takes_device=is_network)
        return self.models[name]

    def _text(self, name: str) -> tuple[Argument, ...]:
        text = self.recipe.texts[name]
        files = tuple(each for pattern in text.files for each in self.data.matching(pattern))
        if not (words := text.quick_words if self.quick else text.words):
            return files
        label, action = f"take {words:,} words of {name}", partial(write_excerpt, words)
        return (Step(label, ("excerpt", str(words), *files), ".txt", action=action),)

    def _flags(self, flags: Flags) -> Iterator[Argument]:
        for name, value in sorted(flags.items()):
            if isinstance(value, bool):
                yield f"--{name}" if value else _OFF.get(f"--{name}", f"--no-{name}")
            elif isinstance(value, dict):
                yield from (f"--{name}", self.data.one(value["data"]))
            else:
                yield f"--{name}={value}"


def _for_data(recipe: Recipe, data: Data) -> Recipe:
    """Without the optional measures whose files are not all there."""
    measures = {}
    for name, measure in recipe.measures.items():
        sets = (f"{x}{end}" for x in (measure.speech, measure.tune_on) for end in ("", ".ref.txt"))
        missing = [
            file for file in ([measure.text] if measure.text else sets) if not data.has(file)
        ]
        if measure.optional and missing:
            logger.info("leaving out %s, as the data lacks %s", quote(name), quote(missing[0]))
        else:
            measures[name] = measure
    return replace(recipe, measures=measures)


def _unit(measure: Measure) -> list[str]:
    return [f"--unit={measure.unit}"] if measure.unit else []


def _scoring(label: str, arguments: tuple[Argument, ...], suffix: str) -> Step:
    return Step(label, arguments, suffix, has_summary=True, takes_device=True)
