"""`rescore.tune`, and the config, files and report that it and `learn` write."""

import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rescore.api.command import beside, command
from rescore.api.domain import HeldOutDomain, with_held_out_domain
from rescore.api.files import Input, check_report
from rescore.api.options.common import transcripts_name
from rescore.api.options.speech import TuneOptions
from rescore.api.setup import config_of, leading, set_up
from rescore.batch.blocks import is_small_job
from rescore.batch.evaluate import calibrated
from rescore.batch.run import Workload
from rescore.config import Config
from rescore.config.file import STORED, write_config
from rescore.parallel.executor import Layout
from rescore.report.records import TuneSummary
from rescore.report.summary import boost_summary, run_summary, tuned_summary
from rescore.report.terminal import warn_if_worse
from rescore.tuning.tuner import Tuned, tune_weights
from rescore.utils.digests import file_digest
from rescore.utils.errors import UsageError
from rescore.utils.writing import check_writable, is_stream, write_bytes

logger = logging.getLogger(__name__)

_ABOUT_SAVED = (
    "\n# Files saved with this config, and their SHA-256. One that changes is never replaced.\n"
)
_SAVED = re.compile(rb"(?m)^# ([\w.]+) ([0-9a-f]{64})\s*$")


@command(TuneOptions)
def tune(options: TuneOptions) -> TuneSummary:
    """Finds the weights with the fewest errors on a development set, and writes them as a config.

    With `weights`, the mixture stays as it is given, and only the other settings are tuned.
    """
    if options.text and is_stream(options.output):
        raise UsageError("With --text, a model is saved beside the config, so -o must name a file.")
    with leading(options, options.device) as layout, ExitStack() as stack:
        check_writable(options.output)
        check_report(options.report)
        given = config_of(options)
        workload, domain = stack.enter_context(development_set(given, layout, options))
        best = tune_weights(workload, holds_weights=bool(options.weights))
        config, typical = map(domain.with_whole_text, (best.config, best.typical))
        best = with_calibration(replace(best, config=config, typical=typical))
        if len(best.counted) == 1:
            logger.warning(
                "one utterance cannot be cross-validated, so the config keeps the untuned weights; "
                "give a long recording in segments"
            )
        elif not best.is_tuned:
            logger.info("no weights beat the untuned ones beyond chance, so the config keeps those")
        files = SavedFiles(options.output)
        files.write(lasting := files.save_all(best.config, given, options))
        return summary_of("tune", best, lasting, workload, options)


@contextmanager
def development_set(
    config: Config, layout: Layout, options: TuneOptions
) -> Iterator[tuple[Workload, HeldOutDomain]]:
    """The workload to tune on. Its model of any `--text` has not seen the references.

    For audio, its config names the recogniser.
    """
    workload = set_up(Input(options.inputs, options), config, layout, options, options.ref)
    evaluation, ids = workload.spec.evaluation, set(workload.collection.ids)
    assert evaluation
    if workload.collection.seconds:
        from rescore.batch.audio import with_recogniser

        config = with_recogniser(config, workload.collection)
    references = (x.tokens() for key, x in evaluation.references.items() if key in ids)
    with with_held_out_domain(config, options, references, layout.cores) as domain:
        settings = {"explains": bool(options.report), "is_small_job": is_small_job(workload.blocks)}
        yield workload.with_spec(config=domain.config, calibrates=True, **settings), domain


def with_calibration(best: Tuned) -> Tuned:
    """With the word confidences calibrated on its run, in its config and in its report."""
    calibration, report = calibrated(best.report, best.unpruned)
    return replace(best, config=replace(best.config, calibration=calibration), report=report)


def summary_of(
    command: str, best: Tuned, lasting: Config, workload: Workload, options: TuneOptions
) -> TuneSummary:
    """Writes any report, and returns the summary. `lasting` is the config that was written."""
    spec, report = workload.spec, best.report
    if best.config.lm_scale == 0:
        logger.warning("no weights beat the first pass on this set, so the config changes nothing")
    summary = TuneSummary(
        run_summary(report, spec.evaluation, with_nce=True) | tuned_summary(best.typical)
    )
    summary |= {
        "is_tuned": best.is_tuned,
        "untuned_wer": wer_with(best.untuned_errors, best.errors, summary),
        "cross_validated_wer": wer_with(best.expected_errors, best.errors, summary),
    }
    summary |= boost_summary(spec.config, workload.collection, report)
    if options.report:
        from rescore.report.page.page import run_page

        about = {
            "input": options.inputs,
            "references": transcripts_name(options.ref, "ref"),
            "config written": options.output,
        }
        saved = workload.with_spec(config=lasting)
        run_page(command, about, summary, report, saved, best.surface).write(options.report)
    is_before = command == "learn" and not best.is_tuned
    advice = (
        "that was before this learning" if is_before else "these models do not suit this speech"
    )
    warn_if_worse(summary, advice)
    return summary


def wer_with(errors: int | None, in_place_of: int, summary: TuneSummary) -> float | None:
    """The summary's WER, with `errors` in the place of some of its own.

    The rest are on references that have no hypotheses.
    """
    if errors is None or not summary.words:
        return None
    return 100 * (summary.errors + errors - in_place_of) / summary.words


class SavedFiles:
    """The files beside a config. Its last comment lists them, which tells them from the user's."""

    def __init__(self, config: Path, replaceable: Set[Path] = frozenset()) -> None:
        """All that the user wrote in the `replaceable` files is in the new ones."""
        self._config, self._replaceable = config, {path.resolve() for path in replaceable}
        earlier = b"" if is_stream(config) or not config.exists() else config.read_bytes()
        self._digests = {x.decode(): y.decode() for x, y in _SAVED.findall(earlier)}

    def save_all(self, config: Config, given: Config, options: TuneOptions) -> Config:
        """A config names files, so those that `given` lacks, and lines from memory, are saved."""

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

    def write(self, config: Config, header: str = "", footer: str = "") -> None:
        """Writes the config between two comments, and then the list of the files."""
        saved = (x for x in sorted(self._digests.items()) if beside(self._config, x[0]).exists())
        lines = "".join(f"# {suffix} {digest}\n" for suffix, digest in saved)
        write_config(config, self._config, header, footer + (lines and _ABOUT_SAVED + lines))

    def _save(self, path: Path, usual: str) -> Path:
        """Under the first name that is free, or that holds nothing of the user's."""
        digest = file_digest(path)
        for suffix in itertools.chain([usual], (f"{x}.{usual}" for x in itertools.count(2))):
            copy = beside(self._config, suffix)
            if copy.resolve() in self._replaceable or not os.path.lexists(copy):
                break
            if (found := copy.is_file() and file_digest(copy)) == digest:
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


def is_listing(line: str) -> bool:
    """Whether a line of a config belongs to the list that `SavedFiles` writes."""
    return line.strip() == _ABOUT_SAVED.strip() or bool(_SAVED.match(line.encode()))
