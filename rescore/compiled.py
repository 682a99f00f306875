"""Inner loops that NumPy cannot vectorise, compiled on first use and cached on disk.

They avoid `:=`, which numba cannot always type.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    # No loop is passed as a value, so none needs the wrapper for that, which is slow to compile.
    jit = partial(numba.njit, function, no_cfunc_wrapper=True)
    try:
        return cast(Function, jit(cache=True))
    except RuntimeError:  # a read-only installation and home folder leave no place for the cache
        return cast(Function, jit())


def inlined(function: Function) -> Function:
    """A part of a compiled loop. It may allocate nothing, and Python cannot call it.

    Counting references to its arrays would otherwise be most of the cost of a call.
    """
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy", **options))
