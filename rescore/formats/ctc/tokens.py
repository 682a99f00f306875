"""A CTC model's tokens: reading their file, and telling the blank and the word boundaries."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from rescore.formats.vocabulary import Vocabulary, is_placeholder, names_by_id
from rescore.lattice.lattice import RESERVED_WORDS
from rescore.utils.arrays import Bools, Ints
from rescore.utils.errors import InputError, name_some, quote
from rescore.utils.reading import content_suffix, open_bytes, read_text

_BLANKS = ("<blank>", "<blk>", "<|blank|>", "<ctc_blank>", "[blank]", "<b>", "<eps>", "")
_PADS = ("<pad>", "[pad]")
WORD_BREAK = -1  # in place of a column

_NUMBERED = re.compile(r"(.*?)[ \t]+(\d{1,18})(?: #fairseq:overwrite)?\s*")
_SCORED = re.compile(r"(.+)\t-?[\d.e+-]+\s*")  # SentencePiece's `.vocab`
_SENTENCEPIECE_SUFFIXES = (".model", ".bpemodel", ".spm")
_ADDED, _SETTINGS, _UNITS = "added_tokens.json", "tokenizer_config.json", "units.txt"
_FAIRSEQ_FIRST = ("<s>", "<pad>", "</s>", "<unk>")  # its dictionary leaves them out


@dataclass(frozen=True, eq=False)
class Tokens:
    """What each column of the emissions spells. Its tuples and arrays are `[columns]`.

    The blank spells nothing, nor do tokens such as `<s>` and `<unk>`.
    """

    names: tuple[str, ...]
    blank: int
    texts: tuple[bytes, ...]  # in UTF-8, since a token may be part of a character
    starts_word: Bools  # a delimiter does, and spells nothing
    is_spoken: Bools
    ends_word: Bools  # the next spoken token then starts one, as where `@@` marks the others
    splits_characters: bool  # its words of Chinese and the like are written without spaces
    vocabulary: Vocabulary

    @cached_property
    def has_subwords(self) -> bool:
        """Whether words are marked on their tokens, and not by a delimiter."""
        return bool((self.starts_word & self.is_spoken | self.ends_word).any())

    def words(self, columns: Ints) -> tuple[list[str], Ints]:
        """Spells `columns`, in which a WORD_BREAK begins each word.

        Returns a lattice's `words`, and the number of each word among them: `[words]`.
        """
        texts = (*self.texts, b"\n")
        text = b"".join(map(texts.__getitem__, columns.tolist())).decode(errors="replace")
        spoken = text.split("\n")[1:]
        numbers = {word: at for at, word in enumerate(dict.fromkeys(spoken), len(RESERVED_WORDS))}
        return [*RESERVED_WORDS, *numbers], np.fromiter(map(numbers.__getitem__, spoken), np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        """Each utterance is pickled by itself, and all of them get one table back."""
        return tokens_for, (self.vocabulary, len(self.names), self.blank)


def without_placeholders(names: tuple[str, ...], columns: int) -> tuple[str, ...]:
    """The names without those special tokens at their end that have no column."""
    end = len(names)
    while end > columns and is_placeholder(names[end - 1]):
        end -= 1
    return names[:end]


@lru_cache(maxsize=8)
def tokens_for(vocabulary: Vocabulary, columns: int, blank: str | int | None) -> Tokens:
    """Fits a vocabulary to a matrix's columns, and finds the blank.

    The vocabulary has a token for each column, or lacks only the blank, by default the last.
    """
    names = vocabulary.names
    column = _given_blank(names, columns, blank) if blank is not None else None
    if columns > len(names):
        column = len(names) if column is None else column
        names = (*names[:column], _BLANKS[0], *names[column:])
    elif column is None:
        lower = [name.lower() for name in names]
        usual = (*_BLANKS, (vocabulary.blank or "").lower(), *_PADS)
        column = next((lower.index(name) for name in usual if name in lower), None)
    if column is None:
        advice = vocabulary.advice and f"{vocabulary.advice}, or "
        raise InputError(
            f"no token is named as the blank; {advice}give its name or column with --blank"
        )
    # The blank may be named like a mark, such as `_`.
    spoken = replace(vocabulary, names=(*names[:column], "", *names[column + 1 :]))
    texts = tuple(text.strip() for text in spoken.spellings)
    is_spoken = np.array(list(map(bool, texts)))
    return Tokens(
        names,
        column,
        texts,
        np.array([text.startswith(b" ") for text in spoken.spellings]),
        is_spoken,
        np.array([text.endswith(b" ") for text in spoken.spellings]) & is_spoken,
        spoken.splits_characters,
        replace(vocabulary, names=names),
    )


def has_blank(names: tuple[str, ...]) -> bool:
    """Whether some token has one of the usual names of CTC's blank."""
    return any(name.lower() in _BLANKS for name in names)


def _given_blank(names: tuple[str, ...], columns: int, blank: str | int) -> int:
    if blank in names and columns == len(names):
        return names.index(blank)
    if re.fullmatch(r"-?\d{1,9}", str(blank)) and -columns <= int(blank) < columns:
        return int(blank) % columns
    if blank in names:
        raise InputError(f"the matrix has {columns} columns, but there are {len(names)} tokens")
    raise InputError(f"the blank {quote(blank)} is no token, and none of the {columns} columns")


def vocabulary_of(tokens: Any) -> Vocabulary:
    """The vocabulary of a file, or of anything that `Vocabulary.of` takes."""
    if isinstance(tokens, Vocabulary):
        return tokens
    is_path = isinstance(tokens, str | PathLike)
    return read_tokens(Path(tokens)) if is_path else Vocabulary.of(tokens)


def read_tokens(path: Path) -> Vocabulary:
    """The tokens in this file, and in those of `files_beside` that exist."""
    try:
        if content_suffix(path) in _SENTENCEPIECE_SUFFIXES:
            return _of_sentencepiece(path)
        if content_suffix(path) == ".json":
            return _of_json(path)
        return _of_lines(path)
    except InputError as error:
        raise InputError(error.message, error.path or path, error.line) from error


def files_beside(path: Path) -> list[Path]:
    """The other files that reading this one looks for."""
    names = {".json": (_ADDED, _SETTINGS), ".bpemodel": (_UNITS,)}.get(content_suffix(path), ())
    return [path.with_name(name) for name in names]


def _of_sentencepiece(path: Path) -> Vocabulary:
    import sentencepiece

    with open_bytes(path) as file:
        try:
            pieces = Vocabulary.of(sentencepiece.SentencePieceProcessor(model_proto=file.read()))
        except RuntimeError as error:
            raise InputError("this is no SentencePiece model") from error
    if not pieces.names:
        raise InputError("this is no SentencePiece model")
    # WeNet sorts the pieces, and adds tokens whose places differ between its recipes.
    for units in filter(Path.is_file, files_beside(path)):
        return read_tokens(units)
    return replace(pieces, advice=f"WeNet and ESPnet renumber pieces, so give their {_UNITS}")


def _of_json(path: Path) -> Vocabulary:
    tokens = _json_in(path)
    if not isinstance(tokens, dict):
        return Vocabulary.of(None if isinstance(tokens, str) else tokens)
    added, settings = map(_object_in, files_beside(path))
    decoder, advice = None, ""
    if isinstance(model := tokens.get("model"), dict) and "vocab" in model:
        decoder = json.dumps(tokens["decoder"]) if tokens.get("decoder") else None
        tokens = _of_tokenizer(tokens)
    elif tokens and all(isinstance(x, dict) for x in tokens.values()):
        language = _language(list(tokens), settings)
        tokens, advice = tokens[language], f"they are those of {quote(language)}"
    # `transformers` keeps apart the tokens that it added, and a fine-tuned model has their columns.
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        added |= {x["content"]: int(at) for at, x in settings["added_tokens_decoder"].items()}
    names = names_by_id(tokens.items())
    later = {at: name for name, at in added.items() if isinstance(at, int) and name not in tokens}
    while len(names) in later:
        names += (later[len(names)],)
    delimiter, blank = (_token_in(settings, x) for x in ("word_delimiter_token", "pad_token"))
    return Vocabulary(names, decoder, delimiter, blank, advice)


def _of_tokenizer(tokenizer: dict[str, Any]) -> dict[str, Any]:
    """The ids in a `tokenizer.json`. A unigram model lists its tokens with scores."""
    try:
        vocab = tokenizer["model"]["vocab"]
        own = vocab if isinstance(vocab, dict) else {x: at for at, (x, _) in enumerate(vocab)}
        return own | {x["content"]: x["id"] for x in tokenizer.get("added_tokens", ())}
    except (LookupError, TypeError, ValueError) as error:
        raise InputError("expected a tokenizer.json with its vocab and added_tokens") from error


def _language(languages: list[str], settings: dict[str, Any]) -> str:
    """MMS has a vocabulary for each language."""
    if (chosen := settings.get("target_lang")) in languages:
        return str(chosen)
    if len(languages) > 1:
        raise InputError(
            f"there are tokens for {name_some(languages)}; name one language as target_lang in "
            f"a {_SETTINGS} beside this"
        )
    return languages[0]


def _token_in(settings: dict[str, Any], key: str) -> str | None:
    token = settings.get(key)
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def _object_in(path: Path) -> dict[str, Any]:
    return found if path.is_file() and isinstance(found := _json_in(path), dict) else {}


def _json_in(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError("this is not valid JSON", path, getattr(error, "lineno", None)) from error


def _of_lines(path: Path) -> Vocabulary:
    """On each line a token, alone or with its column, score or count. A token may be a space."""
    lines = read_text(path).rstrip("\n").split("\n")
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    if not filled:
        raise InputError("there are no tokens in here")
    scored = [match[1] for match in map(_SCORED.fullmatch, filled.values()) if match]
    if len(scored) == len(filled) and any("\t-" in line for line in lines):
        return Vocabulary.of(scored)
    if all(len(line.split()) == 1 for line in filled.values()):
        return Vocabulary.of([line.strip() or " " for line in lines if line])
    names, numbers = [], []
    for number, line in filled.items():
        if not (match := _NUMBERED.fullmatch(line)) or len(match[1].split()) > 1:
            raise InputError(f"expected a token and its column, not {quote(line)}", line=number)
        names.append(match[1].strip() or " ")
        numbers.append(int(match[2]))
    if _are_counts(numbers, path):
        own = [name for name in names if name not in _FAIRSEQ_FIRST]
        advice = f"a fairseq dictionary stands for {', '.join(_FAIRSEQ_FIRST)} and then its lines"
        return Vocabulary((*_FAIRSEQ_FIRST, *own), blank=_FAIRSEQ_FIRST[0], advice=advice)
    return Vocabulary(names_by_id(zip(names, numbers, strict=True)))


def _are_counts(numbers: list[int], path: Path) -> bool:
    """fairseq's dictionary has counts, most often in falling order, where others have columns."""
    if not any(numbers) or sorted(numbers) == list(range(len(numbers))):
        return False
    is_falling = numbers == sorted(numbers, reverse=True)
    return is_falling or (path.name.startswith("dict.") and numbers != sorted(numbers))
