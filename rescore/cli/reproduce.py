"""`rescore reproduce`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.options import COUNT, device_name, json_option
from rescore.errors import InputError

if TYPE_CHECKING:
    from rescore.recipes.plan import Plan
    from rescore.recipes.results import Results
    from rescore.recipes.steps import Workshop

logger = logging.getLogger(__name__)

_MOST_JOBS_UNASKED = 4  # a step may take some gigabytes
_LOG_WIDTH = 200


@click.command()
@click.argument("name", metavar="RECIPE")
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of text and recogniser output.",
)
@click.option(
    "--work",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for models and results. Recipes may share it.",
)
@click.option("--quick", is_flag=True, help="A reduced run of a few minutes.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and stop.")
@click.option("-j", "--jobs", type=COUNT, help="Steps at once.  [default: the cores, up to 4]")
@click.option(
    "--device", type=device_name, metavar="DEVICE", default="cpu", help="cpu, cuda or cuda:N."
)
@json_option
def reproduce(
    name: str,
    data: Path,
    work: Path,
    quick: bool,
    dry_run: bool,
    jobs: int | None,
    device: str,
    as_json: bool,
) -> None:
    """Measure a paper's table, and print it beside the published one.

    RECIPE is mikolov-1, mikolov-2, mikolov-3, bengio-brown, bengio-apnews, ptb, or a TOML file of
    your own. Finished steps are reused, so the same command continues a run that was stopped.
    """
    from rich.console import Console

    from rescore.parallel.threads import allowed_cores
    from rescore.recipes.data import Data
    from rescore.recipes.execution import Execution
    from rescore.recipes.plan import Plan
    from rescore.recipes.recipe_file import find_recipe, read_recipe
    from rescore.recipes.results import gather
    from rescore.recipes.steps import Workshop
    from rescore.recipes.tables import for_terminal

    recipe = read_recipe(path := find_recipe(name))
    workshop = Workshop(work)
    plan = Plan(recipe, Data(data, workshop.folder), quick=quick)
    _check_flags(plan, workshop, path)
    _print_plan(plan, workshop)
    if dry_run:
        return
    jobs = jobs or min(allowed_cores(), _MOST_JOBS_UNASKED)
    execution = Execution(workshop, jobs, max(allowed_cores() // jobs, 1), device)
    results = gather(plan, execution.records(plan.steps))
    _write(results, recipe.x_axis, work, f"{recipe.name}-quick" if quick else recipe.name)
    if as_json:
        click.echo(json.dumps(results, ensure_ascii=False))
    else:
        Console(width=None if Console().is_terminal else _LOG_WIDTH).print(for_terminal(results))


def _check_flags(plan: "Plan", workshop: "Workshop", recipe: Path) -> None:
    """A misspelled flag is found now, and not after hours of training."""
    context = click.get_current_context().find_root()
    for step in (each for each in plan.steps if not each.action):
        command, words = context.command, workshop.command(step, "cpu")
        try:
            while isinstance(command, click.Group):
                _, found, words = command.resolve_command(context, words)
                command = found or command
            command.make_context(None, words)
        except click.UsageError as error:
            raise InputError(f"cannot {step.label}: {error.format_message()}", recipe) from error


def _print_plan(plan: "Plan", workshop: "Workshop") -> None:
    finished = [workshop.is_finished(step) for step in plan.steps]
    kind = "quick run" if plan.quick else "full run"
    logger.info(
        "%s, %s: %d steps, %d finished", plan.recipe.name, kind, len(finished), sum(finished)
    )
    for number, (step, is_finished) in enumerate(zip(plan.steps, finished, strict=True), 1):
        logger.info("%4d  %-5s  %s", number, "reuse" if is_finished else "do", step.label)


def _write(results: "Results", x_axis: str, work: Path, stem: str) -> None:
    from rescore.formats.json_values import write_json
    from rescore.recipes.tables import as_markdown
    from rescore.writing import write_text

    plot = f"{stem}.svg" if any("curve" in row for row in results["rows"]) else None
    as_json, as_text = f"{stem}.json", f"{stem}.md"
    write_json(results, work / as_json)
    with write_text(work / as_text) as file:
        file.write(as_markdown(results, plot))
    if plot:
        from rescore.recipes.plot import write_plot

        write_plot(results, x_axis, work / plot)
    written = (str(work / name) for name in (as_json, as_text, plot) if name)
    logger.info("wrote %s", ", ".join(written))
