"""A recogniser's tokens, and the text that each one spells."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from rescore.text.characters import is_unspaced
from rescore.text.normalize import is_non_speech, is_unknown_token
from rescore.utils.errors import InputError, quote

_DELIMITERS = ("|", " ", "<space>")
# How the tokens that show each convention look.
_MARKS = {
    "▁": re.compile(r".*▁.*"),  # SentencePiece
    "Ġ": re.compile(r"Ġ.+"),  # GPT-2's byte-level BPE
    "##": re.compile(r"##[^#].*"),  # WordPiece
    "@@": re.compile(r".*[^@]@@"),  # subword-nmt
    "</w>": re.compile(r".+</w>"),
    "_EOW": re.compile(r".+_EOW"),
    "_": re.compile(r"_[^_]+|[^_]+_"),  # wav2letter
}
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's byte fallback
_DISAMBIGUATION = re.compile(r"#\d+")  # icefall lists these, and they have no column
_WHOLE_CHARACTER = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_PART_OF_UTF8 = re.compile(
    rb"[\x80-\xbf]{0,3}(?:[ -~]|%s)*(?:[\xc2-\xf4][\x80-\xbf]{0,2})?" % _WHOLE_CHARACTER
)
_NEIGHBOUR = "\ue000"  # a private-use character, which no decoder changes


@dataclass(frozen=True)
class Vocabulary:
    """The tokens by id, with whatever else their file or tokenizer declares."""

    names: tuple[str, ...]
    decoder: str | None = None  # as in the `tokenizer.json` of `tokenizers`
    delimiter: str | None = None
    blank: str | None = None
    advice: str = ""  # for when the tokens do not fit a model's columns

    @classmethod
    def of(cls, tokens: Any) -> "Vocabulary":
        """From a list, a dict of ids, or a tokenizer of any of the usual libraries."""
        if hasattr(tokens, "id_to_piece"):
            return cls(tuple(map(tokens.id_to_piece, range(tokens.get_piece_size()))))
        if hasattr(tokens, "get_vocab"):
            decoder: Any = getattr(getattr(tokens, "backend_tokenizer", tokens), "decoder", None)
            is_library = type(decoder).__module__ == "tokenizers.decoders"
            return cls(
                names_by_id(tokens.get_vocab().items()),
                decoder.__getstate__().decode() if is_library else None,
                getattr(tokens, "word_delimiter_token", None),
                getattr(tokens, "pad_token", None),
            )
        if isinstance(tokens, Mapping):
            return cls(names_by_id(tokens.items()))
        names = tuple(tokens) if isinstance(tokens, Iterable) else ()
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"expected a list of tokens, or their columns, not {quote(tokens)}")
        return cls(names)

    @property
    def spellings(self) -> tuple[bytes, ...]:
        """Each token's text in UTF-8, which may be part of a character.

        A space is a word boundary, so tokens joined are the transcript. `<unk>` and other
        bracketed tokens spell nothing.

        >>> Vocabulary.of(["<unk>", "▁the", "m", "<0xC3>"]).spellings
        (b'', b' the', b'm', b'\\xc3')
        """
        return _spelled(self)[0]

    @property
    def splits_characters(self) -> bool:
        """Whether its tokens put spaces between the characters of a script that has none."""
        return _spelled(self)[1]


def names_by_id(pairs: Iterable[tuple[Any, Any]]) -> tuple[str, ...]:
    """The tokens of `(token, id)` pairs. Each id from 0 up must have just one."""
    names: dict[int, str] = {}
    for name, column in pairs:
        if not isinstance(name, str) or not isinstance(column, int):
            raise InputError(f"expected a token and its column, not {quote((name, column))}")
        if names.setdefault(column, name) != name:
            raise InputError(f"{quote(names[column])} and {quote(name)} both have column {column}")
    if missing := set(range(max(len(names), 1))) - names.keys():
        raise InputError(f"no token has column {min(missing)}")
    return tuple(names[column] for column in range(len(names)))


def is_placeholder(name: str) -> bool:
    """Whether a list may end in this token although the model has no column for it."""
    return bool(_DISAMBIGUATION.fullmatch(name)) or name in ("<s>", "</s>")


@lru_cache(maxsize=8)
def _spelled(vocabulary: Vocabulary) -> tuple[tuple[bytes, ...], bool]:
    """`spellings` and `splits_characters`."""
    names = vocabulary.names
    plain = [x for x in names if x and not _is_special(x) and not is_placeholder(x)]
    mark = _mark_of(vocabulary, plain)
    texts = _by_library(names, vocabulary.decoder) if vocabulary.decoder else []
    # Some decoders leave the delimiter to their caller.
    if not (is_decoded := any(" " in text for text in texts)):
        texts = [_by_mark(name, mark) for name in names]
    alphabet = _gpt2_alphabet() if mark == "Ġ" else None
    if is_icefall := mark == "▁" and _are_icefall_bytes(plain):
        alphabet = _icefall_alphabet()

    def spelling(name: str, text: str) -> bytes:
        if name == vocabulary.delimiter or name == "<space>":
            return b" "
        if byte := _BYTE.fullmatch(name):
            return _with_plain_spaces(bytes.fromhex(byte[1]))
        if _is_special(text.strip()) or not name:
            return b" " if name.startswith("▁") else b""
        # A library gives no part of a character, so those come from the alphabet.
        if alphabet and (is_icefall or not is_decoded or "\ufffd" in text):
            return _with_plain_spaces(_as_bytes(text if is_icefall else name, alphabet))
        return _with_plain_spaces(text.encode(errors="replace"))

    return tuple(map(spelling, names, texts)), is_icefall or mark in ("##", "@@", None)


def _mark_of(vocabulary: Vocabulary, plain: Sequence[str]) -> str | None:
    """A key of `_MARKS`, or "|" for a delimiter. Large vocabularies have stray marks too."""
    if '"ByteLevel"' in (vocabulary.decoder or ""):
        return "Ġ"
    names = set(vocabulary.names)
    counts = {mark: sum(map(bool, map(x.fullmatch, plain))) for mark, x in _MARKS.items()}
    if names >= _gpt2_alphabet().keys() and not counts["▁"] + counts["##"] + counts["</w>"]:
        return "Ġ"
    has_delimiter = not names.isdisjoint((*_DELIMITERS, vocabulary.delimiter))
    firsts = (name[0] for name in plain if is_unspaced(name[0]))
    is_cjk = 2 * sum(unicodedata.east_asian_width(x) == "W" for x in firsts) > len(plain)
    if has_delimiter or is_cjk:  # an underscore is then only text
        counts["_"] = 0
    elif "_" in names:
        counts["_"] += 1
    if counts[mark := max(counts, key=counts.__getitem__)]:
        return mark
    return "|" if has_delimiter else None


def _by_mark(name: str, mark: str | None) -> str:
    """The token with spaces in place of its marks."""
    match mark:
        case None:  # as in a model of Chinese characters, each token is a word
            return f" {name}"
        case "|":
            return " " if name in _DELIMITERS else name
        case "##":
            return name[2:] if _MARKS[mark].fullmatch(name) else f" {name}"
        case "@@":
            return name[:-2] if name.endswith(mark) and name != mark else f"{name} "
    return name.replace(mark, " ")


def _by_library(names: Sequence[str], description: str) -> list[str]:
    """Each token is decoded between two others, since decoders treat a text's ends specially.

    There are no texts if the library cannot load the decoder, as when another tool wrote it.
    """
    from tokenizers import Tokenizer

    empty = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    try:
        whole = json.dumps({"model": empty, "decoder": json.loads(description)})
        decode = Tokenizer.from_str(whole).decoder.decode
    except Exception:  # the library raises nothing narrower
        return []
    after = decode([_NEIGHBOUR, _NEIGHBOUR]).removeprefix(_NEIGHBOUR)
    texts = (decode([_NEIGHBOUR, name, _NEIGHBOUR]) for name in names)
    return [text.removeprefix(_NEIGHBOUR).removesuffix(after) for text in texts]


def _is_special(name: str) -> bool:
    return is_non_speech(name) or is_unknown_token(name)


def _with_plain_spaces(text: bytes) -> bytes:
    return re.sub(r"\s+", " ", text.decode(errors="surrogateescape")).encode(
        errors="surrogateescape"
    )


def _as_bytes(text: str, alphabet: Mapping[str, int]) -> bytes:
    """A token that was added to a byte-level vocabulary is plain text."""
    if alphabet.keys() >= set(text):
        return bytes(map(alphabet.__getitem__, text))
    return text.encode(errors="replace")


@cache
def _gpt2_alphabet() -> dict[str, int]:
    """A byte that prints in Latin-1 stands for itself, and the others count on from U+0100."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == ord(" ")]
    shown = {chr(byte): byte for byte in range(256) if byte not in hidden}
    return shown | {chr(0x100 + at): byte for at, byte in enumerate(hidden)}


@cache
def _icefall_alphabet() -> dict[str, int]:
    """ASCII stands for itself. Other bytes take the letters from U+0100 that NFKC leaves alone."""
    letters = (x for x in map(chr, range(0x100, 0x200)) if unicodedata.is_normalized("NFKC", x))
    return {chr(byte) if 32 <= byte < 127 else next(letters): byte for byte in range(256)}


def _are_icefall_bytes(plain: Sequence[str]) -> bool:
    """Latvian and Croatian use only such letters too, but their pieces are not UTF-8."""
    alphabet, pieces = _icefall_alphabet(), [name.replace("▁", " ") for name in plain]
    if not alphabet.keys() >= set("".join(pieces)):
        return False
    merged = [_as_bytes(piece, alphabet) for piece in pieces if len(piece.strip()) > 1]
    has_character = any(re.search(_WHOLE_CHARACTER, piece) for piece in merged)
    return has_character and all(map(_PART_OF_UTF8.fullmatch, merged))
