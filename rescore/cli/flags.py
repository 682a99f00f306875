"""Groups of flags. Each is a dataclass whose fields are options, and whose methods act on them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import click

from rescore.cli.options import together


def flag(*names: str, default: Any = None, **attributes: Any) -> Any:
    """A field that is set by a click option."""
    return field(default=default, metadata={"names": names, "attributes": attributes})


@dataclass
class Flags:
    @classmethod
    def passed_as(cls, parameter: str, *only: str) -> Callable[[Callable[..., Any]], Any]:
        """Adds the options, or `only` some, to a command, which gets them as one object."""
        chosen = [each for each in fields(cls) if not only or each.name in only]
        options = [
            click.option(
                *each.metadata["names"],
                each.name,
                default=each.default,
                **each.metadata["attributes"],
            )
            for each in chosen
        ]

        def decorate(command: Callable[..., Any]) -> Any:
            @functools.wraps(command)
            def gathered(**values: Any) -> Any:
                flags = cls(**{each.name: values.pop(each.name) for each in chosen})
                return command(**values, **{parameter: flags})

            return together(*options)(gathered)

        return decorate
