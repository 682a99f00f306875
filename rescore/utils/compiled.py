"""Inner loops that NumPy cannot vectorise, compiled on first use and cached on disk.

They avoid `:=`, which numba cannot always type. Users wait for each one after installing, so those
of common commands are `in_place`. Such a loop compiles in a tenth of a second or two, but each
dict, list, sort or kind of new array in it would add up to two seconds.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache first sets up the whole compiler and imports SciPy, which takes longer
    than a small job. Stored machine code needs only the allocator."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def compiled(function: Function, **options: Any) -> Function:
    """Compiles a loop with numba at its first call. `options` are those of `njit`."""
    # No loop is passed as a value, so none needs the wrapper for that, which is slow to compile.
    loop: Any = numba.njit(function, no_cfunc_wrapper=True, **options)
    with suppress(RuntimeError):  # a read-only installation and home leave no place for the cache
        loop._cache = _QuickCache(function)
    return cast(Function, loop)


def compiled_for_threads(function: Function) -> Function:
    """Compiles a loop that releases the GIL, so that other threads run while it does."""
    return compiled(function, nogil=True)


def in_place(function: Function, **options: Any) -> Function:
    """Compiles a loop that allocates nothing, and fills the arrays that it is given.

    It releases the GIL, and its divisions are unchecked.
    """
    return compiled(function, _nrt=False, nogil=True, error_model="numpy", **options)


def vectorised(function: Function) -> Function:
    """Compiles an `in_place` loop whose sums may be taken in any order."""
    return in_place(function, fastmath={"reassoc", "contract"})


def inlined(function: Function) -> Function:
    """Compiles a part of another loop. It may allocate nothing, and Python cannot call it.

    Counting references to its arrays would otherwise be most of the cost of a call.
    """
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy", **options))
