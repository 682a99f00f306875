"""A network behind the forest interface."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rescore.arrays import Hashes, Ints
from rescore.lm.interface import MERGE_WORDS, NO_NODES, Forest, Scores, combine_keys
from rescore.lm.neural.network import Network
from rescore.lm.neural.vocabulary import Vocabulary
from rescore.lm.table import END, NOT_FOUND, UNKNOWN, TableView


@dataclass(frozen=True)
class RnnStates:
    """The layers have yet to read the last word: a state that a search drops costs no step."""

    layers: Tensor
    recent: Ints  # [states, MERGE_WORDS], the last word first

    def __len__(self) -> int:
        return len(self.recent)

    def take(self, rows: Ints) -> "RnnStates":
        return RnnStates(self.layers.index_select(0, torch.from_numpy(rows)), self.recent[rows])

    def join(self, others: Sequence["RnnStates"]) -> "RnnStates":
        parts = [self, *others]
        layers = torch.cat([part.layers for part in parts])
        return RnnStates(layers, np.concatenate([part.recent for part in parts]))

    def keys(self) -> Hashes:
        return combine_keys(list(self.recent.T))


class RnnModel:
    spans_sentences = True

    def __init__(self, network: Network, vocabulary: Vocabulary, rules_version: int = 0) -> None:
        self.network = network
        self.vocabulary = vocabulary
        self.rules_version = rules_version
        self.vocabulary_sizes = (len(vocabulary.ids),)
        self._view = TableView(vocabulary.ids.get)

    def knows(self, word: str) -> bool:
        return word in self.vocabulary.ids

    def start(self) -> RnnStates:
        return RnnStates(self.network.blank_state(1), np.full((1, MERGE_WORDS), END))

    @torch.inference_mode()
    def score(self, starts: RnnStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RnnStates]:
        ids = self._view.ids(forest.table)[forest.word]
        known = ids != NOT_FOUND
        ids[~known] = UNKNOWN
        outputs = self.vocabulary.output[ids]

        contexts, rows, kept = self._advance(starts, forest, outputs, keep)
        order = np.argsort(rows, kind="stable")
        words, sorted_rows = torch.from_numpy(outputs[order]), torch.from_numpy(rows[order])
        logp = self.vocabulary.log_share[ids]
        if len(forest):
            logp[order] += self.network.logp(contexts, words, sorted_rows).numpy()
        states = RnnStates(kept, _recent_words(starts, forest, outputs, keep))
        return Scores(logp[:, None], known[:, None], states)

    def _advance(
        self, starts: RnnStates, forest: Forest, outputs: Ints, keep: Ints
    ) -> tuple[Tensor, Ints, Tensor]:
        """Runs the layers level by level, holding the full states of one level only.

        Returns the distinct contexts, each node's row in them, and the layers before `keep`.
        """
        network, parent = self.network, forest.parent
        # The start states are level 0. A leaf is only predicted, so the network does not read it.
        inner = np.unique(parent[parent >= 0])
        depth = forest.depths()[inner]
        inner = inner[np.argsort(depth, kind="stable")]
        bounds = np.cumsum([0, len(starts), *np.bincount(depth)])
        number = np.zeros(len(forest), np.int64)
        number[inner] = len(starts) + np.arange(len(inner))
        rows = np.where(parent < 0, ~parent, number[np.maximum(parent, 0)])

        words, word_rows = np.unique(
            np.append(starts.recent[:, 0], outputs[inner]), return_inverse=True
        )
        drives, drive_rows = network.drive(torch.from_numpy(words)), torch.from_numpy(word_rows)
        source_rows = torch.from_numpy(np.append(np.arange(len(starts)), rows[inner]))
        keep_order = np.argsort(rows[keep], kind="stable")
        keep_rows = rows[keep][keep_order]
        keep_bounds = itertools.pairwise(np.searchsorted(keep_rows, bounds).tolist())

        contexts = torch.empty(bounds[-1], network.shape.embedding)
        kept = network.blank_state(len(keep))
        layers, previous_first = starts.layers, 0
        for (first, last), (low, high) in zip(
            itertools.pairwise(bounds.tolist()), keep_bounds, strict=True
        ):
            before = layers.index_select(0, source_rows[first:last] - previous_first)
            layers = network.step(drives.index_select(0, drive_rows[first:last]), before)
            contexts[first:last] = network.contexts(layers)
            if low < high:
                kept[keep_order[low:high]] = layers[keep_rows[low:high] - first]
            previous_first = first
        return contexts, rows, kept


def _recent_words(starts: RnnStates, forest: Forest, outputs: Ints, keep: Ints) -> Ints:
    recent = np.empty((len(keep), MERGE_WORDS), np.int64)
    node = keep.copy()
    taken_from_start = np.zeros(len(keep), np.int64)
    for back in range(MERGE_WORDS):
        inside = node >= 0
        recent[inside, back] = outputs[node[inside]]
        recent[~inside, back] = starts.recent[~node[~inside], taken_from_start[~inside]]
        taken_from_start[~inside] += 1
        node[inside] = forest.parent[node[inside]]
    return recent
