"""KenLM's own binaries, through `kenlm`. Nothing else imports it, since it needs a compiler."""

import math
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kenlm
import numpy as np
from numpy.typing import NDArray

from rescore.lm.interface import END, NO_NODES, NOT_FOUND, Forest, Scores, TableView
from rescore.lm.ngram.header import DAMAGED, NgramHeader
from rescore.lm.ngram.probing import LOWEST_LOG10
from rescore.text.normalize import SENTENCE_END, UNKNOWN_WORD
from rescore.utils.arrays import Hashes, Ints
from rescore.utils.errors import InputError

_HIGHEST_ORDER = 6  # of `kenlm` as pip builds it


@dataclass(frozen=True)
class KenlmStates:
    """States that are `kenlm`'s own objects."""

    states: NDArray[Any]  # of kenlm.State, which holds only the words that can still matter

    def __len__(self) -> int:
        return len(self.states)

    def take(self, rows: Ints) -> "KenlmStates":
        return KenlmStates(self.states[rows])

    def join(self, others: Sequence["KenlmStates"]) -> "KenlmStates":
        return KenlmStates(np.concatenate([part.states for part in (self, *others)]))

    def keys(self) -> Hashes:
        return np.fromiter(map(hash, self.states), np.int64, len(self)).view(np.uint64)


def open_kenlm(path: Path, header: NgramHeader, *, lazily: bool = False) -> kenlm.Model:
    """Opens a binary with `kenlm`. With `lazily`, its tables are mapped and not read."""
    config = kenlm.Config()
    config.show_progress = False
    if lazily:
        config.load_method = kenlm.LoadMethod.LAZY
    try:
        return kenlm.Model(os.fsencode(path), config)
    except (OSError, UnicodeError) as error:
        too_long = f"`kenlm` is built for orders up to {_HIGHEST_ORDER}; give the ARPA file instead"
        is_too_long = len(header.counts) > _HIGHEST_ORDER
        raise InputError(too_long if is_too_long else DAMAGED, path) from error


class KenlmModel:
    """A binary in any of KenLM's layouts, scored by a Python call for each word."""

    spans_sentences = False

    def __init__(self, path: Path, header: NgramHeader) -> None:
        self.vocabulary_sizes = (header.counts[0] - 2,)  # <s> and <unk> are not words
        self.form, self.rules_version = header.form, header.form.rules_version
        self._path, self._model = path, open_kenlm(path, header)
        self._sentence_start = kenlm.State()
        self._model.BeginSentenceWrite(self._sentence_start)
        # kenlm takes spellings, so ids here number the spellings that have been asked for.
        self._spellings = [SENTENCE_END]
        self._ids = {SENTENCE_END: END}
        self._view = TableView(self._find)

    @property
    def words(self) -> list[str]:
        """Its spellings. `kenlm` will not list them, but they end the file, from <unk> on."""
        with (
            self._path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            words = data[data.rfind(b"<unk>\0") :].decode(errors="replace").split("\0")[1:-1]
        if len(words) <= self.vocabulary_sizes[0]:
            raise InputError("this binary was built without its list of words", self._path)
        return words

    def knows(self, word: str) -> bool:
        return word in self._model

    def _find(self, word: str) -> int | None:
        if word not in self._ids and self.knows(word):
            self._ids[word] = len(self._spellings)
            self._spellings.append(word)
        return self._ids.get(word)

    def start(self) -> KenlmStates:
        return KenlmStates(np.array([self._sentence_start], object))

    def score(
        self, starts: KenlmStates, forest: Forest, keep: Ints = NO_NODES
    ) -> Scores[KenlmStates]:
        ids = self._view.ids(forest.table)[forest.word]
        # Negative indices do the work: NOT_FOUND reaches <unk>, and ~k reaches start state k.
        spellings = [*self._spellings, UNKNOWN_WORD]
        states = [kenlm.State() for _ in range(len(forest))] + starts.states[::-1].tolist()
        step, log10 = self._model.BaseScore, []
        for node, (parent, word) in enumerate(
            zip(forest.parent.tolist(), ids.tolist(), strict=True)
        ):
            log10.append(step(states[parent], spellings[word], states[node]))
            if word == END:
                states[node] = self._sentence_start
        logp = np.fmax(log10, LOWEST_LOG10) * math.log(10)
        kept = np.fromiter(map(states.__getitem__, keep.tolist()), object, len(keep))
        return Scores(logp[:, None], (ids != NOT_FOUND)[:, None], KenlmStates(kept))
