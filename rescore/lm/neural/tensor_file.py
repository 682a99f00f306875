"""Versioned files of torch's tensors."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from rescore.lm.array_file import ArrayFile


class TensorFile(ArrayFile):
    framework = "pt"

    def _packed(self, arrays: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in arrays.items()}
        return safetensors.torch.save(packed, metadata)
