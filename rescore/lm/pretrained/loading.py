"""Opening a pretrained model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import utils

from rescore.errors import InputError
from rescore.lm.names import Pretrained
from rescore.lm.neural.hardware import find_device
from rescore.lm.placement import Placement
from rescore.lm.pretrained.matrices import replace_products
from rescore.lm.pretrained.model import TokenModel
from rescore.lm.pretrained.tree_attention import TreeAttention
from rescore.lm.pretrained.words import PretrainedModel
from rescore.parallel.threads import IS_COMMAND


def load_pretrained(name: Pretrained, placement: Placement) -> PretrainedModel:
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
    """Any fault in the block is one `InputError`. Only a command draws progress bars."""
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
    """Without them, `transformers` would ask the hub to open a pull request that converts them."""
    for weights in (utils.SAFE_WEIGHTS_NAME, utils.SAFE_WEIGHTS_INDEX_NAME):
        with suppress(OSError):
            if isinstance(name.source, Path) or utils.cached_file(name.source, weights):
                return
    raise OSError("its weights are not in safetensors, or cannot be downloaded")
