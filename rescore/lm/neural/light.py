"""The default kind of LSTM, scored without torch, whose import takes longer than a small job.

It has two threads at most, and cannot adapt. Its scores are those of `RnnModel`, but for
rounding.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rescore.lm.interface import (
    END,
    MERGE_WORDS,
    NO_NODES,
    Forest,
    Scores,
    TableView,
    combine_keys,
)
from rescore.lm.model_file import ArrayFile
from rescore.lm.neural.description import (
    KIND,
    VERSION,
    Description,
    Levels,
    check_norms,
    recent_words,
    take_description,
)
from rescore.lm.neural.kernels import Packed, log_normalisers, lstm_step
from rescore.lm.neural.shape import INPUT_GAIN, Shape
from rescore.parallel.resources import allowed_cores
from rescore.utils.arrays import Floats, Hashes, Ints

_LOGITS_AT_ONCE, _FEWEST_ROWS = 100_000, 24  # so that they stay in the cache
_ROWS_AT_ONCE = 1500  # that the recurrent layer hands to the output layer
_HALF_EXPONENT = 0x7C00  # the bits that are all set in an infinity or a NaN

_Product = Callable[[Floats], Floats]


@dataclass(frozen=True)
class LightStates:
    """The LSTM's states. As in `RnnStates`, the layer has yet to read the last word."""

    layer: Floats  # [states, 2, hidden]: its output and its memory
    recent: Ints

    def __len__(self) -> int:
        return len(self.recent)

    def take(self, rows: Ints) -> "LightStates":
        return LightStates(self.layer[rows], self.recent[rows])

    def join(self, others: Sequence["LightStates"]) -> "LightStates":
        layers, recent = zip(*((part.layer, part.recent) for part in (self, *others)), strict=True)
        return LightStates(np.concatenate(layers), np.concatenate(recent))

    def keys(self) -> Hashes:
        return combine_keys(list(self.recent.T))


class _Cluster:
    def __init__(self, vectors: Floats, bias: Floats, widening: Floats | None) -> None:
        self._vectors, self._logits = vectors, Packed(vectors, bias)
        self._widen: _Product = np.asarray if widening is None else Packed(widening)
        self._narrow: _Product = np.asarray if widening is None else Packed(widening.T)

    def embed(self, members: Ints) -> Floats:
        return self._widen(self._vectors[members])

    def logp(self, contexts: Floats, rows: Ints, members: Ints) -> Floats:
        """ln P(`members[i]` | `contexts[rows[i]]`), within the cluster."""
        asking, rows = np.unique(rows, return_inverse=True)
        order, logp = np.argsort(rows, kind="stable"), np.empty(len(rows))
        width = len(self._vectors)
        height = _FEWEST_ROWS * max(_LOGITS_AT_ONCE // (_FEWEST_ROWS * width), 1)
        tops = range(0, len(asking), height)
        groups = np.split(order, np.searchsorted(rows[order], tops[1:]))
        for top, places in zip(tops, groups, strict=False):
            logits = self._logits.padded(self._narrow(contexts[asking[top : top + height]]))
            normalisers = log_normalisers(logits, logits[:, :width].max(1), width)
            own = rows[places] - top
            logp[places] = logits[own, members[places]] - normalisers[own]
        return logp


class LightLstm:
    """One tied LSTM layer and its clustered softmax, from the weights of a stored network."""

    spans_sentences = True

    def __init__(self, description: Description, weights: Mapping[str, Floats]) -> None:
        shape, clusters, self.vocabulary, self.form = description
        self.rules_version = self.form.rules_version
        self.vocabulary_sizes = (self.vocabulary.size,)
        self._view, self._shape = TableView(self.vocabulary.find), shape
        input_weight = INPUT_GAIN * weights["layer0.input_weight"].astype(np.float32)
        self._input_term = Packed(input_weight, weights["layer0.bias"])
        self._recurrent_term = Packed(weights["layer0.recurrent_weight"])
        self._project = Packed(weights["projection"])
        self._firsts = np.cumsum([0, *(cluster.words for cluster in clusters)])
        vectors = [weights[f"embedding.band{at}.vectors"] for at in range(len(clusters))]
        biases = np.split(weights["softmax.bias"], self._firsts[1:-1])
        # The head chooses a frequent word or another cluster.
        vectors[0] = np.concatenate([vectors[0], weights["softmax.band_vectors"]])
        biases[0] = np.concatenate([biases[0], weights["softmax.band_bias"]])
        self._clusters = [
            _Cluster(vectors[at], biases[at], weights.get(f"embedding.band{at}.widening"))
            for at in range(len(clusters))
        ]

    def knows(self, word: str) -> bool:
        return self.vocabulary.find(word) is not None

    def start(self) -> LightStates:
        blank = np.zeros((1, 2, self._shape.hidden), np.float32)
        return LightStates(blank, np.full((1, MERGE_WORDS), END))

    def score(
        self, starts: LightStates, forest: Forest, keep: Ints = NO_NODES
    ) -> Scores[LightStates]:
        ids, known = self._view.look_up(forest)
        outputs, levels = self.vocabulary.output[ids], Levels(forest, len(starts), keep)
        logp = self.vocabulary.log_share[ids]
        kept = np.empty((len(keep), *starts.layer.shape[1:]), np.float32)
        asked = levels.asked[np.argsort(levels.rows[levels.asked], kind="stable")]
        rows = levels.rows[asked]

        def predict(part: tuple[int, Floats]) -> None:
            first, hidden = part
            own = slice(*np.searchsorted(rows, [first, first + len(hidden)]))
            logp[asked[own]] += self._logp(hidden, rows[own] - first, outputs[asked[own]])

        # A spare core runs the output layer, while the recurrent layer goes on.
        has_spare_core = levels.size > _ROWS_AT_ONCE and allowed_cores() > 1
        with ThreadPoolExecutor(1) as spare:
            parts = self._advance(starts, levels, outputs, kept)
            list(spare.map(predict, parts) if has_spare_core else map(predict, parts))
        states = LightStates(kept, recent_words(starts, forest, outputs, keep))
        return Scores(logp[:, None], known[:, None], states)

    def _logp(self, hidden: Floats, rows: Ints, outputs: Ints) -> Floats:
        """ln P(`outputs[i]`), where the layer gives `hidden[rows[i]]`."""
        contexts, (cluster, member) = self._project(hidden), self._places(outputs)
        choice = np.where(cluster, self._firsts[1] + cluster - 1, member)
        logp = self._clusters[0].logp(contexts, rows, choice)
        for number in range(1, len(self._clusters)):
            if (own := cluster == number).any():
                logp[own] += self._clusters[number].logp(contexts, rows[own], member[own])
        return logp

    def _places(self, outputs: Ints) -> tuple[Ints, Ints]:
        """Each word's cluster, and its number within that."""
        cluster = np.searchsorted(self._firsts, outputs, "right") - 1
        return cluster, outputs - self._firsts[cluster]

    def _advance(
        self, starts: LightStates, levels: Levels, outputs: Ints, kept: Floats
    ) -> Iterator[tuple[int, Floats]]:
        """Yields the layer's outputs for a run of rows, with the first row's number.

        It also fills in `kept`, the layer before each kept node.
        """
        read = np.append(starts.recent[:, 0], outputs[levels.nodes])
        words, word_rows = np.unique(read, return_inverse=True)
        cluster, member = self._places(words)
        vectors = [each.embed(member[cluster == at]) for at, each in enumerate(self._clusters)]
        input_terms = self._input_term.padded(np.concatenate(vectors))
        waiting, first = [], 0
        output, memory = starts.layer.swapaxes(0, 1)
        for level in levels:
            # The words that follow one state share its product, which is most of the work.
            is_read = np.bincount(level.sources, minlength=len(output)) > 0
            terms = self._recurrent_term.padded(output[is_read])
            sources, read = is_read.cumsum()[level.sources] - 1, word_rows[level.rows]
            output, memory = lstm_step(terms, memory[is_read], sources, input_terms, read)
            if len(level.kept):
                kept[level.kept] = np.stack([output, memory], 1)[level.kept_from]
            waiting.append(output)
            if level.rows.stop - first >= _ROWS_AT_ONCE or level.rows.stop == levels.size:
                yield first, np.concatenate(waiting)
                waiting, first = [], level.rows.stop


def load_light(path: Path) -> LightLstm | None:
    """Opens a network without torch, or gives None if it is not of the default kind."""
    with ArrayFile(KIND, VERSION).read(path) as (header, arrays):
        shape = Shape(**header["shape"])
        if shape != Shape(hidden=shape.hidden, embedding=shape.embedding, softmax=shape.softmax):
            return None
        description = take_description(header, arrays)
        if {name: array.shape for name, array in arrays.items()} != _sizes(description):
            raise ValueError("its sizes disagree")
        with np.errstate(all="ignore"):
            check_norms(list(map(_norm, arrays.values())))
        return LightLstm(description, arrays)


def _norm(weight: Floats) -> float:
    """Of 16-bit weights, only whether all are finite: their largest cannot do harm."""
    if weight.dtype == np.float16:
        is_finite = (weight.view(np.uint16) & _HALF_EXPONENT).max(initial=0) < _HALF_EXPONENT
        return 0.0 if is_finite else np.inf
    return float(np.linalg.norm(weight.astype(np.float32, copy=False)))


def _sizes(description: Description) -> dict[str, tuple[int, ...]]:
    hidden, width, clusters = (
        description.shape.hidden,
        description.shape.embedding,
        description.clusters,
    )
    sizes = {
        "layer0.input_weight": (4 * hidden, width),
        "layer0.recurrent_weight": (4 * hidden, hidden),
        "layer0.bias": (4 * hidden,),
        "projection": (width, hidden),
        "softmax.bias": (description.vocabulary.outputs,),
        "softmax.band_vectors": (len(clusters) - 1, width),
        "softmax.band_bias": (len(clusters) - 1,),
    }
    for number, cluster in enumerate(clusters):
        sizes[f"embedding.band{number}.vectors"] = cluster.words, min(cluster.width, width)
        if cluster.width < width:
            sizes[f"embedding.band{number}.widening"] = width, cluster.width
    return sizes
