"""Temporary files that stand in for what the user gave, and are shown by their names alone."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rescore.utils.errors import InputError

_PREFIX = "rescore-scratch-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. Errors and warnings show only the names of its files."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith("rescore.") and isinstance(logger, logging.Logger):
            logger.addFilter(hide_scratch)  # a parent's filters do not see a child's records
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        except InputError as error:
            error.message = without_scratch(error.message)
            error.path = error.path and Path(without_scratch(str(error.path)))
            error.args = error.message, error.path, error.line
            raise


def without_scratch(text: str) -> str:
    """A path, or a message with paths in it, less the scratch folders."""
    if _PREFIX not in text:
        return text
    return re.sub(re.escape(str(Path(tempfile.gettempdir(), _PREFIX))) + r"\w+[/\\]", "", text)


def is_scratch(path: Path) -> bool:
    """Whether it lies in a scratch folder, which other hosts cannot see."""
    return without_scratch(str(path)) != str(path)


def hide_scratch(record: logging.LogRecord) -> bool:
    """A logging filter that takes scratch folders out of a message."""
    if _PREFIX in (message := record.getMessage()):
        record.msg, record.args = without_scratch(message), None
    return True
