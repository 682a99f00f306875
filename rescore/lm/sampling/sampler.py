"""Sentences from a linear mixture."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rescore.errors import InputError
from rescore.lm.mixture import Mixture
from rescore.lm.names import ModelName, Pretrained
from rescore.lm.normalizer import Normalizer
from rescore.lm.pieces import PieceModel
from rescore.lm.sampling.choice import Chooser
from rescore.lm.sampling.listing import listed_words
from rescore.lm.sampling.word_samplers import PieceSampler, VocabularySampler, WordSampler, after
from rescore.text.words import SENTENCE_END


class Sampler:
    """For each word, one sampler is chosen by its weight, and then all of them read its word.

    The models that list their words share one sampler. Each that spells words has its own.
    """

    def __init__(
        self, mixture: Mixture, names: Sequence[ModelName], chooser: Chooser, prompt: Sequence[str]
    ) -> None:
        weights, models = np.array(mixture.mixing.weights), mixture.models
        used = np.flatnonzero(weights).tolist()
        spelling = [at for at in used if isinstance(models[at], PieceModel)]
        listing = [at for at in used if at not in spelling]
        if spelling and len(used) > 1 and not chooser.is_plain:
            raise InputError(
                f"{names[spelling[0]]} cannot list its words, so those of the mixture cannot be "
                "ranked; leave out --temperature and --top-k, or sample one model"
            )
        self._samplers = [_piece_sampler(models[at], names[at]) for at in spelling]
        shares = weights[spelling].tolist()
        if listing:
            vocabularies = [listed_words(models[at], names[at]) for at in listing]
            self._samplers.append(VocabularySampler(mixture.part(listing), vocabularies))
            shares.append(weights[listing].sum())
        self._shares, self._chooser = np.array(shares) / sum(shares), chooser

        normalizer = Normalizer(mixture)
        self._table, heard = (
            normalizer.table,
            [x for entries in normalizer.spell(prompt) for x in entries],
        )
        self._has_prompt = bool(heard)
        self._starts = [after(x.model, x.model.start(), heard, self._table) for x in self._samplers]
        words = (self._table.spellings[entry] for entry in dict.fromkeys(heard))
        self.unknown = [x for x in words if not any(map(mixture.knows, self._table.forms(x)))]

    def sentence(self, most_words: int) -> list[str]:
        """The words after the prompt. With it, they are never an empty sentence."""
        states, words = self._starts, list[str]()
        while len(words) < most_words:
            at = self._chooser.generator.choice(len(self._samplers), p=self._shares)
            may_end = self._has_prompt or bool(words)
            word = self._samplers[at].draw(states[at], self._chooser, may_end=may_end)
            if word == SENTENCE_END:
                break
            words.append(word)
            pairs, said = zip(self._samplers, states, strict=True), self._table.add([word])
            states = [after(sampler.model, state, said, self._table) for sampler, state in pairs]
        return words


def _piece_sampler(model: Any, name: ModelName) -> WordSampler:
    if isinstance(name, Pretrained):
        from rescore.lm.pretrained.sampler import TokenSampler

        return TokenSampler(model)
    return PieceSampler(model, listed_words(model.inner, name))
