"""The first stage for emissions: the beam search, under a config's models, weights and list."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rescore.config import Config
from rescore.ctc.beam_search import Options
from rescore.ctc.casing import Casing
from rescore.ctc.decode import decode
from rescore.ctc.guide import IMPOSSIBLE, UNKNOWN_TO_A_NETWORK, Guide, guide_of
from rescore.ctc.segments import whole_or_segments
from rescore.errors import InputError
from rescore.formats.ctc.frames import CtcUtterance
from rescore.lattice.cuts import joined
from rescore.lattice.lattice import Lattice
from rescore.lattice.weights import Weights
from rescore.lm.mixing import Mixing
from rescore.lm.mixture import Mixture
from rescore.lm.nbest_model import NbestModel
from rescore.lm.sampling.listing import listed_words
from rescore.search.weighting import weights_for

_NARROWEST, _WIDEST = 1.0, 20.0  # of `Config.beam`
# N-gram models change little of the search's own ranking, so they need fewer of its alternatives.
_BEAMS, _BEAMS_FOR_NGRAMS = 2.0, 1.5
# A CTC model is too sure of its best alignment. Letting the others count saves 2% of the errors in
# noise. Without an LM, scores stay the model's own probabilities.
_TEMPERATURE = 1.5
_UNGUIDED = Options(lm_scale=0.0, word_penalty=0.0, beam=12.0, width=64, lattice_beam=8.0)


class CtcStage:
    def __init__(self, phrases: Mapping[tuple[str, ...], float]) -> None:
        self.casing, self._phrases = Casing(phrases), phrases
        self._guides: dict[Mixing, Guide] = {}

    def lattices(
        self, utterance: CtcUtterance, mixture: Mixture, config: Config
    ) -> Iterator[Lattice]:
        """One for each segment. `mixture` is without the models of the n-best stage."""
        if config.lm_scale == 0 and config.old_lm_weight:  # how `tune` keeps the first pass
            yield utterance.lattice
            return
        guide, weights = self._guide(mixture, config), weights_for(config, utterance.lattice)
        beam = min(max(config.beam, _NARROWEST), _WIDEST)
        reach = beam * (_BEAMS if mixture.spans_sentences else _BEAMS_FOR_NGRAMS)
        options = Options(
            float(weights.lm_scale),
            float(weights.word_penalty),
            reach * weights.unit,
            4 + round(reach**2 / 3),
            (1 + beam) * weights.unit,
            _TEMPERATURE if weights.lm_scale else 1.0,
        )
        for frames, greedy in whole_or_segments(utterance):
            lattice = decode(frames, greedy, guide, options)
            # The guide's scores were estimates, of use only where no n-gram pass follows.
            yield replace(lattice, lm=np.zeros(len(lattice))) if mixture.ngram_part() else lattice

    def _guide(self, mixture: Mixture, config: Config) -> Guide:
        if mixture.mixing not in self._guides:
            columns, vocabulary = [], list[str]()
            for column, (model, name) in enumerate(zip(mixture.models, config.models, strict=True)):
                if any(model.vocabulary_sizes) and not isinstance(model, NbestModel):
                    with suppress(InputError):  # it does not list its words
                        vocabulary += listed_words(model, name)
                        columns.append(column)
            listing = mixture.part(columns) if columns else None
            cheapest = listing and (listing.ngram_part() or listing)
            least = UNKNOWN_TO_A_NETWORK if mixture.spans_sentences else IMPOSSIBLE
            self._guides = {mixture.mixing: guide_of(cheapest, vocabulary, self._phrases, least)}
        return self._guides[mixture.mixing]


def unguided_lattice(utterance: CtcUtterance) -> Lattice:
    """The likeliest words by the emissions alone."""
    guide, parts = guide_of(), whole_or_segments(utterance)
    lattice = joined([decode(frames, greedy, guide, _UNGUIDED) for frames, greedy in parts])
    return replace(lattice, weights=Weights())
