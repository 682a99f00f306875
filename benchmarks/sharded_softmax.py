"""A flat softmax over a million words, split among ranks.

A rank's memory for the output layer is its peak over the whole command, loading included, less the
peak with a network that has the same vocabulary and next to no weights.
"""

from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import print_header, print_row
from benchmarks.setting import Setting
from rescore.lm.neural.description import Vocabulary
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Shape
from rescore.lm.neural.storage import save_rnn
from scripts.kaldi_tools import write_lines

_WORDS, _WIDTH = 1_000_000, 256
_SENTENCES, _SENTENCE_WORDS = 256, 19


def a_million_words(setting: Setting) -> None:
    words = ["</s>", "<unk>", *(f"w{number}" for number in range(2, _WORDS))]
    for name, width in (("wide", _WIDTH), ("empty", 1)):
        _save_random_network(words, width, setting.folder / name)
    chosen = np.random.default_rng(0).integers(2, _WORDS, (_SENTENCES, _SENTENCE_WORDS))
    write_lines(setting.folder / "text", (" ".join(words[at] for at in row) for row in chosen))
    write_lines(setting.folder / "word", words[2:3])

    print_header(["Shards", "Output layer, GB a rank", "Against one", "Seconds", "Times as fast"])
    first = None
    for shards in (1, 2, 4):
        flags = f"--softmax-shards {shards} --threads 1"
        empty = setting.rescore(f"ppl word --lm empty {flags}")
        wide = setting.rescore(f"ppl text --lm wide {flags}")
        held = wide.gigabytes - empty.gigabytes
        first = first or (held, wide.seconds)
        print_row(shards, held, held / first[0], wide.seconds, first[1] / wide.seconds)


def _save_random_network(words: list[str], width: int, path: Path) -> None:
    shape, counts = Shape(hidden=width, embedding=width, softmax="flat"), np.ones(len(words), int)
    network = Network(shape, shape.clusters(len(words)))
    network.initialise(torch.from_numpy(counts))
    save_rnn(RnnModel(network, Vocabulary(words, counts, len(words))), path)
