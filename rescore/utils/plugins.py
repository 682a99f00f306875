"""What other installed packages add, through entry points."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rescore.utils.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

FORMATS, MODELS = "rescore.formats", "rescore.models"


@cache
def installed(group: str) -> dict[str, "EntryPoint"]:
    """A group's entry points, by their names in lower case. It runs none of their code."""
    from importlib.metadata import entry_points

    return {entry.name.lower(): entry for entry in entry_points(group=group)}


def load_plugin(group: str, name: str) -> Any:
    """Imports and returns what an entry point names."""
    with reporting_plugin_faults(name):
        return installed(group)[name].load()


@contextmanager
def reporting_plugin_faults(name: str, path: Path | None = None) -> Iterator[None]:
    """Turns what a plugin raises in the block into an `InputError` that names the plugin."""
    try:
        yield
    except (InputError, BrokenPipeError, MemoryError):
        raise
    except Exception as error:  # another package's code may raise anything
        message = f"the plugin {name} failed with {type(error).__name__} ({error})"
        raise InputError(message, path) from error
