"""Matrix products, through oneDNN where torch has it, and the device and precision they use.

torch sends fp32 products to MKL, which runs at half speed on AMD processors. oneDNN, which torch
uses for its own LSTM, is at full speed on those and on Intel's. Its operators are private, so they
are tried once, and torch's own products serve if they are missing or have changed.
"""

import platform
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rescore.utils.errors import InputError, quote

_SIGNIFICANT_BITS = 4
_SMALL_PRODUCT = 1 << 19
_FEW_ROWS, _USUAL_ROWS = 48, 64

# Inputs get 7 bits, because processors without VNNI add pairs of products in 16.
INPUT_STEPS, INPUT_ZERO, _WEIGHT_STEPS = 63, 64, 127


def find_device(name: str) -> torch.device:
    """The device `cpu`, `cuda` or `cuda:N`. A GPU that is not there is an `InputError`."""
    kind, _, number = name.partition(":")
    if kind == "cuda" and int(number or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"there is no device {quote(name)}: this torch sees {found} GPUs")
    return torch.device(name)


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the device has bf16. Others would emulate it, more slowly than they run fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias`, for a matrix of inputs."""
    if (
        not inputs.is_cpu
        or torch.is_autocast_enabled("cpu")
        or len(inputs) * weight.numel() < _SMALL_PRODUCT
        or not has_onednn()
    ):
        return functional.linear(inputs, weight, bias)
    product = _Product.apply if torch.is_grad_enabled() else _onednn_product
    return _in_usual_sizes(product, inputs, weight, bias)


class Frozen:
    """A weight that no longer changes, laid out for quick products in fp32, bf16 or int8.

    A call gives `inputs @ weight.T` in fp32. For int8, the inputs must lie between -1 and 1.
    """

    def __init__(self, weight: Tensor, precision: str = "fp32") -> None:
        self._precision, self._has_onednn = precision, weight.is_cpu and has_onednn()
        weight = weight.detach()
        if precision == "bf16":
            self._weight = weight.bfloat16()
        elif precision == "int8":
            if not self._has_onednn:
                raise InputError("--precision int8 needs an x86 processor, and --device cpu")
            self._scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_STEPS
            self._zeros = torch.zeros(len(weight), dtype=torch.long)
            rounded = (weight / self._scales[:, None]).round().to(torch.int8)
            try:
                self._weight = torch.ops.onednn.qlinear_prepack(rounded, None)
                self(weight.new_zeros(1, weight.shape[1]))
            except (AttributeError, RuntimeError, TypeError) as error:
                message = f"torch {torch.__version__} lacks the operators for --precision int8"
                raise InputError(message) from error
        elif self._has_onednn:
            self._weight = _onednn_layout(weight)
        else:
            self._weight = weight

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._precision == "int8":
            return self.of_rounded((inputs * INPUT_STEPS).add_(INPUT_ZERO + 0.5).to(torch.uint8))
        if self._precision == "fp32" and self._has_onednn:
            return _in_usual_sizes(_onednn_product, inputs, self._weight)
        return torch.nn.functional.linear(inputs.to(self._weight.dtype), self._weight).float()

    def of_rounded(self, inputs: Tensor) -> Tensor:
        """The int8 product, of inputs that are already counted in steps from `INPUT_ZERO`."""
        return _in_usual_sizes(self._integer_product, inputs)

    def _integer_product(self, inputs: Tensor) -> Tensor:
        of_inputs = inputs, 1 / INPUT_STEPS, INPUT_ZERO
        of_weight = self._weight, self._scales, self._zeros
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            *of_inputs, *of_weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return outputs


@cache
def has_onednn() -> bool:
    """Whether this is an x86 processor, on which the operators give a small product rightly."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        weight = torch.arange(6, dtype=torch.float32, device="cpu").reshape(3, 2)
        inputs, bias = weight[:2], weight.sum(1)
        try:
            products = [_onednn_product(inputs, x, bias) for x in (weight, _onednn_layout(weight))]
        except (AttributeError, RuntimeError, TypeError):
            return False
        return all(torch.equal(x, functional.linear(inputs, weight, bias)) for x in products)


def _in_usual_sizes(product: Callable[..., Tensor], inputs: Tensor, *others: Any) -> Tensor:
    """oneDNN compiles a kernel for each new shape, so row counts are rounded up to a few sizes."""
    rows = len(inputs)
    step = 1 << max(rows.bit_length() - _SIGNIFICANT_BITS, 0)
    if padding := -rows % step:
        return product(functional.pad(inputs, (0, 0, 0, padding)), *others)[:rows]
    return product(inputs, *others)


def _onednn_product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


def _onednn_layout(weight: Tensor) -> Tensor:
    """A weight laid out once for many calls of `_onednn_product`."""
    laid_out: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
    return laid_out


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _onednn_product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        inputs, weight = context.saved_tensors
        gradient = gradient.contiguous()
        of_bias = gradient.sum(0) if context.needs_input_grad[2] else None
        if len(inputs) <= _FEW_ROWS:  # transposing would cost more than the products
            return gradient @ weight, gradient.T @ inputs, of_bias
        # oneDNN copies a transposed first operand, so the narrower one goes first.
        of_weight = _onednn_product(inputs.T, gradient.T).T
        return _onednn_product(gradient, weight.T), of_weight, of_bias
