"""Options as the flags of a command line."""

from dataclasses import MISSING
from typing import Any

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from rescore.errors import InputError, UsageError, quote
from rescore.kinds import SWITCH, Kind
from rescore.option import Option, options_of


class _Value(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """It gives what a Python caller would pass."""

    def __init__(self, kind: Kind) -> None:
        self._kind, self.name = kind, kind.metavar

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str | None:
        choices = self._kind.choices
        if isinstance(param, click.Argument):
            return None
        return f"[{'|'.join(choices)}]" if choices and self.name == "TEXT" else self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        kind, fault = self._kind, f"{quote(value)} is not {self._kind.wanted}."
        try:
            if kind.accepts(parsed := kind.parse(value)):
                kind.convert(parsed)
                return parsed
        except InputError as error:
            fault = f"{str(error).rstrip('.')}."
        except ValueError:
            pass
        raise click.BadParameter(fault, ctx, param)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        matches = (name for name in self._kind.choices if name.startswith(incomplete.lower()))
        files = [] if self._kind.choices else [CompletionItem(incomplete, type="file")]
        return files or list(map(CompletionItem, matches))


def parameters(cls: Any) -> list[click.Parameter]:
    return list(map(_parameter, options_of(cls).values()))


def given(context: click.Context) -> dict[str, Any]:
    """The flags that the user typed, as keywords."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {x: context.params[x] for x in sources if sources[x] is not ParameterSource.DEFAULT}


def parsed(cls: Any, words: list[str]) -> dict[str, Any]:
    command = click.Command(None, params=parameters(cls), add_help_option=False)
    try:
        return given(command.make_context(None, words))
    except click.UsageError as error:
        raise UsageError(error.format_message()) from error


def _parameter(option: Option) -> click.Parameter:
    kind, is_required = option.kind, option.default is MISSING
    value = _Value(kind.item or kind)
    if option.is_argument:
        many: dict[str, Any] = {"nargs": -1, "metavar": f"{kind.metavar}..."} if kind.item else {}
        return click.Argument([option.name], required=True, type=value, **many)
    flag = f"{option.flag}/{option.off}" if option.off else option.flag
    names = [*filter(None, [option.short]), flag, option.name]
    if kind is SWITCH:
        return click.Option(names, is_flag=True, default=None, help=option.described)
    return click.Option(
        names, type=value, multiple=bool(kind.item), required=is_required, help=option.described
    )
