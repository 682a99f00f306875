"""From a recording to lattices: which recogniser hears it, and the search of each segment."""

import logging
import math
import multiprocessing
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from rescore.config import Config, language_code
from rescore.decode.beam import Limits
from rescore.decode.ctc import FOREIGN_WEIGHTS
from rescore.decode.long_form import Speech, speech_in
from rescore.decode.recognisers import (
    AttentionRecogniser,
    CtcRecogniser,
    Language,
    Recogniser,
    Searched,
    TokenRecogniser,
    TransducerRecogniser,
    load_recogniser,
)
from rescore.decode.steering import FOR_A_TRANSDUCER, FOR_ATTENTION, Steering
from rescore.formats.audio import AudioUtterance, Recognition
from rescore.formats.ctc.emissions import CtcUtterance
from rescore.lattice.cuts import joined
from rescore.lattice.lattice import Lattice, Weights
from rescore.lattice.paths import best_words
from rescore.text.frequency import ENGLISH
from rescore.utils.errors import quote

logger = logging.getLogger(__name__)

# Without `--asr`: the first for the languages that it knows, and else the second.
PARAKEET, WHISPER = "nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-small"
_DETECTOR = "openai/whisper-tiny"
_PARAKEET_KNOWS = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_LIKELY_ENOUGH = 0.3  # that the language is one of those

_SCALES = {AttentionRecogniser: FOR_ATTENTION, TransducerRecogniser: FOR_A_TRANSDUCER}
_WEIGHTS = Weights(lm_scale=0.05, word_penalty=0.1)  # of the pipeline's models
_SHORTEST_TO_CUT = 10.0  # seconds
_BEAMS, _MARGINS, _MOST_BEAMS = 4 / 3, 2.0, 64  # for each unit of `Config.beam`, and in all

# By this process and those forked from it, for the progress bar.
seconds_done = multiprocessing.RawValue("d")


def transcribe(
    utterance: AudioUtterance,
    config: Config,
    steering: Steering,
    bonuses: Mapping[str, float],
) -> Recognition:
    """Runs the recogniser on each segment of speech. A recording with none has one empty path."""
    recogniser, done = recogniser_for(utterance, config), 0.0
    language = Language(_given_language(utterance, config), steering.language)
    if steering.is_learned:
        # Yesterday's language may not be today's. Told English, Whisper translates, fluently.
        likely = None if steering.language == ENGLISH else steering.language
        language = language._replace(likely=likely, needs_proof=True)
    beams = min(max(round(_BEAMS * config.beam), 1), _MOST_BEAMS)
    limits, greedy, lattices = Limits(beams, margin=_MARGINS * config.beam), [], list[Lattice]()
    spoken, emissions = set[str](), list[CtcUtterance]()
    for speech in speech_in(utterance.audio.samples()):
        if isinstance(recogniser, CtcRecogniser):
            emissions.append(CtcUtterance.of(utterance.id, recogniser.frames(speech)))
            greedy.append(emissions[-1].lattice)
        else:
            for found in _searched(speech, recogniser, language, steering, bonuses, limits):
                language = Language(language.given, found.language)
                greedy.append(found.greedy)
                lattices.append(found.lattice)
                spoken.add(found.language)
        seconds_done.value += speech.start + speech.seconds - done
        done = speech.start + speech.seconds
    seconds_done.value += utterance.audio.seconds - done
    # The segments of a recording share their weights.
    is_foreign = steering.has_english_models and spoken != {ENGLISH} and config.is_cautious
    weights = FOREIGN_WEIGHTS if is_foreign else _WEIGHTS
    lattices = [replace(lattice, weights=weights) for lattice in lattices]
    silence = [replace(utterance.lattice, times=np.zeros((1, 2)))]
    return Recognition(joined(greedy or silence), lattices if greedy else silence, emissions)


def _searched(
    speech: Speech,
    recogniser: TokenRecogniser,
    language: Language,
    steering: Steering,
    bonuses: Mapping[str, float],
    limits: Limits,
) -> Iterator[Searched]:
    """In some scripts a segment takes more tokens than Whisper can write. It is then cut again."""
    steer = partial(steering.scorer, recogniser.texts.spellings, _SCALES[type(recogniser)], bonuses)
    encoded = recogniser.encode(speech)
    found = recogniser.decode(speech, encoded, language, steer, limits)
    is_doubtful = found and found.is_language_assumed and language.needs_proof
    if found and is_doubtful and not steering.explains(best_words(found.lattice)):
        found = recogniser.decode(speech, encoded, language := Language(), steer, limits)
    if found and not steering.fits(best_words(found.lattice), found.language):
        found = recogniser.decode(speech, encoded, language, partial(steer, fits=False), limits)
    if found and found.is_cut_off and speech.seconds > _SHORTEST_TO_CUT:
        for part in speech_in([speech.samples], len(speech.samples) * 2 // 3):
            placed = part._replace(start=speech.start + part.start)
            yield from _searched(placed, recogniser, language, steering, bonuses, limits)
    elif found:
        yield found


def recogniser_for(utterance: AudioUtterance, config: Config) -> Recogniser:
    """The recogniser of `source_for`, loaded."""
    source, language = source_for(utterance, config), _given_language(utterance, config)
    recogniser = load_recogniser(source, config.device, config.asr_precision)
    if language and isinstance(recogniser, CtcRecogniser) and recogniser.has_adapters:
        return load_recogniser(source, config.device, config.asr_precision, language)
    return recogniser


def source_for(utterance: AudioUtterance, config: Config) -> Path | str:
    """The model that the config names, or else the default for the language that is spoken.

    A default that a config has stored serves only the languages that it is the default for.
    """
    stored = config.asr and config.asr.source
    if stored and not (config.asr_is_default and stored in (PARAKEET, WHISPER)):
        return stored
    language = _given_language(utterance, config)
    suits = language in _PARAKEET_KNOWS.split() if language else _suits_parakeet(utterance, config)
    return _named(PARAKEET if suits else WHISPER, "the speech")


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
