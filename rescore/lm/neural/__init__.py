"""Networks as language models. All but `shape`, `description`, `light` and `kernels` load torch."""
