"""Processor instructions that numba lacks, for compiled loops. None checks its array's bounds.

They are written in LLVM's own terms, so they suit any little-endian processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLANKS_AT_ONCE = 64

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _at_element(result: Any, write: Callable[[Any, Any], Any]) -> Any:
    """A function of a contiguous array and an index. `write` takes a builder and that address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        return write(builder, builder.gep(array.data, [arguments[1]]))

    return intrinsic(lambda _, array, index: (result(array, types.intp), generate))


def _load(builder: Any, address: Any, kind: Any = _LONG) -> Any:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


def _find_blanks(builder: Any, address: Any) -> Any:
    vector = ir.VectorType(_BYTE, BLANKS_AT_ONCE)
    text = _load(builder, address, vector)
    space, tab, newline = (
        builder.icmp_unsigned("==", text, vector([blank] * BLANKS_AT_ONCE)) for blank in b" \t\n"
    )
    return builder.bitcast(builder.or_(builder.or_(space, tab), newline), _LONG)


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    # For reading, into every level of cache, as data.
    builder.call(function, [builder.bitcast(address, kind.args[0]), _INT(0), _INT(3), _INT(1)])


# `eight_bytes(text, at)` is those from `at` on, with the first as the lowest.
eight_bytes = _at_element(types.uint64, _load)
# `blanks(text, at)` has a bit for each of 64 bytes, which is set for a space, tab or newline.
blanks = _at_element(types.uint64, _find_blanks)
# `prefetch(array, at)` starts to bring an element into the cache, and does not wait for it.
prefetch = _at_element(types.void, _prefetch)
