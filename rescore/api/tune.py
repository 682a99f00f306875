"""`rescore.tune` and `rescore.learn`, and the config, files and report that they write."""

import hashlib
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
from rescore.api.options.speech import LearnOptions, TuneOptions
from rescore.api.setup import config_of, leading, set_up
from rescore.batch.evaluate import calibrated
from rescore.batch.run import Workload
from rescore.config import Config
from rescore.config.file import STORED, write_config
from rescore.parallel.executor import Layout
from rescore.report.records import LearnSummary, TuneSummary
from rescore.report.summary import boost_summary, run_summary, tuned_summary
from rescore.report.terminal import warn_if_worse
from rescore.tuning.learning import CORRECTIONS, PARTS, REFERENCES
from rescore.tuning.learning.edits import EDITABLE, Edits, hides_edits
from rescore.tuning.tuner import Tuned, tune_weights
from rescore.utils.errors import UsageError
from rescore.utils.scratch import scratch_folder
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
        workload, domain = stack.enter_context(_development_set(given, layout, options))
        best = tune_weights(workload, holds_weights=bool(options.weights))
        config, typical = map(domain.with_whole_text, (best.config, best.typical))
        best = replace(best, config=config, typical=typical)
        return _save("tune", best, given, workload, options)


@command(LearnOptions)
def learn(options: LearnOptions) -> LearnSummary:
    """Learns a recogniser's mistakes from references, and writes a config with what helps.

    The config's files are saved beside it, and keep any edits that were made to them. The
    summary's errors are on held-out folds.
    """
    from rescore.tuning.learning.learner import learn_parts  # scipy is slow to load

    if is_stream(options.output):
        raise UsageError("What is learned is saved beside the config, so -o must name a file.")
    with leading(options, options.device) as layout, ExitStack() as stack:
        check_writable(options.output)
        check_report(options.report)
        edits, edited = _edits(earlier := config_of(options), options)
        given = _unlearned(earlier)
        workload, domain = stack.enter_context(_development_set(given, layout, options))
        folder = stack.enter_context(scratch_folder())
        learned = learn_parts(workload, set(options.parts), folder)
        best = learned.best
        # Text that is nothing but the references is what the part `references` is made of.
        config = domain.with_whole_text(best.config) if domain.held_out else best.config
        best = replace(best, config=_with_edits(config, edits, folder))
        saved = _save("learn", best, given, workload, options, replaceable=edited)
        summary = LearnSummary(saved)
    summary["tuned_wer"] = _wer_with(learned.tuned.expected_errors, best.errors, summary)
    summary["parts"] = {
        part: {"gain": learned.gains[part].errors, "is_kept": learned.gains[part].is_kept}
        for part in PARTS
        if part in learned.gains
    }
    return summary


@contextmanager
def _development_set(
    config: Config, layout: Layout, options: TuneOptions
) -> Iterator[tuple[Workload, HeldOutDomain]]:
    """The workload to tune on. Its model of any `--text` has not seen the references."""
    workload = set_up(Input(options.inputs, options), config, layout, options, options.ref)
    evaluation, ids = workload.spec.evaluation, set(workload.collection.ids)
    assert evaluation
    references = (x.tokens() for key, x in evaluation.references.items() if key in ids)
    with with_held_out_domain(config, options, references) as domain:
        explains = bool(options.report)
        yield workload.with_spec(config=domain.config, explains=explains, calibrates=True), domain


def _unlearned(config: Config) -> Config:
    """The config without what was learned before, which may have seen these references."""
    models = tuple(x for x in config.models if not str(x).endswith(f".{PARTS[REFERENCES]}"))
    config = config.with_models(models) if models else config
    return replace(config, corrections=None, discriminative=None)


def _edits(earlier: Config, options: LearnOptions) -> tuple[list[Edits], set[Path]]:
    """The edits to the `earlier` config's files and to those beside the output, and the latter.

    Without fingerprints, a table beside the output is kept whole. Learned n-grams would not suit
    the new weights, so such a file is left as it is.
    """
    found, taken_in = [Edits(part) for part in EDITABLE], set[Path]()
    for edits in found:
        part, saved = edits.part, beside(options.output, PARTS[edits.part])
        is_saved = part in options.parts and saved.is_file()
        if is_saved and (part == CORRECTIONS or not hides_edits(part, saved)):
            edits.add(saved)
            taken_in.add(saved)
        if (path := getattr(earlier, part)) and not hides_edits(part, path):
            edits.add(path)
    return found, taken_in


def _with_edits(config: Config, parts: list[Edits], folder: Path) -> Config:
    for edits in parts:
        if (learned := getattr(config, edits.part)) or edits.entries:
            edits.write(learned, path := folder / PARTS[edits.part])
            config = config.overridden({edits.part: path})
        if edits.entries:
            logger.info("the %s file keeps %d entries of yours", edits.part, len(edits.entries))
    return config


def _save(
    command: str,
    best: Tuned,
    given: Config,
    workload: Workload,
    options: TuneOptions,
    replaceable: Set[Path] = frozenset(),
) -> TuneSummary:
    """Writes the config, its files and any report, and returns the summary.

    Files that the `given` config lacks are temporary, and must still be there. They hold all that
    the user wrote in the `replaceable` ones.
    """
    spec = workload.spec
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
        "untuned_wer": _wer_with(best.untuned_errors, best.errors, summary),
        "cross_validated_wer": _wer_with(best.expected_errors, best.errors, summary),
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
    warn_if_worse(summary, "these models do not suit this speech")
    return summary


def _wer_with(errors: int | None, in_place_of: int, summary: TuneSummary) -> float | None:
    """The summary's WER, with `errors` in the place of some of its own.

    The rest are on references that have no hypotheses.
    """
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
