"""What every command shares: its flags come from a class of options, and it prints a result."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import click

from rescore.api.options.flags import given, parameters

Keywords = dict[str, Any]


def command(
    options: Any, *, has_json: bool = True, **attributes: Any
) -> Callable[[Callable[[Keywords], None]], click.Command]:
    """The function gets the flags that were typed, as the keywords of its `api` function."""

    def decorate(function: Callable[[Keywords], None]) -> click.Command:
        def callback(**_: Any) -> None:
            keywords = given(click.get_current_context())
            keywords.pop("as_json", None)
            function(keywords)

        flag = click.Option(["--json", "as_json"], is_flag=True, help="Print the summary as JSON.")
        return click.Command(
            function.__name__.replace("_", "-"),
            callback=callback,
            params=parameters(options) + [flag] * has_json,
            help=function.__doc__,
            **attributes,
        )

    return decorate


def wants_json() -> bool:
    return bool(click.get_current_context().params["as_json"])


def show(summary: dict[str, Any], lines: Iterable[str], *, err: bool = False) -> None:
    """`err` keeps the summary apart from results that go to standard output."""
    text = json.dumps(summary, ensure_ascii=False) if wants_json() else "\n".join(lines)
    click.echo(text, err=err)
