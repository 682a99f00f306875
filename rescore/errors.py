"""The one error that users are meant to see."""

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


def quote(value: object) -> str:
    """A value from a user's file, made short and printable for a message."""
    text = repr(value)
    return text if len(text) <= _QUOTE_LENGTH else f"{text[:_QUOTE_LENGTH]}..."


def name_some(names: list[str], most: int = 5) -> str:
    shown = ", ".join(quote(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
