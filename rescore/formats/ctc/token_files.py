"""Reading a list of tokens: `vocab.json`, `tokens.txt` or a SentencePiece model."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from rescore.errors import InputError, name_some, quote
from rescore.reading import content_suffix, open_bytes, read_text

_NUMBERED = re.compile(r"(.*?)[ \t]+(\d{1,9})\s*")
_SCORED = re.compile(r"(.+)\t-?[\d.e+-]+")  # SentencePiece's `.vocab`


def token_names(tokens: Any) -> tuple[str, ...]:
    """By column, from a file, a list, a dict of columns, or a tokenizer of `transformers`."""
    if isinstance(tokens, str | PathLike):
        return read_tokens(Path(tokens))
    if hasattr(tokens, "get_vocab"):
        tokens = tokens.get_vocab()
    if isinstance(tokens, Mapping):
        return _by_column(tokens.items())
    names = tuple(tokens) if isinstance(tokens, Iterable) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"expected a list of tokens, or their columns, not {quote(tokens)}")
    return names


def read_tokens(path: Path) -> tuple[str, ...]:
    try:
        if content_suffix(path) == ".model":
            return _of_sentencepiece(path)
        if content_suffix(path) == ".json":
            return _of_json(path)
        return _of_lines(read_text(path).rstrip("\n").split("\n"))
    except InputError as error:
        raise InputError(error.message, error.path or path, error.line) from error


def _of_sentencepiece(path: Path) -> tuple[str, ...]:
    import sentencepiece

    with open_bytes(path) as file:
        try:
            model = sentencepiece.SentencePieceProcessor(model_proto=file.read())
        except RuntimeError as error:
            raise InputError("this is no SentencePiece model") from error
    return token_names(map(model.id_to_piece, range(model.get_piece_size())))


def _of_json(path: Path) -> tuple[str, ...]:
    tokens = _json_in(path)
    if isinstance(tokens, dict) and isinstance(model := tokens.get("model"), dict):
        # The `tokenizer.json` of `transformers`. A unigram model lists its tokens with scores.
        with suppress(LookupError, TypeError, ValueError):
            vocab = model["vocab"]
            own = vocab if isinstance(vocab, dict) else {x: at for at, (x, _) in enumerate(vocab)}
            return token_names(own | {x["content"]: x["id"] for x in tokens["added_tokens"]})
    if isinstance(tokens, dict) and tokens and all(isinstance(x, dict) for x in tokens.values()):
        if len(tokens) > 1:
            languages = name_some(list(tokens))
            raise InputError(f"there are tokens for {languages}; save one language's by themselves")
        [tokens] = tokens.values()
    # `transformers` keeps apart the tokens that it added, and a fine-tuned model has their columns.
    added = path.with_name("added_tokens.json")
    if isinstance(tokens, dict) and added.is_file() and isinstance(more := _json_in(added), dict):
        tokens = more | tokens
    if not isinstance(tokens, dict | list):
        raise InputError(f"expected a list of tokens, or their columns, not {quote(tokens)}")
    return token_names(tokens)


def _json_in(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError("this is not valid JSON", path, getattr(error, "lineno", None)) from error


def _of_lines(lines: list[str]) -> tuple[str, ...]:
    """`token column` on each line, or a token alone. A token may be a space."""
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    scored = [match[1] for match in map(_SCORED.fullmatch, filled.values()) if match]
    if len(scored) == len(filled) and any("\t-" in line for line in lines):
        return token_names(scored)
    if all(len(line.split()) == 1 for line in filled.values()):
        return token_names([line.strip() or " " for line in lines if line])
    pairs = []
    for number, line in filled.items():
        if not (match := _NUMBERED.fullmatch(line)) or len(line.split()) > 2:
            raise InputError(f"expected a token and its column, not {quote(line)}", line=number)
        pairs.append((match[1].strip() or " ", int(match[2])))
    return _by_column(pairs)


def _by_column(pairs: Iterable[tuple[Any, Any]]) -> tuple[str, ...]:
    names: dict[int, str] = {}
    for name, column in pairs:
        if not isinstance(name, str) or not isinstance(column, int):
            raise InputError(f"expected a token and its column, not {quote((name, column))}")
        if names.setdefault(column, name) != name:
            raise InputError(f"{quote(names[column])} and {quote(name)} both have column {column}")
    if missing := set(range(max(len(names), 1))) - names.keys():
        raise InputError(f"no token has column {min(missing)}")
    return tuple(names[column] for column in range(len(names)))
