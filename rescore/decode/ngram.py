"""Shallow fusion with a model of words, inside a search of tokens.

A word is scored when it ends. Until then it has the unigram score of the likeliest word that begins
so, which is unigram look-ahead (Steinbiss et al. 1994). The heaviest n-gram model that is held in
our own tables gives the context. It is interpolated with the unigrams of the whole mixture, so a
word that only another model knows is found too.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rescore.decode.lexicon import Lexicon, lexicon_of, unigrams_of
from rescore.decode.scorer import (
    BREAK,
    Records,
    Spellings,
    TokenScorer,
    find,
    hash_table,
    hashed,
    home,
    spell,
)
from rescore.lm.mixture import Mixture, NbestModel
from rescore.lm.names import ModelName
from rescore.lm.ngram.probing import ProbingModel, Tables, step
from rescore.text.frequency import frequency
from rescore.text.normalize import lower_case
from rescore.utils.arrays import Floats, Ints
from rescore.utils.compiled import compiled, in_place, inlined
from rescore.utils.errors import InputError
from rescore.utils.intrinsics import prefetch
from rescore.utils.numbering import Numbering

EMPTY_PREFIX = 1
UNKNOWN = 0  # the number of every word that is not in the lexicon
NO_WORD = -1  # what a prefix spells if it begins no word of the lexicon
_IMPOSSIBLE = -100.0
_PREFIXES_PER_WORD = 2  # a first guess at the size of their table
_KEYS_AHEAD = 48  # whose slots are fetched while others are filled
_LN_10, _LN_HALF = np.log(10), np.log(0.5)
_WORD = np.dtype(
    [
        ("id", np.int64),  # in the n-gram model
        ("share", np.float64),  # the log of that model's weight, and of the word's part of <unk>
        ("unigram", np.float64),  # the log of what the rest of the mixture adds
        ("alone", np.float64),  # the whole mixture's log-probability, without context
        ("lift", np.float64),  # which brings a listed word up to its general frequency
        ("general", np.float64),  # the log of that frequency, if scores are relative to it
    ],
    align=True,
)


class WordModel(NamedTuple):
    """A mixture's words and scores, as compiled searches read them."""

    prefixes: Records  # by hash: the word that each spells, and its look-ahead
    words: Records  # the unknown word, the lexicon's, and the end of the sentence
    unknown: float  # the look-ahead of an unknown word
    has_words: bool
    is_relative: bool
    tables: Tables
    start: Ints  # the n-gram model's first state; it is empty without such a model

    @classmethod
    def of(
        cls,
        mixture: Mixture | None = None,
        vocabulary: Iterable[str] = (),
        listed: Iterable[str] = (),
        *,
        least: float | None = None,
        general: Callable[[str], float] | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> "WordModel":
        """`vocabulary` is what the mixture knows. Without one, every word scores 0.

        `listed` words join it, and none of them is rarer than in general English. No unigram's
        log-probability is under `least`. A word scores `ln P`. With `general`, which gives a
        word's share of running text, it scores `ln(0.5 + 0.5 P / P_general)` instead. That suits a
        recogniser that has a strong LM of its own, and a word loses at most `ln 2`. `aliases` are
        more spellings, each with the word of the mixture that it stands for.
        """
        aliases, vocabulary = aliases or {}, Lexicon.of(vocabulary)
        known = len(aliases) + len(vocabulary)
        listed = sorted({lower_case(word) for word in listed if known})
        lexicon = Lexicon.joined([Lexicon.of(aliases), vocabulary, Lexicon.of(listed)])
        numbering = Numbering(len(lexicon))
        numbers, places = numbering.add(lexicon.keys)
        words, ngram = np.zeros(len(places) + 2, _WORD), None
        if mixture and known:
            scored_as = np.arange(len(places))
            scored_as[numbers[: len(aliases)]] = numbering.add(Lexicon.of(aliases.values()).keys)[0]
            ngram = _set_scores(words, mixture, numbering, scored_as, least or _IMPOSSIBLE)
        unigrams, lifted = words["alone"].copy(), numbers[known:] + 1
        usual = np.log([frequency(word) for word in listed])
        words["lift"][lifted] = np.maximum(usual - unigrams[lifted], 0.0)
        words["alone"][1:-1][places >= known] = np.nan  # only the list has these
        unigrams = scores = unigrams + words["lift"]
        if general:
            texts = list(lexicon)
            words["general"][1:-1] = np.log([general(lower_case(texts[at])) for at in places])
            scores = np.logaddexp(0, unigrams - words["general"]) + _LN_HALF
            scores[UNKNOWN] = _LN_HALF
        order = np.argsort(-unigrams[1:-1])
        prefixes = _prefixes(lexicon.spellings, order + 1, lexicon.rows[places[order]], scores)
        start = ngram.start().rows[0] if ngram else np.empty(0, np.int64)
        tables = ngram.tables if ngram else _no_tables()
        unknown = float(scores[UNKNOWN])
        return cls(prefixes, words, unknown, bool(known), bool(general), tables, start)


def models_with_words(
    mixture: Mixture, names: Sequence[ModelName]
) -> tuple[Mixture | None, Lexicon]:
    """The cheapest part of a mixture that lists its words, and the words of all that do."""
    columns, lexicons = [], [Lexicon.of(())]
    for column, (model, name) in enumerate(zip(mixture.models, names, strict=True)):
        is_stored = isinstance(name, Path) and not isinstance(model, NbestModel)
        if is_stored and any(model.vocabulary_sizes):
            with suppress(InputError):  # it does not list its words
                lexicons.append(lexicon_of(model))
                columns.append(column)
    listing = mixture.part(columns) if columns else None
    return listing and (listing.ngram_part() or listing), Lexicon.joined(lexicons)


def _set_scores(
    words: Records, mixture: Mixture, numbering: Numbering, scored_as: Ints, least: float
) -> ProbingModel | None:
    """Fills in the mixture's scores, and returns the model that gives context."""
    members = [(x, x.rows(numbering, scored_as)) for x in map(unigrams_of, mixture.models)]
    logp = np.stack([each.logp[rows] for each, rows in members]).T
    known, mixing = np.stack([each.known[rows] for each, rows in members]).T, mixture.mixing
    words["unigram"] = words["alone"] = np.maximum(mixture.mix(logp, known), least)
    ngrams = {at: x for at, x in enumerate(mixture.models) if isinstance(x, ProbingModel)}
    if not ngrams:
        return None
    column = max(ngrams, key=mixing.weights.__getitem__)
    weight, (heaviest, rows) = np.clip(mixing.weights[column], 0.5, 0.9), members[column]
    [shared] = mixing.shared(logp, known, mixture.vocabulary_sizes, [column])
    words["id"] = heaviest.ids[rows]
    words["share"] = np.log(weight) + shared - logp[:, column]
    words["unigram"] += np.log1p(-weight)
    return ngrams[column]


def _no_tables() -> Tables:
    # Read-only, like a mapped file, so that one compiled search serves both.
    cells = np.frombuffer(b"", np.uint32)
    return cells, cells.view(np.float32), np.empty((0, 2), np.int64)


def _prefixes(texts: Spellings, words: Ints, rows: Ints, scores: Floats) -> Records:
    """The table of the prefixes of `words`, likeliest first, which are at `rows` of `texts`."""
    keys, first = np.empty(len(texts.text), np.int64), np.zeros(len(words) + 1, np.int64)
    _hash_prefixes(texts, rows, keys, first, texts.room())
    prefixes = hash_table(_PREFIXES_PER_WORD * len(words))
    while not _add_prefixes(prefixes, keys, first, words, scores[words]):
        prefixes = hash_table(len(prefixes) // 2)
    return prefixes


@in_place
def _hash_prefixes(texts: Spellings, rows: Ints, keys: Ints, first: Ints, symbols: Ints) -> None:
    """Word `i` gets the `keys` from `first[i]` to `first[i + 1]`, the shortest prefix first."""
    for at in range(len(rows)):
        key, end = EMPTY_PREFIX, first[at]
        for place in range(spell(texts, rows[at], 0, symbols)[0]):
            if symbols[place] != BREAK:
                key = keys[end] = hashed(key, symbols[place])
                end += 1
        first[at + 1] = end


@in_place
def _add_prefixes(prefixes: Records, keys: Ints, first: Ints, words: Ints, scores: Floats) -> bool:
    """Returns whether they had room. A score above 0 is lent letter by letter."""
    room = len(prefixes) * 3 // 4
    for at in range(len(words)):
        start, count = first[at], first[at + 1] - first[at]
        if room < count:
            return False
        for place in range(start + _KEYS_AHEAD, min(start + count + _KEYS_AHEAD, first[-1])):
            prefetch(prefixes, home(prefixes, keys[place]))
        for length in range(count, 0, -1):
            slot = prefixes[find(prefixes, keys[start + length - 1])]
            if length == count and slot["index"] == UNKNOWN:
                slot["index"] = words[at]
            if slot["key"]:  # a likelier word has this prefix, and so the shorter ones too
                break
            slot["key"], room = keys[start + length - 1], room - 1
            slot["score"] = min(scores[at], scores[at] * length / count)
    return True


@inlined
def look_ahead(model: WordModel, prefix: int) -> tuple[int, float]:
    """The word that a prefix spells, or UNKNOWN, or NO_WORD; and the score that it may reach."""
    if prefix == EMPTY_PREFIX:
        return UNKNOWN, 0.0
    slot = model.prefixes[find(model.prefixes, prefix)]
    if slot["key"]:
        return int(slot["index"]), float(slot["score"])
    return NO_WORD, model.unknown


@inlined
def word_logp(
    model: WordModel, states: Ints, before: int, word: int, after: int, log10: Floats
) -> float:
    """The log-probability of `word` in row `before` of `states`. It fills in row `after`."""
    entry = model.words[word]
    if not len(model.start):
        return float(entry["unigram"])
    step(model.tables, states, before, entry["id"], after, log10)
    return log_add(_LN_10 * log10[after] + entry["share"], entry["unigram"])


@inlined
def log_add(one: float, other: float) -> float:
    """`ln(exp(one) + exp(other))`."""
    high, low = max(one, other), min(one, other)
    return high + np.log1p(np.exp(low - high)) if low > high - 16 else high


@inlined
def unigram_score(model: WordModel, words: Spellings, at: int, symbols: Ints) -> float:
    """The log-probability of word `at` without context, or NaN if it is unknown."""
    prefix = EMPTY_PREFIX
    for place in range(spell(words, at, 0, symbols)[0]):
        if symbols[place] != BREAK:
            prefix = hashed(prefix, symbols[place])
    word = look_ahead(model, prefix)[0]
    return float(model.words[word]["alone"]) if word > UNKNOWN else np.nan


class NgramScorer(TokenScorer):
    """Pays `scale` times each word's score, and `word_bonus`.

    A state is an unfinished character, the hash of the word so far, and the n-gram state. Only
    absolute scores include the end of the sentence.
    """

    def __init__(
        self, model: WordModel, spellings: Spellings, scale: float = 1.0, word_bonus: float = 0.0
    ) -> None:
        self.model, self.spellings = model, spellings
        self._weights = float(scale), float(word_bonus)

    def start(self) -> Ints:
        return np.concatenate([[0, EMPTY_PREFIX], self.model.start])[None]

    def advance(self, states: Ints, tokens: Ints) -> tuple[Floats, Ints]:
        arrays = self.spellings.checked(states, tokens)
        return _advance(self.model, self.spellings, *arrays, *self._weights, False)

    def finish(self, states: Ints) -> Floats:
        space, ends = Spellings.of([b" "]), not self.model.is_relative
        arrays = space.checked(states, 0 * states[:, :1])
        return _advance(self.model, space, *arrays, *self._weights, ends)[0][:, 0]


@compiled
def _advance(
    model: WordModel,
    spellings: Spellings,
    states: Ints,
    tokens: Ints,
    scale: float,
    word_bonus: float,
    ends_sentence: bool,
) -> tuple[Floats, Ints]:
    (beams, candidates), width = tokens.shape, len(model.start)
    gains, after = np.empty((beams, candidates)), np.empty((beams, candidates, 2 + width), np.int64)
    symbols = np.empty(spellings.most_symbols, np.int64)
    contexts, log10 = np.empty((2, width), np.int64), np.empty(2)  # the two rows take turns
    for beam in range(beams):
        for at in range(candidates):
            count, after[beam, at, 0] = spell(spellings, tokens[beam, at], states[beam, 0], symbols)
            prefix, row, words = states[beam, 1], 0, 0
            for column in range(width):
                contexts[0, column] = states[beam, 2 + column]
            score = -look_ahead(model, prefix)[1]
            for place in range(count):
                if symbols[place] != BREAK:
                    prefix = hashed(prefix, symbols[place])
                elif prefix != EMPTY_PREFIX:
                    word = max(look_ahead(model, prefix)[0], UNKNOWN)
                    entry = model.words[word]
                    logp = word_logp(model, contexts, row, word, 1 - row, log10) + entry["lift"]
                    if model.is_relative:
                        logp = _LN_HALF + (log_add(0.0, logp - entry["general"]) if word else 0.0)
                    score, prefix, row, words = score + logp, EMPTY_PREFIX, 1 - row, words + 1
            if ends_sentence:
                score += word_logp(model, contexts, row, len(model.words) - 1, 1 - row, log10)
            gains[beam, at] = scale * (score + look_ahead(model, prefix)[1]) + word_bonus * words
            after[beam, at, 1] = prefix
            for column in range(width):
                after[beam, at, 2 + column] = contexts[row, column]
    return gains, after
