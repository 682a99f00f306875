"""Written forms as the English words that are spoken: `$9.50`, `5%`, `3:30`, `21st`, `C++`.

This is the part of `normalize` that version 2 of its rules adds. Stored models rely on it.
"""

from collections.abc import Callable
from functools import lru_cache

import regex

_MOST_DIGITS = 12  # a longer number is a code, and is read digit by digit
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "¥": ("yen", "yen", "", ""),
    "₹": ("rupee", "rupees", "", ""),
}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_SYMBOLS = {"%": "percent", "&": "and", "+": "plus", "=": "equals", "@": "at", "°": "degrees"}
_TITLES = {"mr": "mister", "mrs": "missus", "dr": "doctor", "vs": "versus"}
# The groups are counted, or a row that ends badly would be read again from each of them.
_NUMBER = r"(?:[0-9]{1,3}(?:,[0-9]{3}){1,20}+(?![0-9])|[0-9]++)(?:\.[0-9]++)?"


def spoken(text: str) -> str:
    """`text` with its numbers, symbols and titles in words. The rest is as it was."""
    for pattern, say in _RULES:
        text = pattern.sub(say, text)
    return text


def _in_words(digits: str, to: str = "cardinal") -> str:
    if len(digits) > _MOST_DIGITS or (digits[0] == "0" and len(digits) > 1):
        return _each_digit(digits)
    return _name_of(int(digits), to)


@lru_cache(maxsize=1 << 16)
def _name_of(number: int, to: str) -> str:
    from num2words import num2words  # slow to load, and a title needs no number

    words: str = num2words(number, to=to)
    return words.replace(",", "").replace(" and ", " ").replace("-", " ")


def _each_digit(digits: str) -> str:
    return " ".join(map(_in_words, digits))


def _amount(number: str) -> str:
    whole, _, fraction = number.replace(",", "").partition(".")
    return _in_words(whole) + (f" point {_each_digit(fraction)}" if fraction else "")


def _number(number: str) -> str:
    is_year = len(number) == 4 and number.isdigit() and "1100" <= number < "2100"
    return _in_words(number, "year") if is_year else _amount(number)


def _money(sign: str, number: str, scale: str | None) -> str:
    one, many, one_small, many_small = _CURRENCIES[sign]
    if scale:
        return f"{_amount(number)} {_SCALES.get(scale.lower(), scale)} {many}"
    whole, _, fraction = number.partition(".")
    if len(fraction) != 2 or not one_small:
        return f"{_amount(number)} {one if number == '1' else many}"
    cents = int(fraction)
    small = f"{_in_words(str(cents))} {one_small if cents == 1 else many_small}" if cents else ""
    return small if small and whole == "0" else f"{_money(sign, whole, None)} {small}"


def _time(hour: str, minutes: str, half_of_day: str | None) -> str:
    hour = _in_words(str(int(hour)))
    if minutes == "00":
        return hour if half_of_day else f"{hour} o'clock"
    return (
        f"{hour} oh {_in_words(minutes[1])}" if minutes < "10" else f"{hour} {_in_words(minutes)}"
    )


def _decade(number: str) -> str:
    words = _number(number)
    return f"{words[:-1]}ies" if words.endswith("y") else f"{words}s"


def _rule(
    pattern: str, say: Callable[..., str]
) -> tuple[regex.Pattern[str], Callable[[regex.Match[str]], str]]:
    return regex.compile(pattern, regex.IGNORECASE), lambda match: f" {say(*match.groups())} "


_RULES = (
    _rule(r"(?<![^\s(])[-−](?=[$£€¥₹]?\.?[0-9])", lambda: "minus"),
    _rule(r"([$£€¥₹])(\.[0-9]++)", lambda sign, fraction: _money(sign, f"0{fraction}", None)),
    _rule(r"(?<![^\s(])\.([0-9]++)", lambda fraction: f"point {_each_digit(fraction)}"),
    _rule(
        rf"(?<![^\s(])({_NUMBER})([£€¥₹])(?![0-9])",
        lambda number, sign: _money(sign, number, None),
    ),
    _rule(rf"([$£€¥₹])({_NUMBER})(?: ?(thousand|[mb]illion|trillion|bn|[kmb])\b)?", _money),
    _rule(r"\b([01]?[0-9]|2[0-4]):([0-5][0-9])(?![0-9:])(?=( ?[ap]\.?m\b)?)", _time),
    _rule(
        rf"({_NUMBER})(?:(?:st|nd|rd|th)\b|(*SKIP)(*FAIL))",
        lambda number: _in_words(regex.sub("[,.]", "", number), "ordinal"),
    ),
    _rule(r"\b([0-9]{1,3}0)['’]?s\b", _decade),
    _rule(r"#(?=[0-9])", lambda: "number"),
    _rule(r"(?<=\b[a-g])#", lambda: "sharp"),
    _rule(rf"({_NUMBER})", _number),
    _rule("([%&+=@°])", _SYMBOLS.__getitem__),
    _rule(r"\b(mrs?|dr|vs)\b(?!['’])", lambda title: _TITLES[title.casefold()]),
)
