"""How common a word is, in some 40 languages, by the tables of `wordfreq` (Speer 2022)."""

import gzip
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path

import numpy as np

from rescore.text.characters import split_unspaced
from rescore.text.normalize import word_key
from rescore.utils.arrays import Ints

ENGLISH = "en"
RAREST = 1e-9  # the frequency of a word that no table has, and 0 on the Zipf scale
# A table is a list of buckets, and bucket i holds the words of frequency 10 ** (-i / 100).
_COMMON_BUCKETS = 430
_READ_BYTES = 1 << 15  # at a time; the commonest words come first
_ENGLISH_HEAD_START = 200  # in buckets: another language must be 100 times as likely


@lru_cache(maxsize=4)
def frequencies(language: str = ENGLISH) -> Mapping[str, float]:
    """Each word's share of running text, commonest first. Empty for a language with no table.

    `language` is a code such as "de". A table has up to 700,000 words.
    """
    path = _tables("large").get(language) or _tables("small").get(language)
    shares: dict[str, float] = {}
    for at, words in enumerate(_buckets(path) if path else ()):
        shares.update(dict.fromkeys(words, 10 ** (-at / 100)))
    return shares


def frequency(word: str, language: str = ENGLISH) -> float:
    """The share of running text that is `word`, in any letter case. At least `RAREST`."""
    return frequencies(language).get(word_key(word), RAREST)


def zipf(word: str, language: str = ENGLISH) -> float:
    """The base-10 log of the uses in a billion words: 7.7 for "the", and 0 if it is unseen."""
    return math.log10(frequency(word, language) / RAREST)


def is_word(word: str, language: str = ENGLISH) -> bool:
    """Whether `word` is ever written in `language` or in English, or is common in any language."""
    key = word_key(word)
    if key in frequencies(ENGLISH):
        return True
    tables = (
        [_hashes("small")]
        if language == ENGLISH
        else [_hashes("large", language), _hashes("small")]
    )
    return any(hash(key) in table[table.searchsorted(hash(key)) :][:1] for table in tables)


def has_rare_words(language: str) -> bool:
    """Whether the language's table goes below once in a million words. About half do."""
    return language == ENGLISH or bool(len(_hashes("large", language)))


def non_words(words: Sequence[str]) -> set[str]:
    """Those of a transcript's `words` that are never written in its language, as far as is known.

    There are none where the tables lack that language's rare words, or over half of these.
    """
    spelled = [word for word in words if word.isalpha() and len(split_unspaced(word)) == 1]
    if not has_rare_words(language := language_of(words)):
        return set()
    unknown = [word for word in spelled if not is_word(word, language)]
    return set(unknown) if 2 * len(unknown) <= len(spelled) else set()


def language_of(words: Iterable[str]) -> str:
    """The language whose commonest words best explain `words`, which have no punctuation.

    It is English unless another is clearly likelier. No large table is loaded.
    """
    scores, common = Counter({ENGLISH: _ENGLISH_HEAD_START}), _common_words()
    for word in words:
        scores.update(common.get(word_key(word), {}))
    return scores.most_common(1)[0][0]


@cache
def _hashes(size: str, language: str | None = None) -> Ints:
    """The sorted hashes of the words of one language, or of all. A set would be far larger."""
    paths = (path for code, path in _tables(size).items() if language in (code, None))
    words = chain.from_iterable(chain.from_iterable(map(_buckets, paths)))
    return np.sort(np.fromiter(map(hash, words), np.int64))


@cache
def _common_words() -> Mapping[str, dict[str, int]]:
    """For each common word and language, by how many buckets it is above the rarest of them."""
    common = defaultdict[str, dict[str, int]](dict)
    for language, path in _tables("small").items():
        for at, words in enumerate(islice(_buckets(path), _COMMON_BUCKETS)):
            for word in words:
                common[word][language] = _COMMON_BUCKETS - at
    return dict(common)


@cache
def _tables(size: str) -> dict[str, Path]:
    """Each language's file. Importing `wordfreq` would take longer than reading one."""
    package = find_spec("wordfreq")
    assert package and package.origin
    paths = sorted(Path(package.origin).with_name("data").glob(f"{size}_*.msgpack.gz"))
    return {path.name.partition(".")[0].removeprefix(f"{size}_"): path for path in paths}


def _buckets(path: Path) -> Iterator[list[str]]:
    import msgpack

    with gzip.open(path) as file:
        buckets = msgpack.Unpacker(file, read_size=_READ_BYTES)
        buckets.read_array_header()
        buckets.skip()  # the format's name
        yield from buckets
