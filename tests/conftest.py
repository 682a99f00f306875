import json
import os
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from rescore.cli import main
from tests.toys import SMALL, toy_text

# Two test processes share the cores, and torch's threads would only wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["RESCORE_CACHE"] = "off"  # the user's own is never read or written

_SLOWEST_FILES = (
    "real_data",
    "kaldi",
    "parallel",
    "reproduce",
    "rnn_training",
    "faults",
    "samples",
)


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that the test processes finish together."""
    places = {f"test_{name}": place for place, name in enumerate(_SLOWEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


class Rescore:
    """The command, run in this process."""

    def __call__(self, *arguments, stdin=None):
        result = self._invoke(arguments, stdin)
        assert result.exit_code == 0, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def fails(self, *arguments, stdin=None):
        """The one message of a command that must refuse its input."""
        result = self._invoke(arguments, stdin)
        assert result.exit_code != 0
        assert result.stdout == ""
        assert result.stderr.count("Error:") == 1
        return result.stderr[result.stderr.index("Error:") :]

    def _invoke(self, arguments, stdin):
        return CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)


@pytest.fixture(scope="session")
def rescore():
    return Rescore()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in a fresh working directory, and returns its relative path."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Path(name)

    return write_file


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("RESCORE_DATA"):
        pytest.skip("set RESCORE_DATA to the folder of real data")
    return Path(os.environ["RESCORE_DATA"]).resolve()


@pytest.fixture(scope="session")
def toy(tmp_path_factory, rescore):
    """A folder with toy text, a trigram and an LSTM."""
    folder = tmp_path_factory.mktemp("toy")
    (folder / "train.txt").write_text(toy_text(random.Random(0), 1500))
    (folder / "valid.txt").write_text(toy_text(random.Random(1), 100))
    for name in ("lm.bin", "lm.arpa"):
        rescore("train", "ngram", folder / "train.txt", "--order", 3, "-o", folder / name)
    rescore(
        *("train", "rnn", folder / "train.txt", "--valid", folder / "valid.txt"),
        *("-o", folder / "lm.rnn", "--hidden", 24, "--embedding", 16, "--epochs", 10),
        *("--dropout", 0, "--learning-rate", 0.02),
    )
    return folder


@pytest.fixture(scope="session")
def train_toy(rescore, toy):
    """Trains another small network on the toy text, once, and returns its path."""

    def train(name, *flags):
        if not (toy / name).exists():
            text = toy / "train.txt", "--valid", toy / "valid.txt"
            rescore("train", "rnn", *text, "-o", toy / name, *SMALL, "--epochs", 3, *flags)
        return toy / name

    return train


@pytest.fixture(scope="session")
def tiny_transformer(toy):
    """A folder for `transformers`, with random weights and a window of 48 tokens."""
    import tokenizers
    import torch
    import transformers

    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train([str(toy / "train.txt")], 290, special_tokens=["<|end|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()), bos_token="<|end|>"
    )
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=48,
        n_embd=16,
        n_layer=2,
        n_head=2,
        initializer_range=0.3,
        bos_token_id=0,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    for part in (tokenizer, transformers.GPT2LMHeadModel(config)):
        part.save_pretrained(toy / "transformer")
    return toy / "transformer"
