"""What a boost list must never change: numbers, codes, units, negations, prefixes and endings."""

from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from functools import cache

import regex
from rapidfuzz.distance import Levenshtein

from rescore.pipeline.correction.matching import have_the_same_outline
from rescore.text.frequency import ENGLISH, language_of
from rescore.text.names import Part, key_of, parts_of

_LONGEST_ACRONYM = 5
_PROTECTED = regex.compile(
    r".*\p{N}.*"
    r"|[^od]|[bcdfghj-np-tv-xz]+"  # a letter, or letters that are spelled out
    r"|x{0,3}(?:ix|iv|v?i{0,3})"
    r"|(?:mi[lc]+[ir]o?|kilo|centi|deci|nano|mega|giga|tera)?"
    r"(?:gram(?:me)?|lit(?:re|er)|met(?:re|er)|mole?|byte|bit|watt|volt|hertz|second)s?"
    r"|(?:unit|ounce|pound|mile|yard|minute|hour|day|week|month|year|dollar|euro|cent)s?"
    r"|iu|oz|mmol|meq|percent|inch(?:es)?|feet|half|twice|once|double|dozen|minus|plus|point"
    r"|.*n't|no|not|non|nor|none|never|neither|without|cannot"
    r"|nicht|nie|kein\w*|ohne|ne|pas|sans|jamais|sin|nunca|senza|mai|não|sem|niet|geen|не|нет|без"
)
_WORD_OF_ONE_LETTER = regex.compile(r"[ai]|[^a-z\d]")
_OPPOSING_PREFIX = regex.compile(r"hyp[eo]r?|int(?:ra|er)|m[ai]cro|anti|non|un|dis|pre|post|a[bd]")
_ENGLISH_ENDING = regex.compile(r"(?:s|e[dr]|ly|i[aecn]|a[ln]|[eo]v)$")
# Stems of the WHO's names for drugs. The drugs of one class differ in a few letters.
_DRUG = regex.compile(
    r".{3,}(?:mab|nib|pril|olol|sartan|statin|dipine|gliptin|gliflozin|glitazone|m[iy]cin|cillin"
    r"|cycline|oxacin|azole|azepam|azolam|triptan|setron|tidine|vir|platin|rubicin|taxel|parin"
    r"|xaban|afil|caine|olone|[ai]sone|[ai]mide|azine|[ae]pine|etine|amine|[io]done|tide|dronate)"
    r"|ce(?:f|ph).{4,}"
)
# A nephrotomy is no nephrectomy, and both are too rare for any table of words.
_MEDICAL_ENDING = regex.compile(
    r"(?:ectom|ostom|otom|oscop|ograph|plast|path|pex)(?:y|ies|ic)$|(?:itis|osis|emi[ac]|oma)$"
)


def protected_words(parts: Sequence[Part], language: str, *, has_case: bool) -> list[str]:
    """The keys of the parts that must stay. With `has_case`, short words in capitals are codes."""
    numbers = number_words(language)
    return [
        part.key
        for at, part in enumerate(parts)
        if part.key in numbers
        or _PROTECTED.fullmatch(part.key)
        or (has_case and part.text.isupper() and 1 < len(part.key) <= _LONGEST_ACRONYM)
        or (len(part.key) == 1 and not _is_joined(parts, at))
    ]


def changes_protected(best: Sequence[str], other: Sequence[str], listed: Set[str]) -> bool:
    """Whether two hypotheses differ in a protected word, or in the ending of a `listed` word.

    `other` may have more protected words than `best`, if they are listed.
    """
    old, new = set(key := key_of(best)), set(key_of(other))
    language = language_of(key)
    ours, theirs = (
        Counter(protected_words(parts_of(x), language, has_case=False)) for x in (best, other)
    )
    changed = {*(ours - theirs), *((theirs - ours).keys() - listed)}
    return any(not _WORD_OF_ONE_LETTER.fullmatch(x) for x in changed) or any(
        _is_inflected(word, name, language) for word in old - new for name in (new - old) & listed
    )


def _is_joined(parts: Sequence[Part], at: int) -> bool:
    """Whether the part leads into another, as in O'Neil and d'Arcy."""
    return at + 1 < len(parts) and parts[at + 1].token == parts[at].token


def looks_like_a_drug(word: str) -> bool:
    """Many drugs are too rare for any table of words."""
    return bool(_DRUG.fullmatch(word))


def changes_an_affix(letters: str, listed: str, language: str) -> bool:
    """Whether writing `listed` for `letters` would drop or change a prefix or an ending."""
    terms = [match[0] for x in (letters, listed) if (match := _MEDICAL_ENDING.search(x))]
    if len(terms) == 2 and (terms[0] != terms[1] or not have_the_same_outline(letters, listed)):
        return True
    if letters.endswith("ies") and listed == f"{letters[:-3]}ys":
        return True
    distance = Levenshtein.distance(letters, listed)

    def is_extra(rest: str) -> bool:
        return Levenshtein.distance(rest, listed) + len(letters) - len(rest) == distance

    ending = _ENGLISH_ENDING.search(letters)
    size = 1 if language != ENGLISH else len(ending[0]) if ending else 3
    if is_extra(letters[2:]) or is_extra(letters[:-size]):
        return True
    ours, theirs = (
        match[0] if (match := _OPPOSING_PREFIX.match(x)) else "" for x in (letters, listed)
    )
    if ours != theirs and letters[len(ours) :][:4] == listed[len(theirs) :][:4]:
        return True
    # A last vowel tells a sister from a brother.
    is_a_relative = letters.rstrip("aoi") == listed.rstrip("aoi") and letters != listed
    return is_a_relative or _is_inflected(letters, listed, language)


def _is_inflected(word: str, listed: str, language: str) -> bool:
    """Whether `word` is the stem of `listed` with another ending, in a language with cases."""
    stem = regex.sub(r"(?<=...)[aeiouyąęаеиоуыюяйь]+$", "", listed)
    is_foreign = language != ENGLISH or not listed.isascii()  # a few words may pass for English
    return is_foreign and word != listed and len(stem) > 2 and word.startswith(stem)


@cache
def number_words(language: str) -> frozenset[str]:
    """The keys of the words that a language counts with."""
    from num2words import num2words  # slow to load

    words = set(() if language == ENGLISH else number_words(ENGLISH))
    for kind in ("cardinal", "ordinal"):
        for number in (*range(101), *range(200, 1001, 100), 10**6, 10**9, 10**12):
            # Some languages are missing, and others lack some numbers.
            with suppress(NotImplementedError, OverflowError, TypeError, ValueError, LookupError):
                words.update(key_of(num2words(number, lang=language, to=kind).split()))
    return frozenset(words)
