"""Ways to pay less for the normaliser: their time, and what the boldest one costs in errors.

The times are for the output layer alone, on one thread, with random weights in the sizes of the
config's network, and words drawn by their frequency.
"""

import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import torch
from click.testing import CliRunner
from torch import Tensor

from benchmarks.measure import print_header, print_row, timed
from benchmarks.setting import Setting
from rescore.cli import main
from rescore.config.file import read_config
from rescore.lm.neural.linear import Frozen, linear
from rescore.lm.neural.network import Network
from rescore.lm.neural.softmax import Outputs
from rescore.lm.neural.storage import load_rnn
from rescore.parallel.resources import limit_threads

_CONTEXTS = 8192
_PENALTY = 0.1  # on the square of each log-normaliser (Devlin et al. 2014)


def time_of_each_way(setting: Setting) -> None:
    limit_threads(1)
    model = load_rnn(read_config(setting.config).models[-1])
    shape, counts = (
        model.network.shape,
        np.bincount(model.vocabulary.output, model.vocabulary.counts),
    )
    words = torch.multinomial(torch.from_numpy(counts), _CONTEXTS, replacement=True)
    contexts, rows = torch.rand(_CONTEXTS, shape.embedding) - 0.5, torch.arange(_CONTEXTS)
    ways = {
        "flat": ("flat", nullcontext()),
        "classes": ("classes", nullcontext()),
        "adaptive": ("adaptive", nullcontext()),
        "adaptive, bf16": ("adaptive", _with_products_in("bf16")),
        "adaptive, int8": ("adaptive", _with_products_in("int8")),
        "adaptive, the candidates' logits alone": ("adaptive", _without_normalisers()),
    }
    print_header(["Output layer", "Microseconds a word", "Times as fast as flat"])
    seconds = {}
    for name, (softmax, change) in ways.items():
        network = Network(shape, replace(shape, softmax=softmax).clusters(len(counts)))
        network.initialise(torch.from_numpy(counts))
        score = partial(network.softmax, network.output_embedding, contexts, words, rows)
        with change, torch.inference_mode():
            seconds[name] = min(timed(score)[0] for _ in range(1 if softmax == "flat" else 3))
        print_row(name, 1e6 * seconds[name] / _CONTEXTS, seconds["flat"] / seconds[name])


def errors_when_self_normalised(setting: Setting) -> None:
    """The network is fine-tuned for one pass over 200,000 of its own words, with the penalty."""
    ngram, network = read_config(setting.config).models
    books, lists, tuned = (
        setting.data / "books",
        setting.data / "nbest/dev_clean",
        setting.folder / "tuned",
    )
    text = *books.glob("part1-*"), "--valid", books / "valid.txt.gz"
    with mock.patch.object(Outputs, "logp", _penalised(Outputs.logp)):
        _rescore(
            "train", "rnn", *text, "--init", network, "--epochs", 1, "--batch-size", 8, "-o", tuned
        )

    def errors(model: object) -> int:
        speech = lists, "--ref", f"{lists}.ref.txt", "--config", setting.config, "--jobs", 1
        return json.loads(_rescore("run", *speech, "--lm", ngram, "--lm", model, "--json"))[
            "errors"
        ]

    print_header(["Network", "Errors on dev-clean", "Without the normaliser"])
    for name, model in (("as it is", network), ("self-normalised", tuned)):
        normalised = errors(model)
        with _without_normalisers():
            print_row(name, normalised, errors(model))


def _rescore(*arguments: object) -> str:
    """In this process, where the output layer can be patched."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def _without_normalisers() -> mock._patch:
    return mock.patch.object(Outputs, "_normalisers", lambda _, rows: rows.new_zeros(len(rows)))


def _with_products_in(precision: str) -> mock._patch:
    """Each tile's weights are converted once, at their first use."""
    frozen: dict[tuple[int, ...], Frozen] = {}

    def product(contexts: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
        if (key := (*vectors.shape, vectors.storage_offset())) not in frozen:
            frozen[key] = Frozen(vectors, precision)
        largest = contexts.abs().max()
        return torch.addcmul(bias, frozen[key](contexts / largest), largest)

    return mock.patch("rescore.lm.neural.softmax.linear", product)


def _penalised(logp: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Validation pays the penalty too, so that it keeps the weights that have learned from it."""

    def with_penalty(outputs: Outputs, contexts: Tensor, choices: Tensor, rows=None) -> Tensor:
        normalisers = linear(contexts, outputs.vectors, outputs.bias).logsumexp(1)
        penalty = _PENALTY * normalisers.square()
        return logp(outputs, contexts, choices, rows) - (penalty if rows is None else penalty[rows])

    return with_penalty
