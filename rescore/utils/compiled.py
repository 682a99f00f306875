"""Inner loops that NumPy cannot vectorise, compiled on first use and cached on disk.

They avoid `:=`, which numba cannot always type. Users wait for each one after installing, so those
of common commands are `in_place`. Such a loop compiles in a tenth of a second or two, but each
dict, list, sort or kind of new array in it would add up to two seconds.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_CONSTANTS = (int, float, str, bytes, tuple, np.generic, np.dtype)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache first sets up the whole compiler and imports SciPy, which takes longer
    than a small job. Stored machine code needs only the allocator."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        # Numba's stamp is of the loop's own file alone, which an upgrade may leave as it was.
        parts = [_file_digest(__file__), *_compiled_into(self._py_func, set())]
        self._cache_file._source_stamp = hashlib.sha256(b"\0".join(parts)).digest()
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _compiled_into(function: Any, seen: set[Any]) -> Iterator[bytes]:
    """The digest of its file, the constants that it names, and the same for all that it calls."""
    seen.add(function)
    yield _file_digest(function.__code__.co_filename)
    for value in map(function.__globals__.get, _names_in(function.__code__)):
        if isinstance(value, np.ndarray):
            yield value.tobytes()
        elif isinstance(value, _CONSTANTS):
            yield repr(value).encode()
        elif type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
            yield from () if value.__wrapped__ in seen else _compiled_into(value.__wrapped__, seen)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


@cache
def _file_digest(name: str) -> bytes:
    with suppress(OSError):  # a frozen program has no source, and is replaced whole
        return hashlib.sha256(Path(name).read_bytes()).digest()
    return b""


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
