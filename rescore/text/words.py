"""What a token is: a word, punctuation around a word, or no speech at all."""

import unicodedata

import regex

SENTENCE_START = "<s>"
SENTENCE_END = "</s>"
UNKNOWN_WORD = "<unk>"
# Recognisers print these, but they are not words.
BOUNDARIES = frozenset({"<s>", "</s>", "<S>", "</S>", "<eos>", "<sos>", "<sos/eos>"})

_UNKNOWN_TOKENS = frozenset({UNKNOWN_WORD, "[unk]", "⁇"})
_NON_SPEECH = regex.compile(r"(?>\[.+\]|<.+>|\{.+\}|\+\+.+\+\+|!(?i:sil|null))\p{P}*")

# These three are part of version 1 of the `--normalize` rules, which stored models rely on.
_APOSTROPHES = str.maketrans("\u2019\u2018\u02bc`\u00b4", "'''''")
_INVISIBLE = regex.compile("[\u00ad\u200e\u200f\u2060\ufeff]")
_WORD = regex.compile(
    r"[\p{L}\p{M}\p{N}]+(?:(?:['\u200c\u200d]|(?<=\d)[.,](?=\d))[\p{L}\p{M}\p{N}]+)*"
)
# Sorting a run of marks takes quadratic time, so a joiner breaks it, as in Unicode's UAX #15.
_MANY_MARKS = regex.compile(r"[\p{M}\uff9e\uff9f]{30}")
_COMPOUND = regex.compile(f"{_WORD.pattern}(?:-{_WORD.pattern})*")


def is_unknown_token(token: str) -> bool:
    return token.lower() in _UNKNOWN_TOKENS


def is_non_speech(token: str) -> bool:
    return bool(_NON_SPEECH.fullmatch(token)) and not is_unknown_token(token)


def plain_words(text: str, *, compounds: bool = False) -> list[str]:
    """The words of `text` in any script, without punctuation. Letter case is kept.

    Hyphens separate words, unless `compounds` keeps them. An apostrophe inside a word stays, as
    does the point of `3.5`.
    """
    text = _INVISIBLE.sub("", text.translate(_APOSTROPHES))
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _MANY_MARKS.sub("\\g<0>\u034f", text))
    return (_COMPOUND if compounds else _WORD).findall(text)


def lower_case(text: str) -> str:
    # Turkish İ would otherwise become an i with a second dot, which nobody types.
    return text.replace("İ", "i").lower()
