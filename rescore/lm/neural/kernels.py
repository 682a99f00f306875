"""Compiled loops for the LSTM without torch: matrix products, gates and softmax sums.

Every constant is a `float32`, or numba would compute in 64 bits.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from numpy import float32

from rescore.utils.arrays import Floats, Ints
from rescore.utils.compiled import in_place, inlined, vectorised

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# A tile takes three quarters of the vector registers.
_TILE_ROWS, _PANEL = 6, 64 if "+avx512f" in _FEATURES else 16
_LINE = 64  # bytes; a load that straddles two cache lines takes twice as long

_ONE, _TWO, _LOG2_E = float32(1), float32(2), float32(math.log2(math.e))
_LARGEST_EXPONENT, _EXPONENT_BIAS, _MANTISSA_BITS = float32(40), 127, 23
# Taylor's series of 2^x, from its last term. Within half of 0, the rest is below fp32's rounding.
_SERIES = tuple(float32(math.log(2) ** power / math.factorial(power)) for power in range(6, -1, -1))


class Packed:
    """A weight matrix, `[outputs, inputs]`, laid out once for many products.

    NumPy's BLAS would lay it out again for each. Here a tile of the result stays in registers while
    a panel of the matrix streams past (Goto and van de Geijn 2008).
    """

    def __init__(self, weight: Floats, bias: Floats | None = None) -> None:
        self.outputs, inputs = weight.shape
        panels = -(-self.outputs // _PANEL)
        self._panels, self._bias = _aligned(panels, inputs, _PANEL), _aligned(1, panels * _PANEL)
        for panel, first in zip(self._panels, range(0, self.outputs, _PANEL), strict=True):
            rows = weight[first : first + _PANEL]
            panel[:, : len(rows)], panel[:, len(rows) :] = rows.T, 0.0
        self._bias[:] = 0.0
        self._bias[0, : self.outputs] = 0.0 if bias is None else bias

    def __call__(self, inputs: Floats) -> Floats:
        """`inputs @ weight.T + bias`, in fp32. A row's result does not depend on the other rows."""
        return self.padded(inputs)[:, : self.outputs]

    def padded(self, inputs: Floats) -> Floats:
        """The product, with columns of zeros to the end of the last panel, so it is contiguous."""
        if inputs.shape[1:] != self._panels.shape[1:2]:
            raise ValueError("its sizes disagree")
        result = np.empty((len(inputs), self._bias.shape[1]), np.float32)
        _multiply(np.ascontiguousarray(inputs, np.float32), self._panels, self._bias, result)
        return result


def _aligned(*shape: int) -> Floats:
    size = 4 * int(np.prod(shape))
    room = np.empty(size + _LINE, np.uint8)
    return room[-room.ctypes.data % _LINE :][:size].view(np.float32).reshape(shape)


@in_place
def _multiply(inputs: Floats, panels: Floats, bias: Floats, result: Floats) -> None:
    for panel in range(len(panels)):
        for top in range(0, len(inputs), _TILE_ROWS):
            _tile(inputs, panels, bias, result, top, panel)


def _write_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """In LLVM's own terms, since numba has no vector type."""
    inputs, panels, bias, result = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:4], arguments, strict=False)
    )
    top, panel = arguments[4:]
    vector, lane, number = ir.VectorType(ir.FloatType(), _PANEL), ir.IntType(32), top.type
    height, depth = cgutils.unpack_tuple(builder, inputs.shape)
    count = builder.extract_value(panels.shape, 0)

    def place(array: Any, row: Any, length: Any, column: Any) -> Any:
        return builder.gep(array, [builder.add(builder.mul(row, length), column)])

    def vectors(array: Any) -> Any:
        return builder.bitcast(array.data, vector.as_pointer())

    # Rows past the end repeat the last one.
    rows = [builder.add(top, number(row)) for row in range(_TILE_ROWS)]
    last = builder.sub(height, number(1))
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
    first = builder.load(builder.gep(vectors(bias), [panel]), align=4)
    sums = [cgutils.alloca_once_value(builder, first) for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        weights = builder.load(place(vectors(panels), panel, depth, loop.index), align=4)
        for row, total in zip(rows, sums, strict=True):
            value = builder.load(place(inputs.data, row, depth, loop.index))
            alone = builder.insert_element(vector(None), value, lane(0))
            spread = builder.shuffle_vector(alone, alone, ir.VectorType(lane, _PANEL)(None))
            term = builder.fmul(spread, weights, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    for row, total in zip(rows, sums, strict=True):
        builder.store(builder.load(total), place(vectors(result), row, count, panel), align=4)


def _type_tile(
    _: Any, inputs: Any, panels: Any, bias: Any, result: Any, top: Any, panel: Any
) -> Any:
    return types.void(inputs, panels, bias, result, top, panel), _write_tile


_tile: Any = intrinsic(_type_tile)


@inlined
def _exp(x: float32) -> float32:
    """The C library's takes one number at a time. This one stays within 2^-40 and 2^40, so that
    a product of three is finite and none is subnormal."""
    exponent = min(max(x * _LOG2_E, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    whole, power = np.rint(exponent), float32(0)
    for term in _SERIES:
        power = power * (exponent - whole) + term
    bits = np.int32((np.int32(whole) + _EXPONENT_BIAS) << _MANTISSA_BITS)
    scaled: float32 = power * bits.view(float32)
    return scaled


@inlined
def _gated_tanh(gate: float32, x: float32) -> float32:
    """sigmoid(gate) tanh(x), with one division."""
    falling = _exp(-_TWO * x)
    gated: float32 = (_ONE - falling) / ((_ONE + falling) * (_ONE + _exp(-gate)))
    return gated


def lstm_step(
    recurrent_terms: Floats, memories: Floats, sources: Ints, input_terms: Floats, words: Ints
) -> tuple[Floats, Floats]:
    """The output and the memory of each state `sources[i]`, once it has read `words[i]`.

    Both are `[rows, width]`. The terms have the four gates side by side: `recurrent_terms` for each
    state, and `input_terms` for each word.
    """
    width = memories.shape[1]
    outputs, after = np.empty((2, len(sources), width), float32)
    gates = np.empty(4 * width, float32)
    _fill_step(recurrent_terms, memories, sources, input_terms, words, gates, outputs, after)
    return outputs, after


@vectorised
def _fill_step(
    recurrent_terms: Floats,
    memories: Floats,
    sources: Ints,
    input_terms: Floats,
    words: Ints,
    gates: Floats,
    outputs: Floats,
    after: Floats,
) -> None:
    width = memories.shape[1]
    write, forget, candidate, show = gates, gates[width:], gates[2 * width :], gates[3 * width :]
    for row in range(len(sources)):
        recurrent_term, input_term, memory = (
            recurrent_terms[sources[row]],
            input_terms[words[row]],
            memories[sources[row]],
        )
        for at in range(len(gates)):
            gates[at] = recurrent_term[at] + input_term[at]
        for at in range(width):
            kept = memory[at] / (_ONE + _exp(-forget[at]))
            after[row, at] = kept + _gated_tanh(write[at], candidate[at])
        for at in range(width):
            outputs[row, at] = _gated_tanh(show[at], after[row, at])


def log_normalisers(logits: Floats, tops: Floats, width: int) -> Floats:
    """The log-sum-exp of the first `width` logits of each row, whose highest is in `tops`."""
    sums = np.empty(len(logits))
    _fill_sums(logits, tops, width, sums)
    return tops + np.log(sums)


@vectorised
def _fill_sums(logits: Floats, tops: Floats, width: int, sums: Floats) -> None:
    for row in range(len(logits)):
        total = float32(0)
        for at in range(width):
            total += _exp(logits[row, at] - tops[row])
        sums[row] = total
