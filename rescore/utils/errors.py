"""The one error that users are meant to see."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

_QUOTE_LENGTH = 60


class InputError(Exception):
    """A fault that the user can mend. It prints as `file:line: message`."""

    def __init__(self, message: str, path: Path | None = None, line: int | None = None) -> None:
        super().__init__(message, path, line)
        self.message, self.path, self.line = message, path, line

    def __str__(self) -> str:
        place = "".join(f"{part}:" for part in (self.path, self.line) if part is not None)
        return f"{place} {self.message}" if place else self.message


class UsageError(InputError):
    """A fault in the options themselves, and not in a file."""


@contextmanager
def reporting_write_faults(path: Path, advice: str = "") -> Iterator[None]:
    """Turns an `OSError` in the block into "cannot write", with `path` and any `advice`."""
    try:
        yield
    except BrokenPipeError:  # the reader has gone, which is no fault
        raise
    except OSError as error:
        raise InputError(f"cannot write: {error.strerror or error}{advice}", path) from error


@contextmanager
def reporting_file_faults() -> Iterator[None]:
    """Turns an `OSError` in the block into an `InputError` with the same text."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(str(error)) from error


def reporting_scratch_faults() -> AbstractContextManager[None]:
    """Reports an `OSError` in the block as a lack of room for temporary files."""
    advice = "; set TMPDIR to a folder with more room"
    return reporting_write_faults(Path(tempfile.gettempdir()), advice)


def quote(value: object) -> str:
    """A value from a user's file, made short and printable for a message."""
    try:
        text = repr(value)
    except (ValueError, RecursionError):  # thousands of digits, or of levels
        return "a value too large to show"
    return text if len(text) <= _QUOTE_LENGTH else f"{text[:_QUOTE_LENGTH]}..."


def name_some(names: list[str], most: int = 5) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = ", ".join(quote(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
