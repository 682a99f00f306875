"""The stage in front of the pipeline, which turns what is not yet a lattice into lattices."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from rescore.config import Config
from rescore.decode.ctc import decode_emissions, unsteered_lattice
from rescore.decode.ctc_search import Scorers
from rescore.decode.ngram import WordModel, models_with_words
from rescore.decode.phrases import PhraseTrie
from rescore.formats.ctc.frames import CtcUtterance
from rescore.lattice.lattice import Lattice
from rescore.lattice.utterance import Utterance
from rescore.lm.mixing import Mixing
from rescore.lm.mixture import Mixture
from rescore.text.normalize import plain_words

_UNKNOWN_TO_A_NETWORK = -20.0  # about what it gives such a word; an n-gram model gives far less


class Decoded(NamedTuple):
    """What a search gives. The lattices keep the recogniser's scores, without any bonus."""

    utterance: Utterance  # whose lattice is the first pass
    segments: Iterable[Lattice]  # in the order spoken; at least one


class Decoder:
    """It lasts for a whole run, and keeps what the searches need from one utterance to the next.

    `bonuses` are the boost list's, for each way to write a phrase.
    """

    def __init__(self, bonuses: Mapping[str, float]) -> None:
        self._bonuses = bonuses
        self._word_models: dict[Mixing, WordModel] = {}

    def decode(self, utterance: Utterance, mixture: Mixture, config: Config) -> Decoded:
        """Searches an utterance that has a `to_decode`. `mixture` is without the n-best stage."""
        assert isinstance(utterance, CtcUtterance)
        if config.lm_scale == 0 and config.old_lm_weight:  # how `tune` keeps the first pass
            return Decoded(utterance, [utterance.lattice])
        scorers = Scorers(self._word_model(mixture, config), self._trie)
        return Decoded(utterance, decode_emissions(utterance, scorers, mixture, config))

    @cached_property
    def _trie(self) -> PhraseTrie:
        return PhraseTrie.of(self._bonuses)

    def _word_model(self, mixture: Mixture, config: Config) -> WordModel:
        if mixture.mixing not in self._word_models:
            part, vocabulary = models_with_words(mixture, config.models)
            listed = plain_words(" ".join(text for text, bonus in self._bonuses.items() if bonus))
            least = _UNKNOWN_TO_A_NETWORK if mixture.spans_sentences else None
            self._word_models = {
                mixture.mixing: WordModel.of(part, vocabulary, listed, least=least)
            }
        return self._word_models[mixture.mixing]


def alternatives(utterance: Utterance) -> Lattice:
    """The likeliest words of an utterance by the recogniser alone, after any search."""
    return (
        unsteered_lattice(utterance) if isinstance(utterance, CtcUtterance) else utterance.lattice
    )
