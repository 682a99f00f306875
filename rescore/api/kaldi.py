"""`rescore.kaldi`."""

import logging
import os
import subprocess
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from rescore.api.command import command
from rescore.api.files import Input
from rescore.api.options.speech import KaldiOptions, RunOptions
from rescore.api.run import run_batch
from rescore.api.setup import config_of
from rescore.config import Config
from rescore.formats.format import WriteOptions
from rescore.formats.kaldi.lattices import job_archives, set_jobs, write_jobs
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.output import Output, Reduction
from rescore.lattice.utterance import Utterance
from rescore.report.records import RunSummary
from rescore.utils.errors import InputError
from rescore.utils.writing import check_writable

logger = logging.getLogger(__name__)

_SCORING_SCRIPT = Path("local/score.sh")


class _DecodingFolder(Output):
    """Whole lattices, in archives named like those that they came from."""

    def __init__(self, folder: Path, sources: list[Path], symbols: Symbols | None) -> None:
        self.path, self.reduce = folder, Reduction()
        self._folder, self._sources, self._symbols = folder, sources, symbols

    @property
    def stored_at(self) -> Path:
        return self._folder

    def check(self, utterances: Iterable[Utterance]) -> None:
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        check_writable(self._folder / "num_jobs" if self._folder.is_dir() else self._folder)

    def write(self, reduced: Iterable[Utterance]) -> None:
        write_jobs(reduced, self._sources, self._folder, self._symbols)


class _Job(Output):
    """One part of a job array, which all write to one folder: part I writes lat.I.gz."""

    def __init__(self, folder: Path, part: int, parts: int, symbols: Symbols | None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(str(folder / f"lat.{part}.gz"), "kaldi", WriteOptions(symbols))
        self._folder, self._parts = folder, parts

    def write(self, reduced: Iterable[Utterance]) -> None:
        super().write(reduced)
        set_jobs(self._folder, self._parts)


@command(KaldiOptions)
def kaldi(options: KaldiOptions) -> RunSummary:
    """Stands in for Kaldi's lmrescore scripts. Call it from the recipe's directory.

    It takes the LM of `old_lang` out of the lattices in `in_decode`, puts the new models in,
    writes `out_decode`, and runs local/score.sh.
    """
    part, parts = options.shard
    scores = parts == 1 and not options.skip_scoring
    if scores and not os.access(_SCORING_SCRIPT, os.X_OK):
        raise InputError(
            "it cannot be run; start from the recipe's directory, or add --skip-scoring",
            _SCORING_SCRIPT,
        )
    run, archives = _as_run(options), job_archives(options.in_decode)
    _warn_if_off_the_grid(config_of(run))
    source = Input(run.inputs, run)
    output: Output = _DecodingFolder(options.out_decode, archives, source.symbols)
    if parts > 1:
        output = _Job(options.out_decode, part, parts, source.symbols)
    summary = run_batch(run, source, output)
    if scores:
        _score(options)
    elif not options.skip_scoring:
        logger.info("run %s when all %d parts are done", _SCORING_SCRIPT, parts)
    return summary


def _as_run(options: KaldiOptions) -> RunOptions:
    lang = options.old_lang
    if not (old_lm := options.old_lm or _first_file(lang, "G.fst", "G.carpa")):
        message = "there is no G.fst or G.carpa in here; name the old LM with --old-lm"
        raise InputError(message, lang)
    if not options.old_lm and old_lm.name == "G.fst" and (lang / "G.carpa").is_file():
        logger.info("taking out G.fst; if G.carpa has rescored these lattices, give it as --old-lm")
    recordings = options.recordings or _first_file(options.data, "segments", "utt2spk")
    shared = {
        x.name: getattr(options, x.name) for x in fields(RunOptions) if x.name in vars(options)
    }
    shared |= {
        "from_": "kaldi",
        "words": options.words or lang / "words.txt",
        "recordings": recordings and str(recordings),
        "old_lm": old_lm,
        "output": str(options.out_decode),
        "given": options.given | {"old_lm"},
    }
    return RunOptions((str(options.in_decode),), **shared)


def _warn_if_off_the_grid(config: Config) -> None:
    if config.lm_scale is not None and (scale := config.lm_scale + config.old_lm_weight) > 0:
        penalty = 0.0 - (config.word_penalty or 0.0) / scale
        if not (7 <= round(scale) <= 17 and -0.25 <= penalty <= 1.25):
            logger.warning(
                "these weights are LMWT %.1f with a word insertion penalty of %.1f, but Kaldi's "
                "scoring usually tries only 7 to 17 and 0 to 1; widen that with --scoring-opts",
                scale,
                penalty,
            )


def _first_file(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _score(options: KaldiOptions) -> None:
    flags = [*(["--cmd", options.cmd] if options.cmd else []), *options.scoring_opts.split()]
    script = [
        str(_SCORING_SCRIPT),
        *flags,
        *map(str, (options.data, options.old_lang, options.out_decode)),
    ]
    # Its output is progress, so it goes to standard error.
    if status := subprocess.run(script, stdout=2, check=False).returncode:
        raise InputError(
            f"it failed with exit status {status}; the lattices are in {options.out_decode}",
            _SCORING_SCRIPT,
        )
