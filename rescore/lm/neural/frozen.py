"""A matrix that no longer learns, laid out for many products with a few rows each."""

import torch
from torch import Tensor

from rescore.errors import InputError
from rescore.lm.neural.linear import has_onednn, in_usual_sizes, onednn_layout, onednn_product

# Inputs get 7 bits, because processors without VNNI add pairs of products in 16.
INPUT_STEPS, INPUT_ZERO, _WEIGHT_STEPS = 63, 64, 127


class Frozen:
    """Gives `inputs @ weight.T` in fp32. For int8, the inputs must lie between -1 and 1."""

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
            self._weight = onednn_layout(weight)
        else:
            self._weight = weight

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._precision == "int8":
            return self.of_rounded((inputs * INPUT_STEPS).add_(INPUT_ZERO + 0.5).to(torch.uint8))
        if self._precision == "fp32" and self._has_onednn:
            return in_usual_sizes(onednn_product, inputs, self._weight)
        return torch.nn.functional.linear(inputs.to(self._weight.dtype), self._weight).float()

    def of_rounded(self, inputs: Tensor) -> Tensor:
        """For int8, with inputs that are already counted in steps from `INPUT_ZERO`."""
        return in_usual_sizes(self._integer_product, inputs)

    def _integer_product(self, inputs: Tensor) -> Tensor:
        of_inputs = inputs, 1 / INPUT_STEPS, INPUT_ZERO
        of_weight = self._weight, self._scales, self._zeros
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            *of_inputs, *of_weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return outputs
