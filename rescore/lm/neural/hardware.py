"""Where networks run, and in what precision they train."""

import torch

from rescore.errors import InputError, quote


def find_device(name: str) -> torch.device:
    """`cpu`, `cuda` or `cuda:N`."""
    kind, _, number = name.partition(":")
    if kind == "cuda" and int(number or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"there is no device {quote(name)}: this torch sees {found} GPUs")
    return torch.device(name)


def has_fast_bf16(device: torch.device) -> bool:
    """Other processors would emulate it, more slowly than they run fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
