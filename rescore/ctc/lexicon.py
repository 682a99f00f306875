"""Words without their case and punctuation."""

import regex

from rescore.text.normalize import lower_case

_PUNCTUATION = regex.compile(r"(?!')\p{P}")


def folded(text: str) -> str:
    return _PUNCTUATION.sub("", lower_case(text).replace("’", "'"))
