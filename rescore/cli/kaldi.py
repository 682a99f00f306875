"""`rescore kaldi`."""

import logging
import os
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.input_flags import InputFlags
from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import json_option, show
from rescore.cli.parallel_flags import ParallelFlags
from rescore.errors import InputError

if TYPE_CHECKING:
    from rescore.config import Config

logger = logging.getLogger(__name__)

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_SCORING_SCRIPT = Path("local/score.sh")


@click.command()
@click.argument("old_lang", type=_FOLDER)
@click.argument("data", type=_FOLDER)
@click.argument("in_decode", type=_FOLDER)
@click.argument("out_decode", type=click.Path(file_okay=False, path_type=Path))
@ModelFlags.passed_as("models")
@InputFlags.passed_as("source", "words", "recordings", "keep_going")
@click.option("--skip-scoring", is_flag=True, help="Do not run local/score.sh.")
@click.option("--cmd", help="Passed to local/score.sh, such as run.pl.")
@click.option("--scoring-opts", default="", help="More options for local/score.sh.")
@ParallelFlags.passed_as("processes", "jobs", "threads")
@click.option("--resume", is_flag=True, help="Go on from OUT_DECODE.progress, if a run left one.")
@json_option
def kaldi(
    old_lang: Path,
    data: Path,
    in_decode: Path,
    out_decode: Path,
    models: ModelFlags,
    source: InputFlags,
    skip_scoring: bool,
    cmd: str | None,
    scoring_opts: str,
    processes: ParallelFlags,
    resume: bool,
    as_json: bool,
) -> None:
    """Stand in for Kaldi's lmrescore scripts.

    Takes OLD_LANG's G.carpa or G.fst out of IN_DECODE's lattices, puts the new models in, writes
    OUT_DECODE, and runs local/score.sh. Run it from the recipe's directory.
    """
    from rescore.batch.blocks import cut_into_blocks, most_tasks
    from rescore.batch.run import rescoring
    from rescore.formats.kaldi.folders import job_archives, write_jobs
    from rescore.report.summary import run_summary
    from rescore.report.terminal import run_lines

    if not skip_scoring and not os.access(_SCORING_SCRIPT, os.X_OK):
        raise InputError(
            "it cannot be run; start from the recipe's directory, or add --skip-scoring",
            _SCORING_SCRIPT,
        )
    if out_decode.resolve() == in_decode.resolve():
        raise click.UsageError("OUT_DECODE must not be IN_DECODE.")
    source.words = source.words or old_lang / "words.txt"
    source.recordings = (
        source.recordings or str(_first_file(data, "segments", "utt2spk") or "") or None
    )
    if not (old_lm := models.old_lm or _first_file(old_lang, "G.carpa", "G.fst")):
        raise InputError(
            "there is no G.fst or G.carpa in here; name the old LM with --old-lm", old_lang
        )
    models.old_lm = old_lm

    archives = job_archives(in_decode)
    source.source_format = "kaldi"
    collection = source.collect(source.read([str(in_decode)]))
    plan, blocks = models.plan(source), cut_into_blocks(collection)
    _warn_if_off_the_grid(plan.settings)
    out_decode.parent.mkdir(parents=True, exist_ok=True)
    with processes.leading(models.device, has_pipes=models.has_pipes) as layout:
        layout = processes.fitted(layout, most_tasks(blocks))
        with rescoring(plan, collection, blocks, layout, out_decode, resume) as results:
            write_jobs(results, archives, out_decode, source.symbols)
    summary = run_summary(results.tally, None)
    show(summary, run_lines(summary), as_json)
    if not skip_scoring:
        options = [*(["--cmd", cmd] if cmd else []), *scoring_opts.split()]
        _score([*options, str(data), str(old_lang), str(out_decode)], out_decode)


def _warn_if_off_the_grid(settings: "Config") -> None:
    if settings.lm_scale is not None and (scale := settings.lm_scale + settings.old_lm_weight) > 0:
        penalty = 0.0 - (settings.word_penalty or 0.0) / scale
        if not (7 <= round(scale) <= 17 and -0.25 <= penalty <= 1.25):
            logger.warning(
                "these weights are LMWT %.1f with a word insertion penalty of %.1f, but Kaldi's "
                "scoring usually tries only 7 to 17 and 0 to 1; widen that with --scoring-opts",
                scale,
                penalty,
            )


def _first_file(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _score(arguments: list[str], out_decode: Path) -> None:
    # Its output is progress, so it goes to standard error.
    if status := subprocess.run([_SCORING_SCRIPT, *arguments], stdout=2, check=False).returncode:
        raise InputError(
            f"it failed with exit status {status}; the lattices are in {out_decode}",
            _SCORING_SCRIPT,
        )
