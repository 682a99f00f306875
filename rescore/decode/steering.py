"""What steers the search of an attention model or a transducer: a boost list and domain text."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rescore.decode.ngram import NgramScorer, WordModel, models_with_words
from rescore.decode.phrases import USUAL_WEIGHT, PhraseScorer, PhraseTrie, phrase_bonuses
from rescore.decode.scorer import ScorerSum, Spellings, TokenScorer
from rescore.lm.mixture import Mixture
from rescore.lm.names import OF_CORRECTIONS, ModelName
from rescore.text.frequency import ENGLISH, frequency, language_of
from rescore.text.normalize import spoken_words
from rescore.utils import bundled

# Shares of running text. A misspelling in the user's text must not earn more than a rare name.
_RAREST, _NATIVE, _WITHOUT_A_TABLE = 1e-7, 2e-5, 1e-3
_UNFIT_ODDS = 19  # against a word being from a text that does not fit the speech
# Different words. Corrected transcripts with fewer would only bend new sentences into their own.
_FEWEST_TO_FIT = 500
_UNUSUAL, _ENOUGH_WORDS = 1e-6, 5000  # a share of running text; and words that are commoner


class Scales(NamedTuple):
    """The weights of the scorers, against the recogniser's natural logs."""

    of_list: float
    of_models: float


FOR_ATTENTION, FOR_A_TRANSDUCER = Scales(0.6, 0.6), Scales(0.8, 0.4)


class Steering:
    """The scorers of a boost list and of the user's own models, for each language and recogniser.

    The bundled models never steer, since a recogniser knows general language better.
    """

    def __init__(self, mixture: Mixture | None = None, names: Sequence[ModelName] = ()) -> None:
        own = [at for at, name in enumerate(names) if not is_bundled(name)]
        self._models: dict[bool, WordModel] = {}  # by whether they fit the speech
        self.is_learned = bool(own) and all(str(names[at]).endswith(OF_CORRECTIONS) for at in own)
        self._may_fit = True
        self.language: str | None = None  # of the user's models, if it can be told
        if mixture and own:
            part, lexicon = models_with_words(mixture.part(own), [names[at] for at in own])
            if words := list(lexicon):
                self.language = written_language(words)
                self._may_fit = not self.is_learned or len(words) >= _FEWEST_TO_FIT
                self._models = {
                    fits: _relative_model(part, words, self.language, 1 if fits else _UNFIT_ODDS)
                    for fits in (True, False)
                }
        self.has_english_models = len(own) < len(names) or self.language == ENGLISH
        self._bonuses: Mapping[str, float] = {}
        self._tries: dict[str, PhraseTrie] = {}

    def scorer(
        self,
        spellings: Spellings,
        scales: Scales,
        bonuses: Mapping[str, float],
        language: str,
        fits: bool = True,
    ) -> TokenScorer:
        """`bonuses` are the list's, which may differ from one recording to the next."""
        (of_list, of_model), scorers = scales, list[TokenScorer]()
        if bonuses is not self._bonuses:
            self._bonuses, self._tries = bonuses, {}
        if bonuses:
            if language not in self._tries:
                self._tries[language] = PhraseTrie.of(_in_language(bonuses, language))
            scorers.append(PhraseScorer(self._tries[language], spellings, of_list))
        if self._have_a_say(language):
            # Where they do not fit, no word loses, and only one that is far commoner there gains.
            fits &= self._may_fit
            for_a_word = 0.0 if fits else of_model * math.log(2)
            scorers.append(NgramScorer(self._models[fits], spellings, of_model, for_a_word))
        return ScorerSum(scorers)

    def fits(self, words: Sequence[str], language: str) -> bool:
        """Whether the models explain these words, or `scorer` would be the same either way."""
        return not (self._have_a_say(language) and self._may_fit) or self.explains(words)

    def explains(self, words: Sequence[str]) -> bool:
        """Whether the models find these words likelier than their language at large does."""
        scorer = NgramScorer(self._models[True], Spellings.of_words([" ".join(words)]))
        gains, states = scorer.advance(scorer.start(), np.zeros((1, 1), np.int64))
        return bool(gains[0, 0] + scorer.finish(states[0])[0] > 0)

    def _have_a_say(self, language: str) -> bool:
        return bool(self._models) and (language == self.language or self.language != ENGLISH)


def written_language(words: Sequence[str]) -> str | None:
    """None if the words are of no language whose frequencies we have, or are too few to tell."""
    code = language_of(words)
    known = sum(frequency(word, code) > _UNUSUAL for word in words)
    return code if known > min(len(words) / 2, _ENOUGH_WORDS) else None


def _relative_model(
    part: Mixture | None, words: list[str], language: str | None, odds: float
) -> WordModel:
    """Our models spell numbers in English words. "4" must score as "four" does, so that the
    recogniser's way of writing it stays, and no other language may write "four"."""
    known = {word.lower(): word for word in words}
    spoken = {str(number): " ".join(spoken_words(str(number))) for number in range(100)}
    digits = {written: word for written, word in spoken.items() if word in known}
    if language != ENGLISH:
        foreign = {x for x in digits.values() if not language or frequency(x, language) < _NATIVE}
        words = [word for word in words if word.lower() not in foreign]

    def general(word: str) -> float:
        if word in digits:
            return frequency(digits[word])
        return max(frequency(word, language), _RAREST) if language else _WITHOUT_A_TABLE

    aliases = {written: known[word] for written, word in digits.items()}
    return WordModel.of(part, words, general=lambda word: odds * general(word), aliases=aliases)


def is_bundled(name: ModelName) -> bool:
    """Whether a model is one of those that come with the package."""
    return isinstance(name, Path) and bundled.holds(name.parent.resolve() / name.name)


def _in_language(bonuses: Mapping[str, float], language: str) -> Mapping[str, float]:
    """A name that is a common word in the speech's language earns less."""
    if language == ENGLISH:
        return bonuses
    usual = dict.fromkeys(bonuses, USUAL_WEIGHT)
    assumed, actual = phrase_bonuses(usual), phrase_bonuses(usual, language)
    return {text: x * min(actual[text] / assumed[text], 1) for text, x in bonuses.items()}
