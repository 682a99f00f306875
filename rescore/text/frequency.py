"""How common a word is, in some 40 languages, by the tables of `wordfreq` (Speer 2022)."""

import gzip
import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from itertools import islice

from rescore.text.normalize import lower_case, plain_marks

ENGLISH = "en"
RAREST = 1e-9  # the frequency of a word that no table has, and 0 on the Zipf scale
# A table is a list of buckets, and bucket i holds the words of frequency 10 ** (-i / 100).
_COMMON_BUCKETS = 430
_ENGLISH_HEAD_START = 200  # in buckets: another language must be 100 times as likely


def table_key(word: str) -> str:
    """The spelling under which `frequencies` holds a word: composed, and with its case folded."""
    return unicodedata.normalize("NFC", lower_case(plain_marks(word)).casefold())


@lru_cache(maxsize=4)
def frequencies(language: str = ENGLISH) -> Mapping[str, float]:
    """Each word's share of running text, commonest first. Empty for a language with no table.

    `language` is a code such as "de". A table has up to 700,000 words, and loads in 0.2 s.
    """
    import wordfreq  # slow to load

    path = wordfreq.available_languages().get(language)
    shares: dict[str, float] = {}
    for at, words in enumerate(wordfreq.read_cBpack(path) if path else ()):
        shares.update(dict.fromkeys(words, 10 ** (-at / 100)))
    return shares


def frequency(word: str, language: str = ENGLISH) -> float:
    """The share of running text that is `word`, in any letter case. At least `RAREST`."""
    return frequencies(language).get(table_key(word), RAREST)


def zipf(word: str, language: str = ENGLISH) -> float:
    """The base-10 log of the uses in a billion words: 7.7 for "the", and 0 if it is unseen."""
    return math.log10(frequency(word, language) / RAREST)


def language_of(words: Iterable[str]) -> str:
    """The language whose commonest words best explain `words`, which have no punctuation.

    It is English unless another is clearly likelier. No large table is loaded.
    """
    scores, common = Counter({ENGLISH: _ENGLISH_HEAD_START}), _common_words()
    for word in words:
        scores.update(common.get(table_key(word), {}))
    return scores.most_common(1)[0][0]


@cache
def _common_words() -> Mapping[str, dict[str, int]]:
    """For each common word and language, by how many buckets it is above the rarest of them."""
    import msgpack
    import wordfreq

    common = defaultdict[str, dict[str, int]](dict)
    for language, path in sorted(wordfreq.available_languages("small").items()):
        with gzip.open(path) as file:
            buckets = msgpack.Unpacker(file)
            buckets.read_array_header()
            buckets.skip()  # the format's name
            for at, words in enumerate(islice(buckets, _COMMON_BUCKETS)):
                for word in words:
                    common[word][language] = _COMMON_BUCKETS - at
    return dict(common)
