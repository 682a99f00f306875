"""Reading HTK's Standard Lattice Format (SLF), and PocketSphinx's dialect of it."""

import codecs
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rescore.formats.fields import LARGEST_SCORE, name_of, parse_score
from rescore.formats.format import ReadOptions
from rescore.formats.kaldi.arcs import KALDI_WEIGHTS
from rescore.formats.slf import scan
from rescore.lattice.lattice import FINAL, NO_WORD, RESERVED_WORDS, Lattice, Weights
from rescore.lattice.nbest import from_nbest
from rescore.lattice.prune import MAX_ARCS, CycleError, put_in_order
from rescore.lattice.utterance import Damage, Utterance
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.errors import InputError, quote
from rescore.utils.reading import MAX_DOCUMENT_LENGTH, content_suffix, open_bytes

_FIELD = re.compile(
    rb"""\s*([A-Za-z_][A-Za-z_0-9]*)=("(?:\\.|[^"\\])*"(?!\S)|'(?:\\.|[^'\\])*'(?!\S)|(?:\\.|\S)*)"""
)
_COMMENT = re.compile(rb"\s*#")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_SHORT_NAMES = {"u": "utterance", "n": "nodes", "l": "links", "s": "sublat"}
_SHORTEST_DEFINITION = len("I=0")
_MOST_BYTES = 1 << 20

_FROM_KALDI = re.compile(rb"\tv=0\.000000\ta=")  # as utils/convert_slf.pl writes a link
_EXTRA_SCORE = re.compile(rb"\sx[1-9]=")
_UNSCALED = 20  # acoustic scores that so outweigh the LM's want a scale

SUFFIXES = (".slf", ".lat", ".htk")
# What PocketSphinx's last pass uses, and leaves out of its lattices.
POCKETSPHINX_WEIGHTS = Weights(lm_scale=9.5, word_penalty=math.log(0.65) * 9.5 / 6.5)

_SPEECH_FILES = (".wav", ".flac", ".mfc", ".mfcc", ".plp", ".fbk", ".rec", *SUFFIXES)
_NO_WORDS = {"", "!null", "-pau-", "<s>", "</s>", "!enter", "!exit", "!sent_start", "!sent_end"}
_FIRST_DEFINITION = re.compile(rb"^[ \t]*[IJij]=", re.MULTILINE)
_NEXT_LATTICE = re.compile(rb"\nV(?:ERSION)?=")
_NO_LINKS = re.compile(rb"\b(?:L|LINKS)=0\b")
_BLOCK = 1 << 22


def unquote(value: bytes) -> bytes:
    """A field's value, without its quotation marks and its backslash and octal escapes."""
    if len(value) > 1 and value[0] in b"\"'" and value[-1] == value[0]:
        value = value[1:-1]
    return _ESCAPE.sub(
        lambda match: bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1], value
    )


def escape(word: str) -> str:
    """The word with a backslash before each space, backslash and opening quotation mark."""
    return re.sub(r"""^["']|[\\ ]""", r"\\\g<0>", word)


@dataclass(frozen=True)
class Header:
    """The fields that come before a lattice's nodes and links."""

    fields: dict[str, tuple[int, str]]  # by long name: the line and the value
    path: Path

    @classmethod
    def parse(cls, text: bytes, path: Path, first_line: int) -> "Header":
        """Reads the `name=value` fields of `text`, which begins at `first_line` of `path`."""
        if len(text) > _MOST_BYTES:
            raise InputError(f"the header has over {_MOST_BYTES:,} bytes", path, first_line)
        fields = {}
        for number, line in enumerate(text.split(b"\n"), first_line):
            line, position = line.strip(), 0
            while position < len(line) and not _COMMENT.match(line, position):
                if not (field := _FIELD.match(line, position)):
                    raise InputError("expected fields of the form name=value", path, number)
                name, position = field[1].decode().lower(), field.end()
                fields[_SHORT_NAMES.get(name, name)] = (
                    number,
                    unquote(field[2]).decode(errors="replace"),
                )
        if "sublat" in fields:
            raise InputError("sub-lattices are not supported", path, fields["sublat"][0])
        return cls(fields, path)

    def number(self, name: str, default: float) -> float:
        """A field's value as a number, or `default` if it is absent."""
        if name not in self.fields:
            return default
        line, value = self.fields[name]
        return parse_score(value, self.path, line)

    def index(self, name: str, bound: int) -> int | None:
        """A field's value as a whole number below `bound`, or None if it is absent."""
        if name not in self.fields:
            return None
        line, value = self.fields[name]
        if not re.fullmatch("[0-9]{1,18}", value) or int(value) >= bound:
            raise InputError(
                f"{name} is {quote(value)}, not a whole number below {bound:,}", self.path, line
            )
        return int(value)

    def size(self, name: str, body_bytes: int) -> int:
        """The declared count of nodes or links, checked before any memory is taken for them."""
        if (size := self.index(name, MAX_ARCS + 1)) is None:
            raise InputError(f"the header does not give the number of {name}", self.path)
        if size * _SHORTEST_DEFINITION > body_bytes:
            raise InputError(
                f"the lattice is truncated: it declares {size:,} {name}",
                self.path,
                self.fields[name][0],
            )
        return size

    def log_of_base(self) -> float | None:
        """What turns a score into a natural log; None if scores are plain probabilities."""
        base = self.number("base", math.e)
        if base < 0 or base == 1:
            raise InputError(f"{base} is no base for logarithms", self.path, self.fields["base"][0])
        return math.log(base) if base else None


def with_scale(lattice: Lattice, text: bytes, header: Header) -> tuple[Lattice, str | None]:
    """Settles the LM scale where the header has none. With the lattice comes any warning."""
    if "lmscale" in header.fields or not lattice.lm.any():
        return lattice, None
    if _FROM_KALDI.search(text):
        lattice = lattice.reweighted(lm_scale=KALDI_WEIGHTS.lm_scale)
    elif abs(lattice.first_pass).sum() < _UNSCALED * abs(lattice.lm).sum():
        return lattice, None
    return lattice, (
        f"the header has no lmscale, so it is taken as {lattice.weights.lm_scale:g}; "
        "--first-pass-scale and --lm-scale set another"
    )


def lost_fields(text: bytes, header: Header) -> str | None:
    """A warning if the last line seems cut short, or if SRILM's extra scores are left out."""
    if not text.endswith(b"\n"):
        before, last = (b"\n" + text).rsplit(b"\n", 2)[-2:]
        if 0 < last.count(b"=") < before.count(b"=") and last[:2] == before[:2]:
            return (
                "the last line has no end, and fewer fields than the one before; is the file cut?"
            )
    if any(re.fullmatch("x[1-9]scale", name) for name in header.fields) and _EXTRA_SCORE.search(
        text
    ):
        return "SRILM's extra scores, x1= to x9=, are left out"
    return None


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """An utterance for each lattice in the file, which may hold several."""
    line, is_pocketsphinx = 1, False
    for text in _lattice_texts(path):
        # Its signature is a comment that comes before VERSION, and so with the text before.
        is_pocketsphinx = is_pocketsphinx or b"by pocketsphinx" in text[:100].lower()
        if re.search(rb"^[^\S\n]*[^#\s]", text, re.MULTILINE):
            yield _utterance(text, path, line, is_pocketsphinx)
        line += text.count(b"\n")


def _lattice_texts(path: Path) -> Iterator[bytes]:
    """A file may hold many lattices, each from its VERSION line on."""
    with open_bytes(path) as file:
        pending = bytearray(_read_block(file).removeprefix(codecs.BOM_UTF8))
        searched = header = 0
        while True:
            while found := _NEXT_LATTICE.search(pending, searched):
                cut, searched = found.span()
                if any(
                    each.search(pending, header, cut) for each in (_FIRST_DEFINITION, _NO_LINKS)
                ):
                    yield bytes(pending[: cut + 1])
                    del pending[: cut + 1]
                    searched = 0
                header = searched
            searched = max(len(pending) - len("VERSION="), searched)
            if len(pending) > MAX_DOCUMENT_LENGTH:
                raise InputError(f"a lattice has over {MAX_DOCUMENT_LENGTH:,} bytes", path)
            if not (block := _read_block(file)):
                break
            pending += block
    yield bytes(pending)


def _read_block(file: BinaryIO) -> bytes:
    block = file.read(_BLOCK) + file.readline(_BLOCK)
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _utterance(text: bytes, path: Path, line: int, is_pocketsphinx: bool) -> Utterance:
    key = name_of(path, *SUFFIXES)
    body = first.start() if (first := _FIRST_DEFINITION.search(text)) else len(text)
    try:
        header = Header.parse(text[:body], path, line)
        if named := header.fields.get("utterance", (0, ""))[1]:
            is_file = named.startswith("/") or content_suffix(Path(named)) in _SPEECH_FILES
            key = name_of(Path(named), *_SPEECH_FILES) if is_file else "_".join(named.split())
        lattice = _lattice(text, body, line + text.count(b"\n", 0, body), header, is_pocketsphinx)
    except InputError as error:
        return Utterance(
            key, from_nbest([]), path, error.line, damage=Damage(error.message, "slf", text)
        )
    except CycleError as error:
        return Utterance(key, from_nbest([]), path, damage=Damage(str(error), "slf", text))
    if not lattice:
        return Utterance(key, from_nbest([]), path)
    lattice, warning = with_scale(lattice, text, header)
    return Utterance(key, lattice, path, warning=lost_fields(text, header) or warning)


def _lattice(
    text: bytes, body: int, line: int, header: Header, is_pocketsphinx: bool
) -> Lattice | None:
    path = header.path
    nodes, links = (
        np.full((header.size(name, len(text) - body), scan.COLUMNS), np.nan)
        for name in ("nodes", "links")
    )
    fault, line, spellings = scan.scan(text, body, line, nodes, links, not is_pocketsphinx)
    if fault:
        raise InputError(scan.FAULTS[fault], path, line)
    for name, table in (("node", nodes), ("link", links)):
        if len(absent := np.flatnonzero(np.isnan(table[:, scan.LINE]))):
            raise InputError(
                f"the lattice is truncated: {name} {absent[0]} of {len(table):,} is not defined",
                path,
                line,
            )
    if re.search(rb"\s[A-Za-z]+=\Z", text[-20:]):
        raise InputError("the lattice is truncated in its last line", path, line)
    if not len(nodes):
        return None
    ends = links[:, [scan.START, scan.END]]
    _require(
        (ends >= 0) & (ends < len(nodes)) & (ends == np.floor(ends)),
        links,
        "a link needs nodes S= and E= that exist",
        path,
    )
    source, target = ends.T.astype(np.int64)
    for column in range(scan.ACOUSTIC, scan.COLUMNS):  # a node's score is that of the links into it
        np.copyto(links[:, column], nodes[target, column], where=np.isnan(links[:, column]))
    start, finals = _terminals(header, source, target, len(nodes))
    words, numbers = _words(spellings, is_pocketsphinx, path)
    node_word, link_word = (
        numbers[np.nan_to_num(table[:, scan.WORD], nan=-1).astype(np.int64)]
        for table in (nodes, links)
    )

    # HTK's node words end at the node, and PocketSphinx's start there. Either way a terminal
    # node's word is on no link, so an arc is added before the start and one after each end.
    has_own_word = ~np.isnan(links[:, scan.WORD])
    link_word = np.where(has_own_word, link_word, node_word[source if is_pocketsphinx else target])
    before, after = len(nodes), len(nodes) + 1 + np.arange(len(finals))
    opening = [NO_WORD if is_pocketsphinx else node_word[start]]
    closing = node_word[finals] if is_pocketsphinx else np.full(len(finals), NO_WORD)
    source = np.concatenate([source, [before], finals, after])
    target = np.concatenate([target, [start], after, after])
    _require(~(abs(nodes[:, scan.TIME]) > LARGEST_SCORE), nodes, "a time is not finite", path)
    time = nodes[
        np.concatenate([np.arange(len(nodes)), [start], finals]), scan.TIME
    ] * header.number("tscale", 1)

    first_pass, lm, weights = _scores(links, header, is_pocketsphinx)
    added = (0, len(source) - len(links))
    graph = Lattice(
        words,
        source,
        target,
        np.concatenate([link_word, opening, closing, np.full(len(finals), FINAL)]),
        np.pad(first_pass, added),
        np.pad(lm, added),
        np.zeros(len(source)),
        weights,
        times=np.stack([time[source], time[target]], 1) if np.isfinite(time).all() else None,
    )
    return put_in_order(graph, before)


def _require(holds: Bools, table: Floats, message: str, path: Path) -> None:
    if not holds.all():
        raise InputError(message, path, int(table[np.nonzero(~holds)[0][0], scan.LINE]))


def _terminals(header: Header, source: Ints, target: Ints, nodes: int) -> tuple[int, Ints]:
    start, end = header.index("start", nodes), header.index("end", nodes)
    entering, leaving = np.bincount(target, minlength=nodes), np.bincount(source, minlength=nodes)
    is_linked = (entering + leaving > 0) | (len(source) == 0)
    starts = [start] if start is not None else np.flatnonzero(is_linked & (entering == 0)).tolist()
    finals = np.array([end]) if end is not None else np.flatnonzero(is_linked & (leaving == 0))
    if not starts or not len(finals):
        raise CycleError("the lattice has a cycle")
    if len(starts) > 1 and len(source):
        raise InputError(
            f"nodes {starts[0]} and {starts[1]} could both be the first; name one with start=",
            header.path,
        )
    return starts[0], finals


def _words(spellings: list[bytes], is_pocketsphinx: bool, path: Path) -> tuple[list[str], Ints]:
    """The lattice's words, and the number of each spelling. Index -1 gives NO_WORD."""
    try:
        texts = [(raw if is_pocketsphinx else unquote(raw)).decode().strip() for raw in spellings]
    except UnicodeDecodeError as error:
        raise InputError(
            f"the word {error.object!r} is not UTF-8; save the file as UTF-8", path
        ) from error
    words = {word: number for number, word in enumerate(RESERVED_WORDS)}
    numbers = [
        NO_WORD
        if text.lower() in _NO_WORDS
        else words.setdefault("_".join(text.split()), len(words))
        for text in texts
    ]
    return list(words), np.array([*numbers, NO_WORD])


def _scores(links: Floats, header: Header, is_pocketsphinx: bool) -> tuple[Floats, Floats, Weights]:
    language = np.where(
        np.isnan(links[:, scan.LANGUAGE]), links[:, scan.NGRAM], links[:, scan.LANGUAGE]
    )
    scores = np.stack([links[:, scan.ACOUSTIC], language, links[:, scan.PRONUNCIATION]], 1)
    if (unit := header.log_of_base()) is None:
        _require(
            ~(scores < 0),
            links,
            "with base=0, a score is a probability and cannot be negative",
            header.path,
        )
        with np.errstate(divide="ignore"):
            scores, unit = np.log(scores), 1.0
    _require(~(scores > LARGEST_SCORE), links, "a score is not a finite number", header.path)
    is_impossible = (scores < -LARGEST_SCORE).any(1)
    acoustic, lm, pronunciation = np.nan_to_num(scores.clip(-LARGEST_SCORE)).T * unit
    first_pass = acoustic * header.number("acscale", 1) + pronunciation * header.number(
        "prscale", 1
    )
    first_pass[is_impossible] = -np.inf
    default = POCKETSPHINX_WEIGHTS if is_pocketsphinx else Weights(lm_scale=1.0)
    penalty = header.number("wdpenalty", default.word_penalty / unit) * unit
    return first_pass, lm, Weights(header.number("lmscale", default.lm_scale), penalty)
