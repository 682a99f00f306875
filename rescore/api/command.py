"""From a function of checked options to the public function of a command."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import MISSING
from typing import Any, ParamSpec, TypeVar

from rescore.api.files import check_files
from rescore.api.in_memory import in_files
from rescore.errors import UsageError, reporting_file_faults
from rescore.option import Option, checked, options_of

Keywords = ParamSpec("Keywords")
Options = TypeVar("Options")
Result = TypeVar("Result")


def command(
    cls: Callable[Keywords, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Keywords, Result]]:
    """The function takes the fields of `cls` as its arguments, and documents them."""
    declared = options_of(cls)
    places = [name for name, each in declared.items() if each.is_argument]

    def decorate(function: Callable[[Options], Result]) -> Callable[Keywords, Result]:
        @functools.wraps(function, assigned=("__module__", "__name__", "__qualname__"))
        def call(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            placed = dict(zip(places, arguments, strict=False))
            if len(arguments) > len(places) or placed.keys() & keywords.keys():
                wanted = ", ".join(places) or "nothing"
                raise UsageError(f"{function.__name__} takes {wanted} by place, and then keywords")
            with built(cls, placed | keywords) as options:
                check_files(options)
                return function(options)

        lines = [f"    {name}: {x.described}" for name, x in declared.items() if not x.is_argument]
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keywords:", *lines])
        signature = inspect.signature(function)
        parameters = list(map(_parameter, declared.values()))
        vars(call)["__signature__"] = signature.replace(parameters=parameters)
        return call

    return decorate


@contextmanager
def built(cls: Callable[..., Options], keywords: Mapping[str, Any]) -> Iterator[Options]:
    """None is as good as leaving a keyword out. Python data waits in files until the block ends."""
    values = {name: value for name, value in keywords.items() if value is not None}
    if isinstance(boost := values.get("boost"), list | tuple | Set) and not boost:
        # An empty list of names is no list, whatever settings come with it.
        values = {
            x: y for x, y in values.items() if x not in ("boost", "boost_weight", "near_misses")
        }
    if variant := getattr(cls, "variant", None):  # one keyword decides what the others mean
        cls = variant(values)
    with reporting_file_faults(), in_files(options_of(cls), values) as (files, emissions):
        given, in_memory = frozenset(values), frozenset(files)
        yield cls(
            **checked(cls, values | files), given=given, in_memory=in_memory, emissions=emissions
        )


def _parameter(option: Option) -> inspect.Parameter:
    kinds = inspect.Parameter
    kind = kinds.POSITIONAL_OR_KEYWORD if option.is_argument else kinds.KEYWORD_ONLY
    return kinds(
        option.name, kind, default=kinds.empty if option.default is MISSING else option.default
    )
