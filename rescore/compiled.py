"""Inner loops that NumPy cannot vectorise, compiled on first use and cached on disk.

They avoid `:=`, which numba cannot always type.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True)(function))
    except RuntimeError:  # a read-only installation and home folder leave no place for the cache
        return cast(Function, numba.njit(function))
