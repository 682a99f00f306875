"""Opening a pretrained model, and speeding up the matrix products that are most of its time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import utils
from transformers.pytorch_utils import Conv1D

from rescore.lm.names import Placement, Pretrained
from rescore.lm.neural.linear import INPUT_STEPS, INPUT_ZERO, Frozen, find_device, linear
from rescore.lm.pretrained.model import PretrainedModel, TokenModel
from rescore.lm.pretrained.tree_attention import TreeAttention
from rescore.parallel.resources import IS_COMMAND
from rescore.utils.arrays import Bytes
from rescore.utils.compiled import compiled
from rescore.utils.errors import InputError

_Rows = NDArray[np.float32]

_BUTTERFLIES = 6  # so each unit is spread over 64
_LEAST_SCALE_BITS = int(np.float32(1e-12).view(np.int32))


def load_pretrained(name: Pretrained, placement: Placement) -> PretrainedModel:
    """Opens a causal Transformer from safetensors, and runs none of its own code."""
    with loading(name):
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            name.source, trust_remote_code=False
        )
        require_safetensors(name)
        network: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name.source, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        )

    if not TreeAttention(network.to(find_device(placement.device)).eval()).is_obeyed():
        raise InputError(f"{name} does not score left to right under an attention mask")
    begin = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if begin is None or not tokenizer.tokenize("a."):
        raise InputError(f"{name} has no tokeniser, or none with a token that can begin a text")
    full_stop = tokenizer.convert_tokens_to_ids(tokenizer.tokenize("a.")[-1])
    replace_products(network, placement.precision)
    tokens = TokenModel(TreeAttention(network), tokenizer.get_vocab(), begin, full_stop)
    return PretrainedModel(tokens, tokenizer)


@contextmanager
def loading(name: Pretrained) -> Iterator[None]:
    """Turns any fault in the block into one `InputError`. Only a command draws progress bars."""
    if isinstance(name.source, Path) and not (name.source / "config.json").is_file():
        raise InputError("expected a folder with a config.json, from transformers", name.source)
    if hides_bars := utils.logging.is_progress_bar_enabled() and not IS_COMMAND.get():
        utils.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub, each architecture and each file format raise their own
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"cannot load {name}: {reason}") from error
    finally:
        if hides_bars:
            utils.logging.enable_progress_bar()


def require_safetensors(name: Pretrained) -> None:
    """Raises `OSError` for a model on the hub whose weights are not in safetensors.

    Otherwise `transformers` would ask the hub to open a pull request that converts them.
    """
    for weights in (utils.SAFE_WEIGHTS_NAME, utils.SAFE_WEIGHTS_INDEX_NAME):
        with suppress(OSError):
            if isinstance(name.source, Path) or utils.cached_file(name.source, weights):
                return
    raise OSError("its weights are not in safetensors, or cannot be downloaded")


@torch.no_grad()
def replace_products(network: Any, precision: str) -> None:
    """Makes the linear layers use our matrix products, in that precision.

    The layers keep their weights, which some architectures read for themselves.
    """
    # torch's own choice, MKL, is the faster unless there is an AVX-512 for it to leave unused.
    keeps_fp32 = torch.backends.cpu.get_cpu_capability() != "AVX512"
    for layer in network.modules():
        # A logit in bf16 would have only one decimal.
        is_fp32 = precision == "fp32" or (
            precision == "bf16" and layer is network.get_output_embeddings()
        )
        if type(layer) in (nn.Linear, Conv1D) and not (is_fp32 and keeps_fp32):
            weight = layer.weight.T if type(layer) is Conv1D else layer.weight
            product = _product(weight.detach(), "fp32" if is_fp32 else precision)
            layer.forward = partial(_forward, product, layer.bias)


def _product(weight: Tensor, precision: str) -> Callable[[Tensor], Tensor]:
    if precision == "fp32":
        return partial(linear, weight=weight)
    return _Int8(weight) if precision == "int8" else Frozen(weight, precision)


def _forward(product: Callable[[Tensor], Tensor], bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs = product(inputs.reshape(-1, inputs.shape[-1]))
    return (outputs if bias is None else outputs.add_(bias)).reshape(*inputs.shape[:-1], -1)


class _Int8:
    """A few of a Transformer's units are far larger than the rest, which would round to nothing.

    So inputs and weights both get a Hadamard rotation, which spreads those out and leaves the
    product as it was. Each token then has a scale of its own.
    """

    def __init__(self, weight: Tensor) -> None:
        rotated = torch.from_numpy(_rotated(weight.cpu().contiguous().numpy()))
        self._frozen = Frozen(rotated.to(weight.device), "int8")

    def __call__(self, inputs: Tensor) -> Tensor:
        rounded, scales = _rounded(_rotated(inputs.contiguous().numpy()))
        return self._frozen.of_rounded(torch.from_numpy(rounded)).mul_(torch.from_numpy(scales))


@compiled
def _rotated(rows: _Rows) -> _Rows:
    """Each butterfly is orthogonal at any even width, and is one loop that vectorises."""
    result, half = rows.copy(), rows.shape[1] // 2
    before, root = np.empty(2 * half, np.float32), np.float32(np.sqrt(0.5))
    low, high = before[:half], before[half:]
    for number in range(len(result)):
        row = result[number]
        for _ in range(_BUTTERFLIES):
            for at in range(2 * half):
                before[at] = row[at]
            for at in range(half):
                row[2 * at] = (low[at] + high[at]) * root
                row[2 * at + 1] = (low[at] - high[at]) * root
    return result


@compiled
def _rounded(rows: _Rows) -> tuple[Bytes, _Rows]:
    """As `Frozen` takes them, and a column of their scales."""
    rounded, scales = np.empty(rows.shape, np.uint8), np.empty((len(rows), 1), np.float32)
    # Magnitudes compare as their bits do, and a maximum of integers vectorises.
    bits, scale_bits = rows.view(np.int32), scales.view(np.int32)
    for row in range(len(rows)):
        largest = np.int32(_LEAST_SCALE_BITS)
        for at in range(rows.shape[1]):
            largest = max(largest, np.int32(bits[row, at] & 0x7FFFFFFF))
        scale_bits[row, 0] = largest
        factor, zero = np.float32(INPUT_STEPS) / scales[row, 0], np.float32(INPUT_ZERO + 0.5)
        for at in range(rows.shape[1]):
            rounded[row, at] = np.int32(rows[row, at] * factor + zero)
    return rounded, scales
