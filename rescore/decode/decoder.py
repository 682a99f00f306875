"""The stage in front of the pipeline, which turns what is not yet a lattice into lattices."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rescore.config import Config
from rescore.decode.ctc import decode_emissions, unsteered_lattice
from rescore.decode.ctc_search import Scorers
from rescore.decode.ngram import WordModel, models_with_words
from rescore.decode.phrases import PhraseTrie
from rescore.decode.steering import Steering
from rescore.formats.audio import AudioUtterance, Recognition
from rescore.formats.ctc.emissions import CtcUtterance
from rescore.lattice.cuts import joined
from rescore.lattice.lattice import Lattice, Weights
from rescore.lattice.utterance import Utterance
from rescore.lm.mixture import Mixing, Mixture
from rescore.text.normalize import plain_words

_UNKNOWN_TO_A_NETWORK = -20.0  # about what it gives such a word; an n-gram model gives far less


class Decoded(NamedTuple):
    """What a search gives. The lattices keep the recogniser's own scores."""

    utterance: Utterance  # whose lattice is the first pass
    segments: Iterable[Lattice]  # in the order spoken; at least one


class Decoder:
    """It lasts for a whole run, and keeps what the searches need from one utterance to the next.

    `bonuses` are the boost list's, for each way to write a phrase, and `trie` holds them.
    """

    def __init__(self, bonuses: Mapping[str, float], trie: PhraseTrie | None = None) -> None:
        self._bonuses, self._given_trie = bonuses, trie
        self._mixing: Mixing | None = None  # of the latest search
        self._word_models: dict[object, WordModel] = {}
        self._steering: dict[Mixing, Steering] = {}

    def decode(self, utterance: Utterance, mixture: Mixture, config: Config) -> Decoded:
        """Searches an utterance that has a `to_decode`. `mixture` is without the n-best stage."""

        def search(emissions: CtcUtterance) -> Iterable[Lattice]:
            if keeps_first_pass:
                return [emissions.lattice]
            scorers = Scorers(self._word_model(mixture, config), self._trie)
            return decode_emissions(emissions, scorers, mixture, config)

        keeps_first_pass = config.lm_scale == 0 and config.old_lm_weight  # as `tune` may choose
        if isinstance(utterance, CtcUtterance):
            return Decoded(utterance, search(utterance))
        assert isinstance(utterance, AudioUtterance)
        found = self.recognise(utterance, mixture, config)
        read = replace(utterance, lattice=found.greedy, recognition=None)
        return Decoded(read, [found.greedy] if keeps_first_pass else _segments(found, search))

    def recognise(self, utterance: AudioUtterance, mixture: Mixture, config: Config) -> Recognition:
        """Runs the recogniser, unless the utterance holds what that would give.

        The models' weights steer its search too little to be worth another.
        """
        files = [x for x in config.models if isinstance(x, Path)]
        steered_by = files, config.boost, config.boost_weight, config.beam
        if (kept := utterance.recognition) and (kept.emissions or kept.steered_by == steered_by):
            return kept
        from rescore.decode.audio import transcribe  # it imports transformers

        if mixture.mixing not in self._steering:
            self._steering.clear()
            self._steering[mixture.mixing] = Steering(mixture, config.models)
        found = transcribe(utterance, config, self._steering[mixture.mixing], self._bonuses)
        return replace(found, steered_by=steered_by)

    def with_bonuses(self, bonuses: Mapping[str, float], trie: PhraseTrie) -> "Decoder":
        """For an utterance that has a list of its own."""
        other = Decoder(bonuses, trie)
        other._steering = self._steering
        return other

    @cached_property
    def _trie(self) -> PhraseTrie:
        return self._given_trie or PhraseTrie.of(self._bonuses)

    def _word_model(self, mixture: Mixture, config: Config) -> WordModel:
        """It is built again only when the weights of the models that it holds change."""
        if self._mixing != mixture.mixing:
            self._mixing, (part, words) = mixture.mixing, models_with_words(mixture, config.models)
            if (key := part and (part.mixing, *part.models)) not in self._word_models:
                listed = plain_words(" ".join(x for x, bonus in self._bonuses.items() if bonus))
                least = _UNKNOWN_TO_A_NETWORK if mixture.spans_sentences else None
                self._word_models = {key: WordModel.of(part, words, listed, least=least)}
        [model] = self._word_models.values()
        return model


def unrescored(utterance: Utterance, config: Config, *, has_alternatives: bool) -> Lattice:
    """What the recogniser alone makes of an utterance: its greedy path, or its likeliest ones."""
    if isinstance(utterance, CtcUtterance):
        return unsteered_lattice(utterance) if has_alternatives else utterance.lattice
    from rescore.decode.audio import transcribe

    assert isinstance(utterance, AudioUtterance)
    if not has_alternatives:
        return transcribe(utterance, replace(config, beam=0.0), Steering(), {}).greedy
    found = transcribe(utterance, config, Steering(), {})
    return replace(joined(_segments(found, lambda x: [unsteered_lattice(x)])), weights=Weights())


def _segments(
    found: Recognition, search: Callable[[CtcUtterance], Iterable[Lattice]]
) -> list[Lattice]:
    """The lattices of a recording, which share their weights."""
    lattices = found.lattices or [x for emissions in found.emissions for x in search(emissions)]
    weights = statistics.mode(lattice.weights for lattice in lattices)
    return [replace(lattice, weights=weights) for lattice in lattices]
