"""What `learn` adds to: an earlier config, the files beside it, and the user's edits to them."""

import hashlib
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rescore.api.command import beside
from rescore.api.options.speech import LearnOptions
from rescore.api.setup import config_of
from rescore.api.tune import is_listing
from rescore.config import Config
from rescore.config.file import read_config
from rescore.lm.names import ModelName
from rescore.pipeline.correction.rules import Rule, plain
from rescore.tuning.learning import CORRECTIONS, DISCRIMINATIVE, HISTORY, PARTS, REFERENCES
from rescore.tuning.learning.edits import (
    EDITABLE,
    Edits,
    Entries,
    comments_of,
    entries_in,
    hides_edits,
    table_of,
)
from rescore.tuning.learning.history import Entry, Merged, merged, read_history
from rescore.tuning.learning.vocabulary import Lessons
from rescore.utils.errors import InputError
from rescore.utils.reading import read_text

_OLDER = "earlier.bin"  # a model of references that no history holds
_TEXT = "text.bin"
_OLDER_SHARE = 0.2  # of the mixture, if it had none
_ABOUT = "\n# For `rescore learn`: how it came by these weights, so that it knows your edits.\n"
_ORIGIN = re.compile(r"(?m)^# vocabulary (\d{1,12}), weights (\w+), from (\w+)\s*$")
_ENDING = re.compile(rf"(\.\d+)?\.(?:{'|'.join(map(re.escape, PARTS.values()))})$")
_FITTED = (
    *("models", "weights", "exponents", "lm_scale", "word_penalty", "old_lm_weight"),
    *("unseen_words", "shortlist", "cautious", "calibration"),
)


class Origin(NamedTuple):
    """A comment in a config that `learn` wrote."""

    vocabulary: int = 0  # of the references that the weights were fitted on, if they were
    weights: str = ""  # a digest of them, as they were written
    base: str = "none"  # digests of the `--config` that it started from, and of its table

    @classmethod
    def of(cls, source: Path | Mapping[str, Any] | None) -> "Origin":
        """The defaults, if a config has no such comment."""
        text = read_text(source) if isinstance(source, Path) and source.is_file() else ""
        match = _ORIGIN.search(text)
        return cls(int(match[1]), match[2], match[3]) if match else cls()


class Earlier:
    """The config that `learn` starts from, and all that it and the output have learned.

    That is `--config`, unless the output has already grown from the same one. Without `--config`
    it is the output, or else the default. Copies of files go to `folder`.
    """

    def __init__(self, options: LearnOptions, folder: Path) -> None:
        output, source = options.output, options.config
        if isinstance(source, Path) and source.resolve() == output.resolve():
            source = None
        own = read_config(output) if output.is_file() and read_text(output).strip() else None
        given = None if source is None else read_config(source)
        configs = [each for each in (own, given) if each]
        self.replaceable = set[Path]()
        self.history = self._read_histories(configs, output)
        for config, name in ((own, output), (given, source)):
            if config and not self.history and Origin.of(name).weights:
                _check_not_moved(config)
        self.comments = _comments_in(output) if own else ""

        start, self.origin = own, Origin.of(output)
        base = _digest_of_base(source, given) if given else self.origin.base
        if own and own.corrections and own.corrections.exists() and base == self.origin.base:
            configs = [own]  # its tables took in the others, and may have been edited since
        self.edits = {part: self._read_edits(part, configs, options) for part in EDITABLE}
        self.table = table_of(self.edits[CORRECTIONS].learned | self.edits[CORRECTIONS].entries)
        if given and base.partition("_")[0] != self.origin.base.partition("_")[0]:
            start = self._rebased(own, given, source)
        self.origin = self.origin._replace(base=base)
        self.has_edited_weights = bool(start and self.origin.weights not in ("", _weights(start)))
        if not self.origin.weights:  # an earlier release wrote it
            self.origin = self.origin._replace(vocabulary=len(self.table.words))

        # The files that the new config may go on naming.
        self.lasting = config = self._with_options(start, options)
        is_settled = self.has_edited_weights or bool(self.origin.weights and self.origin.vocabulary)
        self.leaves_out_text = is_settled and not _ending_in(config, PARTS[REFERENCES])
        config = without_models(config, [x for x in _learned_models(config) if not x.exists()])
        config = replace(config, models=tuple(self._kept(config, folder)))
        for part, edits in self.edits.items():
            path = folder / f"earlier.{PARTS[part]}" if edits.learned or edits.entries else None
            if path:
                edits.write(edits.learned, path)
            config = config.overridden({part: path})
        self.config = config

    @property
    def weighted_parts(self) -> Iterator[str]:
        """The tables in which weights were learned, which suit only some weights of the config."""
        rules = (x for x in self.edits[CORRECTIONS].learned.values() if isinstance(x, Rule))
        yield from [CORRECTIONS] * any(rule.weight is not None for rule in rules)
        yield from [DISCRIMINATIVE] * bool(self.edits[DISCRIMINATIVE].learned)

    def carried(self, learned: Entries, history: Merged) -> Entries:
        """The entries of a table of corrections that the history will not give again.

        A rule goes if only the replaced version of a transcript had its words.
        """
        given = entries_in(Lessons(self.history).table())
        withdrawn = _words_of(history.replaced) - _words_of(history.entries)

        def is_withdrawn(entry: Rule | str) -> bool:
            words = plain(entry.meant if isinstance(entry, Rule) else entry.split())
            return not withdrawn.isdisjoint(words)

        return {x: y for x, y in learned.items() if x not in given and not is_withdrawn(y)}

    def with_older_models(self, fitted: Config) -> Config:
        """A fit is made without the models of earlier references, which then get their shares."""
        config = self.config
        for model in _ending_in(config, _OLDER):
            shares, at = config.weights, config.models.index(model)
            share = round(shares[at] / sum(shares), 4) if shares else _OLDER_SHARE
            fitted = fitted.with_model_added(model, min(share, _OLDER_SHARE))
        return fitted

    def footer(self, origin: Origin, written: Config) -> str:
        """The comment for the new config. Weights that were edited go on counting as the user's."""
        weights = origin.weights if self.has_edited_weights else _weights(written)
        return f"{_ABOUT}# vocabulary {origin.vocabulary}, weights {weights}, from {origin.base}\n"

    def _read_histories(self, configs: list[Config], output: Path) -> list[Entry]:
        named = (x for each in configs for x in (each.corrections, *each.models))
        paths = [*(_history_of(x) for x in named if isinstance(x, Path)), beside(output, HISTORY)]
        history = list[Entry]()
        for path in reversed({x.resolve(): None for x in reversed(paths) if x and x.is_file()}):
            entries = read_history(path)
            history = merged(history, entries).entries if history else entries
        if beside(output, HISTORY).is_file():  # all of this model can be made again
            self.replaceable.add(beside(output, PARTS[REFERENCES]))
        return history

    def _read_edits(self, part: str, configs: list[Config], options: LearnOptions) -> Edits:
        """Without fingerprints, all of a table of corrections counts as the user's."""
        edits, usual = Edits(part), beside(options.output, PARTS[part])
        paths = [getattr(each, part) for each in configs]
        if usual.is_file() and (usual.resolve() in paths or part in options.parts):
            is_named = usual.resolve() in paths
            if is_named or part == CORRECTIONS or not hides_edits(part, usual):
                paths.insert(0, usual)
                self.replaceable.add(usual)
        for path in {x.resolve(): x for x in paths if x}.values():
            if path.exists() or not _ENDING.search(path.name):  # a deleted one is learned again
                edits.add(path, is_learned=part == DISCRIMINATIVE and hides_edits(part, path))
        return edits

    def _rebased(self, own: Config | None, given: Config, source: Any) -> Config:
        """A new `--config`, with the output's weights if its tables need them."""
        is_learned = _learned_models(given) or given.discriminative or Origin.of(source).weights
        is_needed = any(self.weighted_parts) and not is_learned
        if own and is_needed and _general_models(own) == _general_models(given):
            return replace(given, **{name: getattr(own, name) for name in _FITTED})
        self.origin = Origin.of(source)
        is_edited = self.origin.weights not in ("", _weights(given))
        for model in _older_models(own) if own and not _older_models(given) else ():
            given = given.with_model_added(model, _OLDER_SHARE)
        if self.origin.weights and not is_edited:
            self.origin = self.origin._replace(weights=_weights(given))
        return given

    def _with_options(self, start: Config | None, options: LearnOptions) -> Config:
        """`--lm` and `--text` replace the models that they gave before, but no learned one."""
        if start is None:
            return config_of(replace(options, config=None))
        learned, texts = _learned_models(start), _ending_in(start, _TEXT)
        if options.lm and _general_models(start) != [name.resolve() for name in options.lm]:
            older = _older_models(start)
            start = without_models(start, [*learned, *texts]).with_models(options.lm)
            for model in older:
                start = start.with_model_added(model, _OLDER_SHARE)
            self.origin, self.has_edited_weights = self.origin._replace(vocabulary=0), False
        elif options.text:
            start = without_models(start, texts)
        return config_of(options, start)

    def _kept(self, config: Config, folder: Path) -> Iterator[ModelName]:
        """The models. One of references that no history holds is copied, to be kept as it is."""
        for at, model in enumerate(config.models):
            if isinstance(model, Path) and model in _older_models(config):
                (folder / str(at)).mkdir()
                self.replaceable.update(_ending_in(Config(models=(model,)), PARTS[REFERENCES]))
                model = Path(shutil.copyfile(model, folder / str(at) / _OLDER))
            yield model


def without_learned(config: Config) -> Config:
    """The config without the tables, and without the models of references."""
    config = without_models(config, _learned_models(config))
    return replace(config, corrections=None, discriminative=None)


def without_models(config: Config, unwanted: Collection[ModelName]) -> Config:
    """The other models share the weight of those. A config keeps its only ones."""
    places = [at for at, model in enumerate(config.models) if model not in unwanted]
    if len(places) in (0, len(config.models)):
        return config

    def shared(weights: tuple[float, ...]) -> tuple[float, ...]:
        total = sum(weights[at] for at in places)
        return tuple(round(weights[at] / total, 5) if total else 1.0 for at in places)

    def kept(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(values[at] for at in places)

    shortlist = config.shortlist
    return replace(
        config,
        models=kept(config.models),
        weights=config.weights and shared(config.weights),
        exponents=config.exponents and kept(config.exponents),
        shortlist=shortlist
        and replace(
            shortlist, weights=shared(shortlist.weights), exponents=kept(shortlist.exponents)
        ),
    )


def _ending_in(config: Config, ending: str) -> list[Path]:
    paths = (x for x in config.models if isinstance(x, Path))
    return [x for x in paths if x.name == ending or x.name.endswith(f".{ending}")]


def _learned_models(config: Config) -> list[Path]:
    return [x for ending in (PARTS[REFERENCES], _OLDER) for x in _ending_in(config, ending)]


def _history_of(part: Path) -> Path | None:
    """The history beside a learned file, if there is one. So a config may be renamed.

    A number in the name is the config's own, as in `mine.2.toml`, or else was added to free it.
    """
    if not _ENDING.search(part.name):
        return None
    names = (_ENDING.sub(f"{number}.{HISTORY}", part.name) for number in (r"\1", ""))
    return next(filter(Path.is_file, map(part.with_name, names)), None)


def _check_not_moved(config: Config) -> None:
    """Refuses a config that has lost all its learned files, which would start afresh unnoticed."""
    tables = (x for x in (config.corrections, config.discriminative) if x)
    paths = [x for x in (*tables, *_learned_models(config)) if _ENDING.search(x.name)]
    if paths and not any(x.exists() for x in paths):
        raise InputError(
            "this is missing, as is all that the config learned; move those files with it, or "
            "delete it to start afresh",
            paths[0],
        )


def _comments_in(config: Path) -> str:
    """The lines of the user's own comments."""
    comments = (f"{x[0].rstrip()}\n" for x in comments_of(read_text(config)))
    return "".join(
        x for x in comments if not (_ORIGIN.match(x) or x == _ABOUT[1:] or is_listing(x))
    )


def _older_models(config: Config) -> list[Path]:
    """The models of references that no history holds, and that cannot be made again."""
    return [x for x in _learned_models(config) if not _history_of(x)]


def _words_of(entries: list[Entry]) -> set[str]:
    return {word for each in entries for word in plain(each.corrected.split())}


def _general_models(config: Config) -> list[ModelName]:
    """Those that neither `learn` nor `--text` made."""
    made = [*_learned_models(config), *_ending_in(config, _TEXT)]
    return [name.resolve() for name in config.models if name not in made]


def _weights(config: Config) -> str:
    """A digest of the weights, however their numbers were typed."""
    exponents = config.exponents if any(config.exponents or ()) else ()
    scalars = config.lm_scale, config.word_penalty, config.old_lm_weight
    numbers = [*(config.weights or ()), *(exponents or ()), *scalars]
    return _digest_of(None, [None if x is None else x + 0.0 for x in numbers])


def _digest_of_base(source: object, config: Config) -> str:
    """Of a `--config`, and after `_` of its table of corrections, which may change by itself."""
    return f"{_digest_of(source, config)}_{_digest_of(config.corrections, None)}"


def _digest_of(source: object, value: object) -> str:
    """Of the file, if the value came from one."""
    content = ascii(value).encode()
    if isinstance(source, Path) and source.is_file():
        content = source.read_bytes()
    return hashlib.sha256(content).hexdigest()[:12]
