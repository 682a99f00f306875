"""A network behind the forest interface."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rescore.lm.interface import (
    END,
    MERGE_WORDS,
    NO_NODES,
    NOT_FOUND,
    UNKNOWN,
    Forest,
    Head,
    Scores,
    TableView,
    Trace,
    WordTable,
    combine_keys,
)
from rescore.lm.model_file import TextForm
from rescore.lm.neural.description import Levels, Vocabulary, recent_words
from rescore.lm.neural.embedding import spell
from rescore.lm.neural.network import Network
from rescore.parallel.collectives import join_softmax
from rescore.utils.arrays import Floats, Hashes, Ints

_PROJECTED_AT_ONCE = 200  # rows, at least: a level has too few for an efficient product


@dataclass(frozen=True)
class RnnStates:
    """Each history's layers, `[states, width]`, and its last words.

    The layers have yet to read the last word, so a state that a search drops costs no step.
    """

    layers: Tensor
    recent: Ints  # [states, MERGE_WORDS], the last word first
    spelling: Ints  # of the last word; it has no columns without a character CNN

    def __len__(self) -> int:
        return len(self.recent)

    def take(self, rows: Ints) -> "RnnStates":
        chosen = torch.as_tensor(rows, device=self.layers.device)
        return RnnStates(
            self.layers.index_select(0, chosen), self.recent[rows], self.spelling[rows]
        )

    def join(self, others: Sequence["RnnStates"]) -> "RnnStates":
        parts = [self, *others]
        return RnnStates(
            torch.cat([part.layers for part in parts]),
            np.concatenate([part.recent for part in parts]),
            np.concatenate([part.spelling for part in parts]),
        )

    def keys(self) -> Hashes:
        return combine_keys([*self.recent.T, *self.spelling.T])


class RnnModel:
    """A network of any family, with its vocabulary. Its scores come with a trace."""

    spans_sentences = True

    def __init__(
        self, network: Network, vocabulary: Vocabulary, form: TextForm | None = None
    ) -> None:
        self.network = network
        self.vocabulary = vocabulary
        self.form = form or TextForm()
        self.rules_version = self.form.rules_version
        self.vocabulary_sizes = (vocabulary.size,)
        self._view = TableView(vocabulary.find)
        frequent, *others = network.embedding.sizes
        of_clusters = np.repeat(frequent + np.arange(len(others)), others)
        self._choices = np.append(np.arange(frequent), of_clusters)[vocabulary.output]

    def knows(self, word: str) -> bool:
        return self.vocabulary.find(word) is not None

    def start(self) -> RnnStates:
        spelling = self._spellings(WordTable(), np.array([END]))
        return RnnStates(self.network.blank_state(1), np.full((1, MERGE_WORDS), END), spelling)

    @torch.inference_mode()
    def score(self, starts: RnnStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RnnStates]:
        ids, known = self._view.look_up(forest)
        outputs = self.vocabulary.output[ids]

        contexts, levels, kept = self._advance(starts, forest, outputs, keep)
        of_head, rest = np.zeros(len(forest)), self.vocabulary.log_share[ids]
        asked, rows = levels.asked, levels.rows
        if len(asked):
            network, words = self.network, self._tensor(outputs[asked])
            own_rows = self._tensor(rows[asked])
            parts = network.softmax(network.output_embedding, contexts, words, own_rows)
            of_head[asked] += parts[0].cpu().numpy()
            rest[asked] += parts[1].cpu().numpy()
        spellings = self._spellings(forest.table, forest.word[keep])
        states = RnnStates(kept, recent_words(starts, forest, outputs, keep), spellings)
        trace = Trace(contexts.cpu().numpy(), rows, self._choices[ids], rest, np.ones_like(ids))
        return Scores((of_head + rest)[:, None], known[:, None], states, {0: trace})

    def logp(self, starts: RnnStates, forest: Forest) -> Tensor:
        """The column of `score`, with its gradient. The network must not be frozen."""
        ids, _ = self._view.look_up(forest)
        network, outputs = self.network, self.vocabulary.output[ids]
        contexts, levels, _ = self._advance(starts, forest, outputs, NO_NODES)
        rows = self._tensor(levels.rows)
        logp = network.logp(contexts.index_select(0, rows), self._tensor(outputs))
        return logp + logp.new_tensor(self.vocabulary.log_share[ids])

    def along(self, start: RnnStates, chain: Forest) -> tuple[Tensor, Tensor, RnnStates]:
        """Reads a chain, with gradients: its log-probabilities, its contexts and the last state."""
        network, (ids, _) = self.network, self._view.look_up(chain)
        outputs, nodes = self.vocabulary.output[ids], np.arange(len(chain))
        inputs, rows = map(self._tensor, self._inputs(start, chain, outputs, nodes[:-1]))
        words, spellings = (rows, inputs) if network.char_cnn else (inputs[rows], None)
        contexts, layers = network.forward(words[:, None], start.layers, spellings=spellings)
        logp = network.logp(contexts, self._tensor(outputs))
        recent = recent_words(start, chain, outputs, nodes[-1:])
        after = RnnStates(layers.detach(), recent, self._spellings(chain.table, chain.word[-1:]))
        return logp + logp.new_tensor(self.vocabulary.log_share[ids]), contexts, after

    def head(self) -> Head:
        """The first softmax as NumPy arrays, for dynamic evaluation."""
        head = self.network.softmax.head(self.network.output_embedding)
        vectors, bias = (part.detach().cpu().numpy() for part in (head.vectors, head.bias))
        counts = np.bincount(self._choices, self.vocabulary.counts, head.first + len(bias))
        frequency = counts[head.first : head.first + len(bias)] / max(counts.sum(), 1)
        join = _join_arrays if head.shards.count > 1 else None
        return Head(vectors, bias, frequency, head.first, join)

    def _tensor(self, array: Ints) -> Tensor:
        return torch.as_tensor(array, device=self.network.device)

    def _spellings(self, table: WordTable, words: Ints) -> Ints:
        if not self.network.char_cnn:
            return np.empty((len(words), 0), np.int16)
        vocabulary, ids = self.vocabulary, self._view.ids(table)[words]
        return spell(
            [
                vocabulary.in_usual_case(table.spellings[word])
                if number == NOT_FOUND
                else vocabulary.words[number]
                for word, number in zip(
                    words, np.where(words == UNKNOWN, UNKNOWN, ids), strict=True
                )
            ]
        )

    def _inputs(
        self, starts: RnnStates, forest: Forest, outputs: Ints, nodes: Ints
    ) -> tuple[Ints, Ints]:
        """What the network reads, and the row in that of each start state and each of `nodes`."""
        if not self.network.char_cnn:
            return np.unique(np.append(starts.recent[:, 0], outputs[nodes]), return_inverse=True)
        words, rows = np.unique(forest.word[nodes], return_inverse=True)
        spellings = np.concatenate([starts.spelling, self._spellings(forest.table, words)])
        return spellings, np.append(np.arange(len(starts)), len(starts) + rows)

    def _advance(
        self, starts: RnnStates, forest: Forest, outputs: Ints, keep: Ints
    ) -> tuple[Tensor, Levels, Tensor]:
        """Runs the layers level by level, holding the full states of one level only.

        Returns the distinct contexts, the `Levels` with each node's row in them, and the layers
        before `keep`.
        """
        network, levels = self.network, Levels(forest, len(starts), keep)
        words, word_rows = self._inputs(starts, forest, outputs, levels.nodes)
        input_terms, input_rows = network.input_term(self._tensor(words)), self._tensor(word_rows)
        contexts = input_terms.new_empty(levels.size, network.shape.context)
        layers, kept = starts.layers, network.blank_state(len(keep))
        waiting, projected = [], 0
        for level in levels:
            before, last = layers.index_select(0, self._tensor(level.sources)), level.rows.stop
            layers = network.step(input_terms.index_select(0, input_rows[level.rows]), before)
            waiting.append(network.output(layers))
            if last - projected >= _PROJECTED_AT_ONCE or last == len(contexts):
                contexts[projected:last] = network.contexts(torch.cat(waiting))
                waiting, projected = [], last
            if len(level.kept):
                kept[level.kept] = layers[level.kept_from]
        return contexts, levels, kept


def _join_arrays(targets: Floats, normalisers: Floats) -> tuple[Floats, Floats]:
    joined = join_softmax(torch.from_numpy(targets), torch.from_numpy(normalisers))
    return joined[0].numpy(), joined[1].numpy()
