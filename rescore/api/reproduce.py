"""`rescore.reproduce`."""

import logging
from pathlib import Path
from typing import Any

from rescore.api.command import command
from rescore.api.options import speech, text, training
from rescore.api.options.common import parsed
from rescore.api.options.training import EitherObjectiveOptions
from rescore.formats.json_values import write_json
from rescore.parallel.resources import allowed_cores
from rescore.report.records import Record
from rescore.research.recipes.generation import GenerationPlan, read_generation_recipe
from rescore.research.recipes.plan import Plan
from rescore.research.recipes.recipe import Recipe, find_recipe, read_recipe
from rescore.research.recipes.results import (
    Results,
    as_markdown,
    for_terminal,
    gather,
    gather_generation,
    write_plot,
)
from rescore.research.recipes.steps import Data, Execution, Workshop
from rescore.utils.errors import InputError, UsageError
from rescore.utils.writing import write_text

logger = logging.getLogger(__name__)

_MOST_JOBS_UNASKED = 4  # a step may take some gigabytes
# The commands to which a recipe can add flags.
_OPTIONS = {
    ("run",): speech.RunOptions,
    ("tune",): speech.TuneOptions,
    ("learn",): speech.LearnOptions,
    ("ppl",): text.PerplexityOptions,
    ("mix",): text.MixOptions,
    ("train", "ngram"): training.NgramOptions,
    ("train", "interpolated"): training.ValidatedOptions,
    ("train", "classes"): training.ClassesOptions,
    ("train", "joint"): training.JointOptions,
    ("train", "rnn"): EitherObjectiveOptions,
    ("train", "feedforward"): training.FeedforwardOptions,
    ("train", "conv"): training.ConvOptions,
    ("train", "controllable"): training.ControllableOptions,
}


@command(training.ReproduceOptions)
def reproduce(options: training.ReproduceOptions) -> Record:
    """Measures a paper's table, and writes it into `work`. With `dry_run`, the result is empty.

    Finished steps are reused, so the same call continues one that was stopped.
    """
    path = find_recipe(options.recipe)
    recipe = read_generation_recipe(path) or read_recipe(path)
    workshop = Workshop(options.work)
    data, quick = Data(options.data, workshop.folder), options.quick
    plan: Plan | GenerationPlan
    if isinstance(recipe, Recipe):
        plan, x_axis = Plan(recipe, data, quick=quick), recipe.x_axis
    else:
        plan, x_axis = GenerationPlan(recipe, data, quick=quick), ""
    _check_flags(plan, workshop, path)
    _log_plan(plan, workshop)
    if options.dry_run:
        return Record()
    jobs = options.jobs or min(allowed_cores(), _MOST_JOBS_UNASKED)
    execution = Execution(workshop, jobs, max(allowed_cores() // jobs, 1), options.device)
    records = execution.records(plan.steps)
    if isinstance(plan, Plan):
        results = gather(plan, records)
    else:
        results = gather_generation(plan, records, workshop)
    stem = f"{recipe.name}-quick" if options.quick else recipe.name
    _write(results, x_axis, options.work, stem)
    return Record(results)


def recipe_table(results: Results) -> Any:
    """What `reproduce` returned, as a table for `rich` to print."""
    return for_terminal(results)


def _check_flags(plan: Plan | GenerationPlan, workshop: Workshop, recipe: Path) -> None:
    """A misspelled flag is found now, and not after hours of training."""
    for step in (each for each in plan.steps if not each.action):
        words = [word for word in workshop.command(step, "cpu") if word != "--json"]
        size = 2 if words[0] == "train" else 1
        try:
            if cls := _OPTIONS.get(tuple(words[:size])):
                keywords = parsed(cls, words[size:])
                if variant := getattr(cls, "variant", None):
                    variant(keywords)
        except UsageError as error:
            raise InputError(f"cannot {step.label}: {error}", recipe) from error


def _log_plan(plan: Plan | GenerationPlan, workshop: Workshop) -> None:
    finished = [workshop.is_finished(step) for step in plan.steps]
    kind = "quick run" if plan.quick else "full run"
    logger.info(
        "%s, %s: %d steps, %d finished", plan.recipe.name, kind, len(finished), sum(finished)
    )
    for number, (step, is_finished) in enumerate(zip(plan.steps, finished, strict=True), 1):
        logger.info("%4d  %-5s  %s", number, "reuse" if is_finished else "do", step.label)


def _write(results: Results, x_axis: str, work: Path, stem: str) -> None:
    plot = f"{stem}.svg" if any("curve" in row for row in results["rows"]) else None
    as_json, as_text = f"{stem}.json", f"{stem}.md"
    write_json(results, work / as_json)
    with write_text(work / as_text) as file:
        file.write(as_markdown(results, plot))
    if plot:
        write_plot(results, x_axis, work / plot)
    written = (str(work / name) for name in (as_json, as_text, plot) if name)
    logger.info("wrote %s", ", ".join(written))
