"""Scoring n-best lists the usual way, as Kaldi's PyTorch recipe does.

That is one padded fp32 batch for each utterance, and a flat softmax. It gets our network's LSTM,
projection and vocabulary, and our allocator settings. Its weights are random, which does not change
its speed. It has no n-gram model to consult and no context to carry.
"""

from pathlib import Path

import click
import torch
from torch import nn

from benchmarks.measure import EXISTING, timed
from rescore.formats.format import ReadOptions
from rescore.formats.inputs import read_inputs
from rescore.lattice.nbest import to_nbest
from rescore.lm.interface import END, UNKNOWN
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.storage import load_rnn
from rescore.parallel.resources import reuse_freed_memory

_PADDING = -100


class UsualWay(nn.Module):
    def __init__(self, model: RnnModel) -> None:
        super().__init__()
        shape, self.vocabulary = model.network.shape, model.vocabulary
        self.embedding = nn.Embedding(self.vocabulary.outputs, shape.embedding)
        self.lstm = nn.LSTM(shape.embedding, shape.hidden, shape.layers)
        self.projection = nn.Linear(shape.hidden, shape.embedding, bias=False)
        self.output = nn.Linear(shape.embedding, self.vocabulary.outputs)

    @torch.inference_mode()
    def forward(self, hypotheses: list[list[str]]) -> list[float]:
        ids, output = self.vocabulary.ids, self.vocabulary.output
        rows = [
            torch.tensor([END, *(output[ids.get(w, UNKNOWN)] for w in words), END])
            for words in hypotheses
        ]
        batch = nn.utils.rnn.pad_sequence(rows, padding_value=_PADDING)
        hidden, _ = self.lstm(self.embedding(batch[:-1].clamp(min=0)))
        logits = self.output(self.projection(hidden).flatten(0, 1))
        losses = nn.functional.cross_entropy(
            logits, batch[1:].flatten(), ignore_index=_PADDING, reduction="none"
        )
        return losses.view(-1, len(rows)).sum(0).tolist()


@click.command()
@click.argument("lists", type=EXISTING)
@click.argument("network", type=EXISTING)
def main(lists: Path, network: Path) -> None:
    """Prints the seconds that the scoring itself took."""
    reuse_freed_memory()
    utterances = read_inputs([str(lists)], ReadOptions())
    texts = [[list(each.words) for each in to_nbest(utterance.lattice)] for utterance in utterances]
    usual = UsualWay(load_rnn(network)).eval()
    seconds, _ = timed(lambda: [usual(hypotheses) for hypotheses in texts])
    print(seconds)


if __name__ == "__main__":
    main()
