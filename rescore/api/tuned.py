"""What `tune` and `learn` write: a config, the files that it names, a summary and a report."""

import hashlib
import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from rescore.api.boost_list import boost_summary
from rescore.api.counting import name_of
from rescore.api.files import beside
from rescore.api.inputs import Input
from rescore.api.options.speech import TuneOptions
from rescore.batch.confidences import calibrated
from rescore.batch.spec import RunSpec
from rescore.config import Config
from rescore.config_file import STORED, write_config
from rescore.formats.collection import Collection
from rescore.metrics.evaluation import Evaluation
from rescore.report.records import TuneSummary
from rescore.report.summary import run_summary, tuned_summary
from rescore.report.terminal import warn_if_worse
from rescore.tuning.tuner import Tuned
from rescore.writing import is_stream, write_bytes

logger = logging.getLogger(__name__)

_ABOUT_SAVED = (
    "\n# Files saved with this config, and their SHA-256. One that changes is never replaced.\n"
)
_SAVED = re.compile(rb"(?m)^# ([\w.]+) ([0-9a-f]{64})\s*$")


def references_of(collection: Collection, evaluation: Evaluation) -> Iterator[list[str]]:
    """The tokens of those that are tuned on, in the order of the file that holds them."""
    ids = set(collection.ids)
    return (reference.tokens() for key, reference in evaluation.references.items() if key in ids)


def tuning_spec(
    config: Config, source: Input, evaluation: Evaluation, options: TuneOptions
) -> RunSpec:
    """What the workers need, to count errors and to gather examples for calibration."""
    explains = bool(options.report)
    spec = RunSpec(config, source.symbols, options.keep_going, evaluation, explains=explains)
    return replace(spec, calibrates=True)


def save_tuned(
    command: str,
    best: Tuned,
    given: Config,
    spec: RunSpec,
    collection: Collection,
    options: TuneOptions,
    replaceable: Set[Path] = frozenset(),
) -> TuneSummary:
    """Writes the config, its files and any report, and returns the summary.

    Files that the `given` config lacks are temporary, and must still be there. They hold all that
    the user wrote in the `replaceable` ones.
    """
    calibration, report = calibrated(best.report, best.unpruned)
    files = _SavedFiles(options.output, replaceable)
    lasting = files.save_all(replace(best.config, calibration=calibration), given, options)
    if len(best.counted) == 1:
        logger.warning(
            "one utterance cannot be cross-validated, so the config keeps the untuned weights; "
            "give a long recording in segments"
        )
    elif not best.is_tuned:
        logger.info("no weights beat the untuned ones beyond chance, so the config keeps those")
    if best.config.lm_scale == 0:
        logger.warning("no weights beat the first pass on this set, so the config changes nothing")
    write_config(lasting, options.output, files.footer())
    summary = TuneSummary(
        run_summary(report, spec.evaluation, with_nce=True) | tuned_summary(best.typical)
    )
    summary |= {
        "is_tuned": best.is_tuned,
        "untuned_wer": wer_with(best.untuned_errors, best.errors, summary),
        "cross_validated_wer": wer_with(best.expected_errors, best.errors, summary),
    }
    summary |= boost_summary(spec.config, collection, report)
    if options.report:
        from rescore.report.page.pages import run_page

        about = {
            "input": options.inputs,
            "references": name_of(options.ref, "ref"),
            "config written": options.output,
        }
        spec = replace(spec, config=lasting)
        run_page(command, about, summary, report, spec, best.surface).write(options.report)
    warn_if_worse(summary, "these models do not suit this speech")
    return summary


def wer_with(errors: int | None, in_place_of: int, summary: TuneSummary) -> float | None:
    """The summary may also count errors on references that have no hypotheses."""
    if errors is None or not summary.words:
        return None
    return 100 * (summary.errors + errors - in_place_of) / summary.words


class _SavedFiles:
    """The files beside a config. Its last comment lists them, which tells them from the user's."""

    def __init__(self, config: Path, replaceable: Set[Path]) -> None:
        self._config, self._replaceable = config, replaceable
        earlier = b"" if is_stream(config) or not config.exists() else config.read_bytes()
        self._digests = {x.decode(): y.decode() for x, y in _SAVED.findall(earlier)}

    def save_all(self, config: Config, given: Config, options: TuneOptions) -> Config:
        """A config names files, so new ones, and lines from memory, are saved beside it."""

        def lasting(path: Any, old: tuple[object, ...]) -> Any:
            return path if path in (None, *old) else self._save(path, path.name)

        config = replace(
            config,
            models=tuple(lasting(model, given.models) for model in config.models),
            corrections=lasting(config.corrections, (given.corrections,)),
            discriminative=lasting(config.discriminative, (given.discriminative,)),
        )
        for name in options.in_memory & STORED.keys():
            if path := getattr(config, name):
                config = config.overridden({name: self._save(path, f"{name}.txt")})
        return config

    def footer(self) -> str:
        saved = (x for x in sorted(self._digests.items()) if beside(self._config, x[0]).exists())
        lines = "".join(f"# {suffix} {digest}\n" for suffix, digest in saved)
        return lines and _ABOUT_SAVED + lines

    def _save(self, path: Path, usual: str) -> Path:
        """Under the first name that is free, or that holds nothing of the user's."""
        digest = _digest(path)
        for suffix in itertools.chain([usual], (f"{x}.{usual}" for x in itertools.count(2))):
            copy = beside(self._config, suffix)
            if copy in self._replaceable or not os.path.lexists(copy):
                break
            if (found := copy.is_file() and _digest(copy)) == digest:
                return copy
            if found == self._digests.get(suffix):
                break
        if suffix != usual:
            kept = beside(self._config, usual)
            logger.warning("%s may hold your own work, so the new one is %s", kept, copy)
        with write_bytes(copy) as file, path.open("rb") as original:
            shutil.copyfileobj(original, file)
        self._digests[suffix] = digest
        return copy


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
