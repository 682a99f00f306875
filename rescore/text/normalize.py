"""What a token is, and the one place that changes its spelling, case or punctuation.

Stored models rely on the `--normalize` rules. Version 1 is `plain_words` in lower case, and
version 2 first puts written forms into words.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Literal

import regex

# A model records the version of the rules that made its text. Changed rules need a new number.
RULES_VERSION, PLAIN_RULES, SPOKEN_RULES = 2, 1, 2

_APOSTROPHES = str.maketrans("\u2019\u2018\u02bc`\u00b4", "'''''")
_INVISIBLE = regex.compile("[\u00ad\u200e\u200f\u2060\ufeff]")
_WORD = regex.compile(
    r"[\p{L}\p{M}\p{N}]+(?:(?:['\u200c\u200d]|(?<=\d)[.,](?=\d))[\p{L}\p{M}\p{N}]+)*"
)
_ALREADY_PLAIN = re.compile(r"(?:[A-Za-z]++(?:'[A-Za-z]++)?+(?: |\Z))*+")
# Sorting a run of marks takes quadratic time, so a joiner breaks it, as in Unicode's UAX #15.
_MANY_MARKS = regex.compile(r"[\p{M}\uff9e\uff9f]{30}")
_COMPOUND = regex.compile(f"{_WORD.pattern}(?:-{_WORD.pattern})*")
# Marks that typesetting replaces, and that a keyboard has one key for.
_TYPED = {
    **dict.fromkeys("\u2018\u2019\u02bc\uff07", "'"),
    **dict.fromkeys("\u2010\u2011\u2212\ufe63\uff0d", "-"),
    "\u00ad": "",  # a soft hyphen
}
_TYPESET = re.compile(f"[{''.join(_TYPED)}]")
_LONGEST_COMPOSED = 1000  # letters; sorting a run of marks takes quadratic time
_HAS_WRITTEN_FORM = re.compile(r"[0-9%&+=@°#]|\b(?i:mrs?|dr|vs)\b")
_TITLE = re.compile("(?i)mrs?|dr|vs")  # beyond ASCII, `re` and `regex` differ on where a word ends
_READ_WITH_NEXT = re.compile("[$£€¥₹]|:[0-9]")  # as in "$5 million" and "3:00 pm"
_SIMPLE_MARKS = '.,;:?"()'
_ASCII = re.compile("[\0-\x7f]+")
_OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]", regex.VERSION1)

SENTENCE_START = "<s>"
SENTENCE_END = "</s>"
UNKNOWN_WORD = "<unk>"
# Recognisers print these, but they are not words.
BOUNDARIES = frozenset({"<s>", "</s>", "<S>", "</S>", "<eos>", "<sos>", "<sos/eos>"})

_UNKNOWN_TOKENS = frozenset({UNKNOWN_WORD, "[unk]", "⁇"})
_NON_SPEECH = regex.compile(r"(?>\[.+\]|<.+>|\{.+\}|\+\+.+\+\+|!(?i:sil|null))\p{P}*")


def plain_words(text: str, *, compounds: bool = False) -> list[str]:
    """The words of `text` in any script, without punctuation. Letter case is kept.

    Hyphens separate words, unless `compounds` keeps them. An apostrophe inside a word stays, as
    does the point of `3.5`.
    """
    if _ALREADY_PLAIN.fullmatch(text):
        return text.split()
    text = _INVISIBLE.sub("", text.translate(_APOSTROPHES))
    if not text.isascii():
        text = _normal_form("NFKC", text)
    return (_COMPOUND if compounds else _WORD).findall(text)


def spoken_words(text: str) -> list[str]:
    """As `plain_words`, with numbers, symbols and titles in English words.

    Text that is mostly in another script keeps its digits.
    """
    if not _HAS_WRITTEN_FORM.search(text) or is_in_another_script(text):
        return plain_words(text)
    from rescore.text.spoken import spoken  # its patterns are slow to compile

    return plain_words(spoken(text))


def is_plain_word(token: str) -> bool:
    """Whether it is ASCII letters alone, which `spoken_words` leaves as they are. This is quick."""
    return token.isascii() and token.isalpha() and not _HAS_WRITTEN_FORM.match(token)


def training_words(text: str, rules_version: int) -> list[str]:
    """The lower-case words that a version of the `--normalize` rules makes of `text`."""
    words = spoken_words(text) if rules_version >= SPOKEN_RULES else plain_words(text)
    return list(map(lower_case, words))


def token_words(token: str, rules_version: int) -> list[str] | None:
    """The `training_words` of a token, if they are the same in any sentence of Latin script.

    None if they may not be, if it is a tag, or if it holds white space.
    """
    bare = token.strip(_SIMPLE_MARKS)
    if bare.isascii() and bare.isalpha() and not _TITLE.fullmatch(bare):
        return [bare.lower()]
    if token.split() != [token] or is_non_speech(token) or is_unknown_token(token):
        return None
    if rules_version >= SPOKEN_RULES and (
        _READ_WITH_NEXT.search(token)
        or (not token.isascii() and _TITLE.search(token))
        or (_HAS_WRITTEN_FORM.search(token) and is_in_another_script(token))
    ):
        return None
    return training_words(token, rules_version)


def is_in_another_script(text: str) -> bool:
    """Whether over half of its letters are not Latin."""
    others = 0 if text.isascii() else len(_OTHER_SCRIPT.findall(_ASCII.sub("", text)))
    return others > 0 and 2 * others > sum(map(str.isalpha, text))


def word_key(word: str) -> str:
    """A spelling under which two words are equal if they are the same word.

    Letter case, typeset apostrophes and hyphens, and the composition of accents do not count.

    >>> word_key("Straße") == word_key("STRASSE")
    True
    """
    if word.isascii():
        return word.lower()
    return _normal_form("NFC", lower_case(plain_marks(word)).casefold())


def lower_case(text: str) -> str:
    """As `str.lower`, but Turkish İ becomes a plain i, without a second dot."""
    return text.replace("İ", "i").lower()


def plain_marks(text: str) -> str:
    """Replaces typeset apostrophes and hyphens with a keyboard's, and drops soft hyphens."""
    return text if text.isascii() else _TYPESET.sub(lambda mark: _TYPED[mark[0]], text)


def as_typed(word: str) -> str:
    """The word with `plain_marks` and composed accents, as models are trained on it."""
    if word.isascii() or len(word) > _LONGEST_COMPOSED:
        return word
    return unicodedata.normalize("NFC", plain_marks(word)) or word


def case_forms(word: str) -> tuple[str, ...]:
    """The spellings under which a model may hold `word`, the closest first."""
    cases = word, lower_case(word), word.upper(), word.capitalize(), word.title()
    if word.isascii() and "'" not in word:
        return tuple(dict.fromkeys(cases))
    typed = list(map(as_typed, cases))
    return tuple(dict.fromkeys([*cases, *typed, *(x for y in typed for x in _as_typeset(y))]))


def case_like(sample: str) -> Callable[[str], str]:
    """A function that gives a word the letter case of `sample`, if that has only one."""
    return str.upper if sample.isupper() else lower_case if sample.islower() else str


def prose_forms(word: str) -> tuple[str, ...]:
    """How English prose may write a word. One that comes with mixed case keeps it."""
    if word not in (lower_case(word), word.upper()):
        return (word,)
    word = lower_case(word)
    is_pronoun = word.partition("'")[0] == "i"
    return (word.capitalize(),) if is_pronoun else (word, word.capitalize())


def is_unknown_token(token: str) -> bool:
    """Whether a recogniser writes this for a word that it does not know, as `<unk>`."""
    return token.lower() in _UNKNOWN_TOKENS


def is_non_speech(token: str) -> bool:
    """Whether this is a tag for a noise or a silence, such as `[laughter]` or `<sil>`."""
    return bool(_NON_SPEECH.fullmatch(token)) and not is_unknown_token(token)


def _as_typeset(word: str) -> tuple[str, ...]:
    """The other forms in which a model from elsewhere may hold a typed word."""
    if (word.isascii() and "'" not in word) or len(word) > _LONGEST_COMPOSED:
        return ()
    apart = unicodedata.normalize("NFD", word)
    return word.replace("'", "\u2019"), apart, apart.replace("'", "\u2019")


def _normal_form(form: Literal["NFC", "NFKC"], text: str) -> str:
    return unicodedata.normalize(form, _MANY_MARKS.sub("\\g<0>\u034f", text))
