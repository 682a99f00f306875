"""From a recording to lattices: which recogniser hears it, and what steers the search."""

import logging
import math
import multiprocessing
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from rescore.config import Config, language_code
from rescore.decode.beam import Limits
from rescore.decode.ctc import FOREIGN_WEIGHTS
from rescore.decode.long_form import Speech, speech_in
from rescore.decode.ngram import NgramScorer, WordModel, models_with_words
from rescore.decode.phrases import USUAL_WEIGHT, PhraseScorer, PhraseTrie, phrase_bonuses
from rescore.decode.recognisers import (
    AttentionRecogniser,
    CtcRecogniser,
    Language,
    Recogniser,
    Searched,
    TokenRecogniser,
    TransducerRecogniser,
    load_recogniser,
    written_language,
)
from rescore.decode.scorer import ScorerSum, Spellings, TokenScorer
from rescore.formats.audio import AudioUtterance
from rescore.formats.ctc.emissions import CtcUtterance
from rescore.lattice.cuts import joined
from rescore.lattice.lattice import Lattice, Weights
from rescore.lattice.paths import best_words
from rescore.lm.mixture import Mixture
from rescore.lm.names import ModelName
from rescore.text.frequency import ENGLISH, frequency
from rescore.text.normalize import spoken_words
from rescore.utils import bundled
from rescore.utils.errors import quote

logger = logging.getLogger(__name__)

# Without `--asr`: the first for the languages that it knows, and else the second.
PARAKEET, WHISPER = "nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-small"
_DETECTOR = "openai/whisper-tiny"
_PARAKEET_KNOWS = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_LIKELY_ENOUGH = 0.3  # that the language is one of those

# Against the recogniser's natural logs: the list's bonuses, and the user's own models.
_SCALES = {AttentionRecogniser: (0.6, 0.6), TransducerRecogniser: (0.8, 0.4)}
_WEIGHTS = Weights(lm_scale=0.05, word_penalty=0.1)  # of the pipeline's models
# Shares of running text. A misspelling in the user's text must not earn more than a rare name.
_RAREST, _NATIVE, _WITHOUT_A_TABLE = 1e-7, 2e-5, 1e-3
_UNFIT_ODDS = 19  # against a word being from a text that does not fit the speech
_SHORTEST_TO_CUT = 10.0  # seconds
_BEAMS, _MARGINS, _MOST_BEAMS = 4 / 3, 2.0, 64  # for each unit of `Config.beam`, and in all

# By this process and those forked from it, for the progress bar.
seconds_done = multiprocessing.RawValue("d")


class Steering:
    """The scorers of a boost list and of the user's own models, for each language and recogniser.

    The bundled models never steer, since a recogniser knows general language better.
    """

    def __init__(self, mixture: Mixture | None = None, names: Sequence[ModelName] = ()) -> None:
        own = [at for at, name in enumerate(names) if not _is_bundled(name)]
        self._models: dict[bool, WordModel] = {}  # by whether they fit the speech
        self.language: str | None = None  # of the user's models, if it can be told
        if mixture and own:
            part, words = models_with_words(mixture.part(own), [names[at] for at in own])
            if words:
                self.language = written_language(words)
                self._models = {
                    fits: _relative_model(part, words, self.language, 1 if fits else _UNFIT_ODDS)
                    for fits in (True, False)
                }
        self.has_english_models = len(own) < len(names) or self.language == ENGLISH
        self._bonuses: Mapping[str, float] = {}
        self._tries: dict[str, PhraseTrie] = {}

    def scorer(
        self,
        recogniser: TokenRecogniser,
        bonuses: Mapping[str, float],
        language: str,
        fits: bool = True,
    ) -> TokenScorer:
        """`bonuses` are the list's, which may differ from one recording to the next."""
        of_list, of_model = _SCALES[type(recogniser)]
        spellings, scorers = recogniser.texts.spellings, list[TokenScorer]()
        if bonuses is not self._bonuses:
            self._bonuses, self._tries = bonuses, {}
        if bonuses:
            if language not in self._tries:
                self._tries[language] = PhraseTrie.of(_in_language(bonuses, language))
            scorers.append(PhraseScorer(self._tries[language], spellings, of_list))
        if self._have_a_say(language):
            # Where they do not fit, no word loses, and only one that is far commoner there gains.
            for_a_word = 0.0 if fits else of_model * math.log(2)
            scorers.append(NgramScorer(self._models[fits], spellings, of_model, for_a_word))
        return ScorerSum(scorers)

    def fits(self, words: Sequence[str], language: str) -> bool:
        """Whether the models find these words likelier than their language at large does."""
        if not self._have_a_say(language):
            return True
        scorer = NgramScorer(self._models[True], Spellings.of_words([" ".join(words)]))
        gains, states = scorer.advance(scorer.start(), np.zeros((1, 1), np.int64))
        return bool(gains[0, 0] + scorer.finish(states[0])[0] > 0)

    def _have_a_say(self, language: str) -> bool:
        return bool(self._models) and (language == self.language or self.language != ENGLISH)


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


def _is_bundled(name: ModelName) -> bool:
    return isinstance(name, Path) and bundled.holds(name.parent.resolve() / name.name)


def _in_language(bonuses: Mapping[str, float], language: str) -> Mapping[str, float]:
    """A name that is a common word in the speech's language earns less."""
    if language == ENGLISH:
        return bonuses
    usual = dict.fromkeys(bonuses, USUAL_WEIGHT)
    assumed, actual = phrase_bonuses(usual), phrase_bonuses(usual, language)
    return {text: x * min(actual[text] / assumed[text], 1) for text, x in bonuses.items()}


def transcribe(
    utterance: AudioUtterance,
    config: Config,
    steering: Steering,
    bonuses: Mapping[str, float],
    search_emissions: Callable[[CtcUtterance], Iterable[Lattice]],
) -> tuple[Lattice, list[Lattice]]:
    """Greedy decoding's path through the whole recording, and the lattice of each segment."""
    recogniser, done = recogniser_for(utterance, config), 0.0
    language = Language(_given_language(utterance, config), steering.language)
    beams = min(max(round(_BEAMS * config.beam), 1), _MOST_BEAMS)
    limits, greedy, lattices = Limits(beams, margin=_MARGINS * config.beam), [], list[Lattice]()
    spoken: set[str] = set()
    for speech in speech_in(utterance.audio.samples()):
        if isinstance(recogniser, CtcRecogniser):
            emissions = CtcUtterance.of(utterance.id, recogniser.frames(speech))
            greedy.append(emissions.lattice)
            lattices += search_emissions(emissions)
        else:
            for found in _searched(speech, recogniser, language, steering, bonuses, limits):
                language = language._replace(likely=found.language)
                greedy.append(found.greedy)
                lattices.append(found.lattice)
                spoken.add(found.language)
        seconds_done.value += speech.start + speech.seconds - done
        done = speech.start + speech.seconds
    seconds_done.value += utterance.audio.seconds - done
    # The segments of a recording share their weights.
    is_foreign = steering.has_english_models and spoken != {ENGLISH} and config.is_cautious
    weights = FOREIGN_WEIGHTS if is_foreign else _WEIGHTS
    if lattices and isinstance(recogniser, CtcRecogniser):
        weights = statistics.mode(lattice.weights for lattice in lattices)
    lattices = [replace(lattice, weights=weights) for lattice in lattices]
    silence = [replace(utterance.lattice, times=np.zeros((1, 2)))]
    return joined(greedy or silence), lattices or silence


def _searched(
    speech: Speech,
    recogniser: TokenRecogniser,
    language: Language,
    steering: Steering,
    bonuses: Mapping[str, float],
    limits: Limits,
) -> Iterator[Searched]:
    """In some scripts a segment takes more tokens than Whisper can write. It is then cut again."""
    encoded, steer = recogniser.encode(speech), partial(steering.scorer, recogniser, bonuses)
    found = recogniser.decode(speech, encoded, language, steer, limits)
    if found and not steering.fits(best_words(found.lattice), found.language):
        found = recogniser.decode(speech, encoded, language, partial(steer, fits=False), limits)
    if found and found.is_cut_off and speech.seconds > _SHORTEST_TO_CUT:
        for part in speech_in([speech.samples], len(speech.samples) * 2 // 3):
            placed = part._replace(start=speech.start + part.start)
            yield from _searched(placed, recogniser, language, steering, bonuses, limits)
    elif found:
        yield found


def recogniser_for(utterance: AudioUtterance, config: Config) -> Recogniser:
    """The one that the config names, or else the default for the language that is spoken."""
    source, language = config.asr and config.asr.source, _given_language(utterance, config)
    if source is None:
        is_known = language in _PARAKEET_KNOWS.split()
        suits = is_known if language else _suits_parakeet(utterance, config)
        source = _named(PARAKEET if suits else WHISPER, "the speech")
    recogniser = load_recogniser(source, config.device, config.asr_precision)
    if language and isinstance(recogniser, CtcRecogniser) and recogniser.has_adapters:
        return load_recogniser(source, config.device, config.asr_precision, language)
    return recogniser


def _given_language(utterance: AudioUtterance, config: Config) -> str | None:
    if utterance.language is None:
        return config.language
    if not (code := language_code(utterance.language)):
        raise utterance.error(f"{quote(utterance.language)} is no language's code, such as en")
    return code


def _suits_parakeet(utterance: AudioUtterance, config: Config) -> bool:
    """By the first segment. The detector errs on short ones, so it must be fairly sure."""
    detector = load_recogniser(_named(_DETECTOR, "the language"), config.device, None)
    assert isinstance(detector, AttentionRecogniser)
    with closing(utterance.audio.samples()) as samples:
        logp = next(map(detector.languages, speech_in(samples)), {ENGLISH: 0.0})
    return sum(math.exp(logp[x]) for x in logp if x in _PARAKEET_KNOWS.split()) > _LIKELY_ENOUGH


@cache
def _named(source: str, subject: str) -> str:
    """Says once which model is taken, before it is downloaded."""
    logger.info("recognising %s with %s; it is downloaded once (see --asr)", subject, source)
    return source
