"""Another package's model behind the forest interface."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import numpy as np

from rescore.lm.interface import END, NO_NODES, UNKNOWN, Forest, ObjectStates, Scores, WordTable
from rescore.lm.names import Plugin
from rescore.text.normalize import SENTENCE_END, UNKNOWN_WORD, plain_words
from rescore.utils import plugins
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError

_LOWEST = -230.0  # a weight of zero would turn -inf into NaN


class PluginModel(Protocol):
    """What the function of a `rescore.models` entry point returns."""

    @property
    def vocabulary(self) -> Collection[str] | None:
        """The words that it knows; others reach it as `<unk>`. None if it can score any."""

    def start(self) -> Any:
        """The state before a recording's first word."""

    def step(self, states: list[Any], words: list[str]) -> Sequence[tuple[float, Any]]:
        """For each state and word, the word's natural-log probability and the next state.

        `</s>` ends each utterance. A state is used many times, so it must not be changed.
        """


class ForeignModel:
    """A plugin's model. The search treats it as a network, and asks it a level at a time."""

    spans_sentences = True
    rules_version = 0

    def __init__(self, name: Plugin) -> None:
        self._name, load = name.plugin, plugins.load_plugin(plugins.MODELS, name.plugin)
        with plugins.reporting_plugin_faults(self._name):
            self._model: PluginModel = load(str(name.source))
            self._words, self._start = self._model.vocabulary, self._model.start()
            if self._words is not None:
                self._words = {*self._words, SENTENCE_END} - {UNKNOWN_WORD}
        self.vocabulary_sizes = (len(self._words or ()),)

    def knows(self, word: str) -> bool:
        return plain_words(word) == [word] if self._words is None else word in self._words

    def start(self) -> ObjectStates:
        return ObjectStates([self._start])

    def score(
        self, starts: ObjectStates, forest: Forest, keep: Ints = NO_NODES
    ) -> Scores[ObjectStates]:
        spelled = {x: self._spell(x, forest.table) for x in np.unique(forest.word).tolist()}
        words = [spelled[entry] for entry in forest.word.tolist()]
        logp = np.zeros(len(forest))
        # A state may be large, so only those of the last level are held.
        states = {~number: state for number, state in enumerate(starts.items)}
        kept = dict.fromkeys(keep.tolist())
        for level in (nodes.tolist() for nodes in forest.levels()):
            before = [states[parent] for parent in forest.parent[level].tolist()]
            with plugins.reporting_plugin_faults(self._name):
                steps = self._model.step(before, [words[node] for node in level])
                states = {node: state for node, (_, state) in zip(level, steps, strict=True)}
                logp[level] = [float(score) for score, _ in steps]
            kept |= {node: states[node] for node in level if node in kept}
        if not (logp < np.inf).all():
            raise InputError(f"the plugin {self._name} gave a score that is not a number")
        known = np.array([word != UNKNOWN_WORD for word in words], bool)
        after = ObjectStates([kept[node] for node in keep.tolist()])
        return Scores(logp.clip(min=_LOWEST)[:, None], known[:, None], after)

    def _spell(self, entry: int, table: WordTable) -> str:
        word = table.spellings[entry]
        if entry in (END, UNKNOWN) or self._words is None:
            return word
        return next(filter(self.knows, table.forms(word)), UNKNOWN_WORD)
