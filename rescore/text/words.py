"""What a token is: a word, punctuation around a word, or no speech at all."""

import regex

SENTENCE_START = "<s>"
SENTENCE_END = "</s>"
UNKNOWN_WORD = "<unk>"
# Recognisers print these, but they are not words.
BOUNDARIES = frozenset({"<s>", "</s>", "<S>", "</S>", "<eos>", "<sos>", "<sos/eos>"})

_UNKNOWN_TOKENS = frozenset({UNKNOWN_WORD, "[unk]", "⁇"})
_NON_SPEECH = regex.compile(r"(?>\[.+\]|<.+>|\{.+\}|\+\+.+\+\+|!(?i:sil|null))\p{P}*")


def is_unknown_token(token: str) -> bool:
    return token.lower() in _UNKNOWN_TOKENS


def is_non_speech(token: str) -> bool:
    return bool(_NON_SPEECH.fullmatch(token)) and not is_unknown_token(token)
