"""The language model inside the search. It only prunes: the pipeline scores the lattice anew.

The heaviest n-gram model that is held in our own tables gives the context. It is interpolated with
the unigrams of the whole mixture, so a word that only another model knows is found too.
"""

from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.compiled import inlined
from rescore.ctc.lexicon import UNKNOWN, Records, folded, prefix_table
from rescore.lm import table
from rescore.lm.boost import Phrase
from rescore.lm.interface import Forest
from rescore.lm.mixture import Mixture
from rescore.lm.ngram.probing import ProbingModel, Tables, step
from rescore.text.words import SENTENCE_END

_WORD = np.dtype(
    [
        ("id", np.int64),  # in the n-gram model
        ("share", np.float64),  # the log of that model's weight, and of the word's part of <unk>
        ("unigram", np.float64),  # the log of what the rest of the mixture adds
        ("graph", np.float64),
        ("bonus", np.float64),
    ],
    align=True,
)
_LN_10 = np.log(10)
IMPOSSIBLE = -100.0
# The numbers below were chosen on wav2vec2's emissions for four LibriSpeech speakers.
UNKNOWN_TO_A_NETWORK = -20.0  # about what it gives such a word; an n-gram model gives far less
_FREE_LETTERS, _LETTER_COST = 10, 2.0
_WHOLE_LIST, _MOST_FOR_A_LISTED_WORD = -4.0, -10.0  # unigram log-probabilities, before any bonus
# The search knows no phrases, so it must not favour the "of" of one wherever that is said.
_MOST_IN_A_PHRASE = -6.0


class Guide(NamedTuple):
    prefixes: Records
    words: Records  # the unknown word, the lexicon's, and the end of the sentence
    unknown: float  # the look-ahead of an unknown word, but for its length
    letter_cost: float
    tables: Tables
    start: Ints  # the n-gram model's first state; it is empty without such a model


def guide_of(
    mixture: Mixture | None = None,
    vocabulary: Iterable[str] = (),
    phrases: Mapping[Phrase, float] | None = None,
    least: float = IMPOSSIBLE,
) -> Guide:
    """`vocabulary` is what the models know. Without one, the emissions alone decide.

    `phrases` have a bonus for each of their words. No word's unigram score is under `least`.
    """
    known = _by_folded_spelling(list(vocabulary))
    listed, alone = _bonuses(phrases or {})
    spellings = known | {word: word for word in listed if word and word not in known}
    words = np.zeros(len(spellings) + 2, _WORD)
    unigrams: Floats = np.zeros(len(words))
    ngram = None
    if mixture and known:
        unigrams, ngram = _set_scores(words, mixture, [*spellings.values(), SENTENCE_END], least)
    if listed:
        bonuses = (np.array([0, *(x.get(key, 0) for key in spellings), 0]) for x in (listed, alone))
        _set_bonuses(words, unigrams, *bonuses)
    scores = unigrams + words["graph"] + words["bonus"]
    return Guide(
        prefix_table(list(spellings), scores),
        words,
        float(scores[UNKNOWN]),
        _LETTER_COST if known else 0.0,
        ngram.tables if ngram else _no_tables(),
        ngram.start().rows[0] if ngram else np.empty(0, np.int64),
    )


def _by_folded_spelling(words: list[str]) -> dict[str, str]:
    """Of words that fold alike, the one that folding leaves alone stands for all."""
    pairs = list(zip(folded("\n".join(words)).split("\n"), words, strict=False))
    spellings = dict(pairs) | {key: word for key, word in pairs if key == word.lower()}
    spellings.pop("", None)
    return spellings


def _set_scores(
    words: Records, mixture: Mixture, spellings: list[str], least: float
) -> tuple[Floats, ProbingModel | None]:
    """Returns the unigrams, and the model that gives context."""
    entries = table.WordTable(any_case=True)
    labels = np.array([table.UNKNOWN, *entries.add(spellings)])
    # After an unknown word, a model has no context to go by.
    forest = Forest(np.append(~0, np.zeros_like(labels)), np.append(table.UNKNOWN, labels), entries)
    scores = mixture.score(mixture.start(), forest)
    logp, known, mixing = scores.logp[1:], scores.known[1:], mixture.mixing
    words["unigram"] = unigrams = np.maximum(mixture.mix(logp, known), least)
    ngrams = {at: x for at, x in enumerate(mixture.models) if isinstance(x, ProbingModel)}
    if not ngrams:
        return unigrams, None
    column = max(ngrams, key=mixing.weights.__getitem__)
    weight = np.clip(mixing.weights[column], 0.5, 0.9)
    [shared] = mixing.shared(logp, known, mixture.vocabulary_sizes, [column])
    words["id"] = ngrams[column].ids(entries)[labels]
    words["share"] = np.log(weight) + shared - logp[:, column]
    words["unigram"] += np.log1p(-weight)
    return unigrams, ngrams[column]


def _bonuses(phrases: Mapping[Phrase, float]) -> tuple[dict[str, float], dict[str, float]]:
    """By folded word: its largest bonus in any phrase, and the one that it has by itself."""
    rising = sorted(phrases.items(), key=itemgetter(1))
    listed = {folded(word): bonus for phrase, bonus in rising for word in phrase if bonus > 0}
    return listed, {folded(phrase[0]): bonus for phrase, bonus in rising if len(phrase) == 1}


def _set_bonuses(words: Records, unigrams: Floats, listed: Floats, alone: Floats) -> None:
    """However rare a listed word is to the models, it gets its part of the list's probability."""
    room: Floats | float = np.inf
    if unigrams.any():
        least = min(_WHOLE_LIST - np.log1p(np.count_nonzero(listed)), _MOST_FOR_A_LISTED_WORD)
        words["graph"] = np.maximum(least - unigrams, 0) * (listed > 0)
        room = _MOST_IN_A_PHRASE - unigrams - words["graph"]
    words["bonus"] = np.where(alone, alone, np.clip(room, 0, listed))


def _no_tables() -> Tables:
    # Read-only, like a mapped file, so that one compiled search serves both.
    cells = np.frombuffer(b"", np.uint32)
    return cells, cells.view(np.float32), np.empty((0, 2), np.int64)


@inlined
def word_logp(
    guide: Guide, states: Ints, before: int, word: int, node: int, log10: Floats
) -> float:
    """The log-probability of `word` in state `before`. It takes the n-gram model's `step`."""
    entry = guide.words[word]
    if not len(guide.start):
        return float(entry["unigram"])
    step(guide.tables, states, before, entry["id"], node, log10)
    return log_add(_LN_10 * log10[node] + entry["share"], entry["unigram"])


@inlined
def unknown_length_logp(guide: Guide, letters: int) -> float:
    """To the models all unknown words are alike, so several words would run together into one."""
    return -guide.letter_cost * max(letters - _FREE_LETTERS, 0)


@inlined
def log_add(one: float, other: float) -> float:
    high, low = max(one, other), min(one, other)
    return high + np.log1p(np.exp(low - high)) if low > high - 16 else high
