"""From a CTC model's emissions to lattices of words, each of which holds the greedy path."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from rescore.config import Config
from rescore.decode.ctc_search import NONE, Alphabet, Options, Scorers, Workspace, search, spelled
from rescore.decode.ngram import WordModel, unigram_score
from rescore.decode.phrases import NO_SAY, PhraseTrie, boost_scale
from rescore.decode.scorer import Spellings
from rescore.formats.ctc.emissions import CtcUtterance, Frames
from rescore.formats.ctc.tokens import Tokens
from rescore.lattice.cuts import joined, pauses_to_cut
from rescore.lattice.lattice import FINAL, Column, Lattice, Weights
from rescore.lattice.paths import best_backward, best_path
from rescore.lm.mixture import Mixture
from rescore.text.characters import split_unspaced
from rescore.utils.arrays import Floats, Ints
from rescore.utils.compiled import in_place
from rescore.utils.errors import InputError

_LONGEST_UTTERANCE = 60.0  # seconds
_MOST_FRAMES = 10_000  # which only silence, or one endless word, can reach
_NARROWEST, _WIDEST = 1.0, 20.0  # of `Config.beam`
# N-gram models change little of the search's own ranking, so they need fewer of its alternatives.
_BEAMS, _BEAMS_FOR_NGRAMS = 2.0, 1.5
# A CTC model is too sure of its best alignment. Letting the others count saves 2% of the errors in
# noise. Without an LM, scores stay the model's own probabilities.
_TEMPERATURE = 1.5
_UNSTEERED = Options(lm_scale=0.0, word_penalty=0.0, beam=12.0, width=64, lattice_beam=8.0)
_SURE = math.log(0.9985)  # 99.9%, with room for rounding
# Models that do not know the speech only break ties, and a path has its best alignment's score, so
# the greedy path wins. A scale of 0 would mean that the lattice has no weights.
FOREIGN_WEIGHTS, _FOREIGN_TEMPERATURE = Weights(lm_scale=NO_SAY), 1e-4
# In natural logs: a letter of an unknown language, the most that one word may tell, and how much
# of that a word tells against the models if the recogniser was not at all sure of it.
_LETTER_COST, _MOST_ODDS, _IF_UNSURE = 2.3, 3.0, 0.3


def decode_emissions(
    utterance: CtcUtterance, scorers: Scorers, mixture: Mixture, config: Config
) -> Iterator[Lattice]:
    """A lattice for each segment. `mixture` is without the models of the n-best stage."""
    parts = [(_with_fixed_digits(*part), part[1]) for part in _whole_or_segments(utterance)]
    own = utterance.frames.weights
    options = _options(own, scorers, mixture, config)
    is_judged = scorers.model.has_words and config.is_cautious and config.lm_scale is None
    are_known = [not is_judged or _is_known(*x, scorers, options, config.unit) for x in parts]
    weights = own if any(are_known) else FOREIGN_WEIGHTS
    for part, is_known in zip(parts, are_known, strict=True):
        if is_known:
            lattice = decode(*part, scorers, options)
        else:
            alone = _options(FOREIGN_WEIGHTS, scorers, mixture, config)
            # Segments share their weights, so beside a known one the models are left no choice.
            reach = 0.0 if any(are_known) else alone.lattice_beam
            alone = alone._replace(temperature=_FOREIGN_TEMPERATURE, lattice_beam=reach)
            lattice = decode(*part, scorers._replace(model=_no_words()), alone)
        # The search's LM scores were estimates, of use only where no n-gram pass follows.
        if not all(model.spans_sentences for model in mixture.models):
            lattice.lm[:] = 0.0
        yield lattice if weights is lattice.weights else replace(lattice, weights=weights)


def unsteered_lattice(utterance: CtcUtterance) -> Lattice:
    """The likeliest words by the emissions alone."""
    scorers, parts = Scorers(_no_words(), PhraseTrie.of({})), _whole_or_segments(utterance)
    lattice = joined([decode(frames, greedy, scorers, _UNSTEERED) for frames, greedy in parts])
    return replace(lattice, weights=Weights())


@cache
def _no_words() -> WordModel:
    return WordModel.of()


def _options(own: Weights, scorers: Scorers, mixture: Mixture, config: Config) -> Options:
    scale = own.lm_scale if config.lm_scale is None else config.lm_scale
    beam, unit = min(max(config.beam, _NARROWEST), _WIDEST), max(scale + config.old_lm_weight, 1.0)
    reach = beam * (_BEAMS if mixture.spans_sentences else _BEAMS_FOR_NGRAMS)
    return Options(
        lm_scale=float(scale),
        word_penalty=float(
            own.word_penalty if config.word_penalty is None else config.word_penalty
        ),
        beam=reach * unit,
        width=4 + round(reach**2 / 3),
        lattice_beam=(1 + beam) * unit,
        boost_scale=0.0 if scorers.trie.is_empty else scale * boost_scale(own.lm_scale, scale),
        temperature=_TEMPERATURE if scale else 1.0,
        sure=_SURE,
    )


def _is_known(
    frames: Frames, greedy: Lattice, scorers: Scorers, options: Options, unit: str
) -> bool:
    """Whether the models know the language, judged by the words of the greedy path.

    Noise misspells many of them, so the LM's score of the whole text would not tell.
    """
    words = greedy.spell(best_path(greedy))
    if _odds_for(scorers.model, words, np.ones(len(words)), unit) > 0:  # being unsure only adds
        return True
    spans = _spans(frames, greedy)
    so_far = np.append(0.0, np.cumsum(frames.logp[frames.first[:-1]], dtype=np.float64))
    sureness = np.exp(so_far[spans[:, 1]] - so_far[spans[:, 0]])
    odds = _odds_for(scorers.model, words, sureness, unit)
    if not -2 * _MOST_ODDS <= odds <= 0:
        return odds > 0
    # A word or two may just be misspelled. Then the search finds known ones at little cost.
    lattice = searched(frames, greedy, scorers, options)
    path = best_path(lattice)
    cost = best_backward(lattice.source, lattice.target, lattice.first_pass)[0]
    cost -= lattice.first_pass[path].sum()
    words = lattice.spell(path)
    return bool(_odds_for(scorers.model, words, np.ones(len(words)), unit) > cost)


def _odds_for(model: WordModel, words: list[str], sureness: Floats, unit: str) -> float:
    """The log-odds that the model's language has these words, against an unknown language."""
    if unit == "char":
        split = list(map(split_unspaced, words))
        words, sureness = (
            [x for each in split for x in each],
            np.repeat(sureness, [*map(len, split)]),
        )
    if not all(has_letters := [x.isalpha() or any(map(str.isalpha, x)) for x in words]):
        words, sureness = list(itertools.compress(words, has_letters)), sureness[has_letters]
    spellings = Spellings.of_words(words)
    return _summed_odds(model, spellings, sureness, spellings.room())


@in_place
def _summed_odds(model: WordModel, words: Spellings, sureness: Floats, symbols: Ints) -> float:
    # To be in a small vocabulary at all is telling, however rare the model finds the word.
    rarest, total = -1.5 * math.log(len(model.words)), 0.0
    for at in range(len(sureness)):
        odds = -_MOST_ODDS * (_IF_UNSURE + (1 - _IF_UNSURE) * sureness[at])
        letters = words.first[at + 1] - words.first[at]
        logp = unigram_score(model, words, at, symbols)
        if not math.isnan(logp):
            odds = max(odds, max(logp, rarest) + _LETTER_COST * (letters + 1))
        total += min(odds, _MOST_ODDS)
    return total


def _with_fixed_digits(frames: Frames, greedy: Lattice) -> Frames:
    """Only the best token is left in the frames of a word with a digit.

    A model of words cannot tell which digits were said: it just finds fewer of them likelier.
    """
    if not any(map(str.isdigit, "".join(greedy.words))):
        return frames
    best, sizes, is_fixed = frames.first[:-1], np.diff(frames.first), np.zeros(len(frames), bool)
    has_digit = np.array([any(map(str.isdigit, word)) for word in greedy.words])
    for start, end in _spans(frames, greedy)[has_digit[greedy.word[:-1]]]:
        is_fixed[start:end] = True
    is_kept = np.repeat(~is_fixed, sizes)
    is_kept[best] = True
    first = np.append(0, np.cumsum(np.where(is_fixed, 1, sizes)))
    return replace(frames, first=first, token=frames.token[is_kept], logp=frames.logp[is_kept])


def _spans(frames: Frames, greedy: Lattice) -> Ints:
    """`[words, 2]`: the first frame of each word of the greedy path, and the one after its last."""
    assert greedy.times is not None
    spans: Ints = np.rint(greedy.times[:-1] / frames.shift).astype(np.int64) - frames.offset
    return spans


def decode(frames: Frames, greedy: Lattice, scorers: Scorers, options: Options) -> Lattice:
    """`first_pass` has the emissions' score, and `lm` the word model's. Bonuses are left out."""
    lattice = searched(frames, greedy, scorers, options)
    if _has_path(lattice, greedy):
        return lattice
    return _with_path(lattice, searched(frames, greedy, scorers, options._replace(sure=-np.inf)))


def searched(frames: Frames, greedy: Lattice, scorers: Scorers, options: Options) -> Lattice:
    """As `decode`, but the greedy path may have been pruned."""
    alphabet, spans, heat = _alphabet(frames.tokens), _spans(frames, greedy), options.temperature
    middles = (spans[:-1, 1] + spans[1:, 0]) // 2
    breaks = np.bincount(middles, minlength=len(frames) + 1).cumsum()
    space = Workspace.of(breaks, alphabet, scorers.model, options.width)
    arrays = frames.first, frames.token, frames.logp
    count, length = search(arrays, alphabet, scorers, _tempered(options), space)
    arcs, tokens, word = space.arcs[:count], np.empty(length, np.int64), np.full(count, FINAL)
    spelled(arcs, space.links, tokens)
    words, word[arcs["link"] != NONE] = frames.tokens.words(tokens)
    source, target, lm, lexicon = (arcs[x].copy() for x in ("source", "target", "lm", "lexicon"))
    scores, times = (heat * arcs["first_pass"], lm, np.zeros(count)), frames.seconds(arcs["frames"])
    columns = {Column.LEXICON: lexicon}
    return Lattice(words, source, target, word, *scores, frames.weights, times, columns=columns)


@lru_cache(maxsize=8)
def _tempered(options: Options) -> Options:
    scores = ("lm_scale", "word_penalty", "beam", "lattice_beam", "boost_scale")
    return options._replace(**{x: getattr(options, x) / options.temperature for x in scores})


@lru_cache(maxsize=8)
def _alphabet(tokens: Tokens) -> Alphabet:
    """With one more token: the delimiter of a last frame, which ends the last word."""
    return Alphabet(
        Spellings.of([*tokens.texts, b""]),
        np.append(tokens.starts_word, True),
        np.append(tokens.ends_word, False),
        np.append(tokens.is_spoken, False),
        bool(tokens.ends_word.any()),
    )


def _has_path(lattice: Lattice, path: Lattice) -> bool:
    numbers = {word: number for number, word in enumerate(lattice.words)}
    wanted = np.array([numbers.get(word, NONE) for word in path.words])[path.word]
    return _spells(lattice.source, lattice.target, lattice.word, wanted, np.full(lattice.nodes, -1))


@in_place
def _spells(source: Ints, target: Ints, word: Ints, wanted: Ints, after: Ints) -> bool:
    """`after`, `[nodes]`, gets how many of the wanted words lead to each node, if they do."""
    after[0] = 0
    for count in range(len(wanted)):
        for arc in range(len(word) - 1, -1, -1):
            if word[arc] == wanted[count] and after[source[arc]] == count:
                after[target[arc]] = count + 1
    return bool(after[-1] == len(wanted))


def _with_path(lattice: Lattice, path: Lattice) -> Lattice:
    """The path's nodes come right after the first, and its last arc leads to the last."""
    assert lattice.times is not None and path.times is not None
    numbers = {word: at for at, word in enumerate(dict.fromkeys([*lattice.words, *path.words]))}
    source, target = (x + (len(path) - 1) * (x > 0) for x in (lattice.source, lattice.target))
    return Lattice(
        list(numbers),
        np.append(path.source, source),
        np.concatenate([path.target[:-1], target[-1:], target]),
        np.append(np.array([numbers[word] for word in path.words])[path.word], lattice.word),
        np.append(path.first_pass, lattice.first_pass),
        np.append(path.lm, lattice.lm),
        np.append(path.graph, lattice.graph),
        lattice.weights,
        np.vstack([path.times, lattice.times]),
    ).with_column(Column.LEXICON, np.hstack([x.column(Column.LEXICON) for x in (path, lattice)]))


def _whole_or_segments(utterance: CtcUtterance) -> list[tuple[Frames, Lattice]]:
    """Each with its greedy path."""
    frames = utterance.frames
    if len(frames) * frames.shift <= _LONGEST_UTTERANCE and len(frames) <= _MOST_FRAMES:
        return [(frames, utterance.lattice)]
    return [(segment, segment.greedy()) for segment in _segments(frames)]


def _segments(frames: Frames) -> list[Frames]:
    """The last one is cut short by the end of the frames, and not by a pause."""
    times = frames.greedy().times
    assert times is not None
    ends, starts = times[:-2, 1], times[1:-1, 0]
    chosen = pauses_to_cut(ends, starts, times[0, 0])
    middles = np.rint((ends + starts)[chosen] / frames.shift).astype(int) // 2 - frames.offset
    spans = itertools.pairwise([0, *middles.tolist(), len(frames)])
    return [
        frames.between(at, min(at + _MOST_FRAMES, end))
        for start, end in spans
        for at in range(start, max(end, start + 1), _MOST_FRAMES)
    ]


class Stream:
    """Frames that come in chunks, held until a segment is complete."""

    def __init__(self) -> None:
        self._held: Frames | None = None

    def add(self, chunk: Frames) -> list[Frames]:
        """Takes the next frames, and returns the segments that a pause has now ended."""
        if (held := self._held) is not None:
            ours, theirs = ((x.tokens.names, x.tokens.blank, x.shift) for x in (held, chunk))
            if ours != theirs:
                raise InputError("all the chunks of a recording need the same tokens and shift")
        *complete, self._held = _segments(chunk if held is None else held.join([chunk]))
        return complete

    def flush(self) -> list[Frames]:
        """The frames that no pause has ended yet, if there are any."""
        if not (held := self._held):
            return []
        self._held = held.between(len(held), len(held))
        return [held]
