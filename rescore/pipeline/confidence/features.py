"""The features from which a word's confidence is predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, Column, Lattice
from rescore.lattice.mbr import SlotPosteriors, TooLongError, arc_posteriors, slot_posteriors
from rescore.lattice.nbest import are_ranks, path_sums, profile_of
from rescore.lattice.paths import best_path
from rescore.lattice.timing import timed_words
from rescore.lattice.utterance import Utterance
from rescore.metrics.calibration import FEATURES
from rescore.pipeline.untuned import score_unit
from rescore.text.alignment import paired
from rescore.text.comparison import compared_form
from rescore.text.frequency import non_words
from rescore.text.normalize import plain_words
from rescore.utils.arrays import Bools, Floats, Ints

_TEMPERATURES = np.array([1, 2, 4, np.inf])[:, None]
_LEAST = 1e-3  # of a probability, before its log-odds
_LOWEST_LM = -20.0
_AROUND = 3.0  # seconds on each side of a word
_LEAST_BONUS = 1.0  # in natural logs; a text may give a little to any word
_FASTEST = 40.0  # letters and spaces in a second of words, which a fast reader stays under


@dataclass(frozen=True)
class WordFeatures:
    """The features of each token of a best path, and the confusion network around it."""

    kind: str  # of the input
    tokens: list[str]
    values: Floats  # [tokens, FEATURES]
    own: Floats  # the confidence in each that came with the input, or NaN
    numbers: dict[str, int]  # of the lattice's words; those with one `compared_form` share one
    slots: SlotPosteriors  # in those numbers; the second row is the nearest to calibrated


def features_of(read: Utterance, lattice: Lattice) -> WordFeatures:
    """Measures the best path of `lattice`, which is that of `read` after rescoring."""
    path, spellings = best_path(lattice), dict[str, int]()
    numbered, kind = _numbered(lattice, spellings), kind_of(read, lattice)
    # A list's scores may have been divided by a length, which would flatten its posteriors.
    unit = score_unit(profile_of(read.lattice)) if kind == "list" else 1.0
    scorings = partial(_at_temperatures, unit * lattice.weights.unit)
    try:
        slots = slot_posteriors(numbered, scorings)
    except TooLongError:  # its best path is then judged by itself
        kind, slots = "transcript", slot_posteriors(numbered.along([path]), scorings)
    tokens, words = lattice.spell(path), _words(numbered, path)
    original = _numbered(read.lattice, spellings)
    is_kept = places_in(words, _words(original, best_path(original))) >= 0
    own = _own(replace(read, lattice=lattice), path)
    if kind == "transcript":  # a correction's arc has the confidence of the word that it replaces
        own[~is_kept] = np.nan
    values = np.zeros((len(tokens), len(FEATURES)))
    if tokens:
        letters = np.array(list(map(len, tokens)))
        columns = {
            "bias": 1.0,
            "letters": np.log(letters),
            "is_last": np.arange(len(tokens)) == len(tokens) - 1,
            "has_own": ~np.isnan(own),
            "own": np.nan_to_num(_log_odds(own)),
            "is_kept": is_kept,
            **_of_competitors(slots, words),
            **_of_lm(lattice, path),
            **_of_sound(lattice, path, letters),
            **_of_input(original, numbered, path),
        }
        if kind == "audio":
            columns |= _of_tokens(lattice, path, own, columns["posterior_2"], letters)
            columns["is_non_word"] = _are_non_words(lattice, path, own)
            own[:] = np.nan  # it is only a feature
        for name, column in columns.items():
            values[:, FEATURES.index(name)] = column
    numbers = dict(zip(lattice.words, _numbers(lattice.words, spellings).tolist(), strict=True))
    return WordFeatures(kind, tokens, np.nan_to_num(values), own, numbers, slots)


def kind_of(read: Utterance, rescored: Lattice) -> str:
    """Which of the `INPUT_KINDS` an utterance is. Each kind has its own calibration."""
    lattice = read.lattice
    if read.to_decode:  # a CTC model has no probabilities of tokens, and gives emissions
        return "emissions" if rescored.confidence is None else read.to_decode
    if lattice.is_one_path:
        return "transcript"
    if not lattice.is_tree:
        return "lattice"
    return "ranks" if are_ranks(path_sums(lattice, lattice.scores()).tolist()) else "list"


def places_in(words: Ints, others: Ints) -> Ints:
    """For each of `words`, the index of the same word in `others` that it aligns with, or -1."""
    if np.array_equal(words, others):
        return np.arange(len(words))
    places, (ours, theirs) = np.full(len(words), -1), paired(words, others, only_equal=True)
    places[ours] = theirs
    return places


def _at_temperatures(unit: float, lattice: Lattice) -> Floats:
    scores: Floats = lattice.scores() / unit / _TEMPERATURES
    return scores


def _numbers(words: Sequence[str], spellings: dict[str, int]) -> Ints:
    spoken = map(compared_form, words[FINAL + 1 :])
    numbers = (spellings.setdefault(word, FINAL + 1 + len(spellings)) for word in spoken)
    return np.array([NO_WORD, FINAL, *numbers])


def _numbered(lattice: Lattice, spellings: dict[str, int]) -> Lattice:
    return replace(lattice, word=_numbers(lattice.words, spellings)[lattice.word])


def _words(lattice: Lattice, path: Ints) -> Ints:
    words = lattice.word[path]
    return words[words > FINAL]


def _own(utterance: Utterance, path: Ints) -> Floats:
    """Some recognisers put ones, or other scores, in the place of confidences."""
    own = np.array([word.confidence for word in timed_words(utterance, path)], float)
    if (own[~np.isnan(own)] == 1).all() or (abs(own - 0.5) > 0.501).any():
        return np.full(len(_words(utterance.lattice, path)), np.nan)
    return own.clip(0, 1)


def _of_competitors(slots: SlotPosteriors, words: Ints) -> dict[str, Floats]:
    count, warm = len(slots.best), slots.posterior[1]
    is_best = (slots.slot % 2 == 1) & (slots.word == np.append(slots.best, -1)[slots.slot // 2])
    found = np.zeros((len(slots.posterior) + 1, count + 1))
    found[:-1, slots.slot[is_best] // 2] = slots.posterior[:, is_best]
    entropy = np.bincount(slots.slot, -warm * np.log(warm + 1e-12), 2 * count + 1)
    found[-1, :-1] = entropy[1::2]
    # A tie may go another way in a segment of a long lattice, and that word gets zeros.
    cold, warm, hot, share, entropy = found[:, places_in(words, slots.best)]
    around = np.concatenate([[1, 1], warm, [1, 1]])
    return {
        "posterior": _log_odds(cold),
        "posterior_2": _log_odds(warm),
        "posterior_4": _log_odds(hot),
        "share": share,
        "entropy": entropy,
        "previous": around[1:-3],
        "next": around[3:-1],
        "nearby": around[:-4] + around[4:],
        "mean_posterior": warm.mean(),
    }


def _of_lm(lattice: Lattice, path: Ints) -> dict[str, Floats]:
    scores, word = lattice.lm[path], lattice.word[path]
    if not scores[-1]:  # the labels were hoisted, so each score is on the arc before its word
        scores = np.roll(scores, 1)
    lm = scores[word != NO_WORD].clip(_LOWEST_LM, 0)
    return {"lm": lm[:-1], "root_lm": np.sqrt(-lm[:-1]), "next_lm": lm[1:], "mean_lm": lm.mean()}


def _of_sound(lattice: Lattice, path: Ints, letters: Ints) -> dict[str, Floats]:
    """These depend on the recogniser's scale, so only a calibration for it gives them weight."""
    scores = lattice.first_pass[path] / lattice.weights.unit
    features = {"mean_cost": np.log(0.01 + abs(scores.sum()) / (letters + 1).sum())}
    if lattice.times is None:
        return features
    is_word = lattice.word[path] > FINAL
    (start, end), cost = lattice.times[path[is_word]].T, abs(scores[is_word])
    duration = (end - start).clip(0.01)
    acoustic = np.log(0.1 + cost / duration)
    around = np.concatenate([[acoustic.mean()], acoustic, [acoustic.mean()]])
    return features | {
        "duration": np.log(duration),
        "pause": np.log(0.05 + np.append(start[1:] - end[:-1], 0.3).clip(0, 1)),
        "acoustic": acoustic - np.median(acoustic),
        "nearby_acoustic": around[:-2] + around[2:],
        "letter_cost": np.log(0.01 + cost / (letters + 1)),
    }


def _of_tokens(
    lattice: Lattice, path: Ints, own: Floats, log_odds: Floats, letters: Ints
) -> dict[str, Floats]:
    """From a search of audio, in which an invented sentence may have no rival.

    Its words then lie among doubtful ones, or are crowded into too little time. A correction has
    no `own` probability, so its posterior's `log_odds` stand in.
    """
    assert lattice.times is not None
    start, end = lattice.times[path[lattice.word[path] > FINAL]].T
    own = np.where(np.isnan(own), 1 / (1 + np.exp(-log_odds)), own)
    middle, doubts = np.maximum.accumulate(start + end) / 2, np.append(0, (1 - own).cumsum())
    first, last = np.searchsorted(middle, [middle - _AROUND, middle + _AROUND])
    around = (doubts[last] - doubts[first] - (1 - own)) / (last - first)
    size, time = (np.convolve(x, np.ones(5))[2:-2] for x in (letters + 1, (end - start).clip(0.01)))
    return {
        "own": _log_odds(own),
        "nearby_doubt": around**2,  # a little is usual, and harmless
        "crowding": np.log(size / time / _FASTEST).clip(0),
    }


def _are_non_words(lattice: Lattice, path: Ints, own: Floats) -> Bools:
    """A recogniser can be sure of each token of a misspelling.

    A word of the user's is none: it earned a bonus, or is a correction and has no `own` score.
    """
    words = list(map(plain_words, lattice.spell(path)))
    unknown = non_words([word for each in words for word in each])
    bonus = lattice.column(Column.STEERING)[path[lattice.word[path] > FINAL]]
    is_unknown = np.array([not unknown.isdisjoint(each) for each in words])
    is_non_word: Bools = is_unknown & (bonus < _LEAST_BONUS) & ~np.isnan(own)
    return is_non_word


def _of_input(original: Lattice, lattice: Lattice, path: Ints) -> dict[str, Floats]:
    """Of the arcs as read, unpruned, at the middle of each word (Wessel et al. 2001)."""
    if original.times is None or lattice.times is None or original.is_tree:
        return {}
    arcs = path[lattice.word[path] > FINAL]
    middle, span = lattice.times[arcs].mean(1), np.ptp(original.times) + 1
    posterior = arc_posteriors(original, original.scores() / original.weights.unit / 2)
    # Each word has a stretch of the time axis to itself.
    apart = original.times + span * original.word[:, None], middle + span * lattice.word[arcs]
    return {
        "input_posterior": _log_odds(_covering(*apart, posterior)),
        "density": np.log1p(_covering(original.times, middle, np.ones(len(original))).clip(0)),
    }


def _covering(spans: Floats, times: Floats, weights: Floats) -> Floats:
    """The total weight of the spans that each time is in."""
    order = np.argsort(edges := spans.T.ravel())
    running = np.append(0.0, np.append(weights, -weights)[order].cumsum())
    return running[np.searchsorted(edges[order], times, "right")]


def _log_odds(probability: Floats) -> Floats:
    sure = probability.clip(0, 1)
    odds: Floats = np.log((sure + _LEAST) / (1 - sure + _LEAST))
    return odds
