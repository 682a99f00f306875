"""Reading an ARPA file of any order into the tables that a `.bin` holds."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rescore.formats.format import read_head
from rescore.formats.scanning import NEWLINE, byte_at, parse_number
from rescore.lm.model_file import BINARY_MAGIC, TextForm
from rescore.lm.ngram.header import FORMAT_VERSION, NgramHeader, stamped_form
from rescore.lm.ngram.tables import NgramTables, TableBuilder, packed_weights
from rescore.parallel.threads import made_ahead
from rescore.text.normalize import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD
from rescore.utils.arrays import Bytes, Floats, Ints
from rescore.utils.compiled import in_place, inlined
from rescore.utils.errors import InputError, quote
from rescore.utils.intrinsics import BLANKS_AT_ONCE, blanks, eight_bytes
from rescore.utils.numbering import Numbering
from rescore.utils.reading import MAX_EXPANSION, read_blocks, read_lines

logger = logging.getLogger(__name__)

_MARKER = re.compile(rb"(?im)\\(?:(\d{1,9})-grams:|end\\)[ \t]*$")
_ROUNDING = 1e-3  # toolkits write a probability of 1 as a little more
_BLOCKS_AHEAD = 4

_PADDING = b"\n" + bytes(BLANKS_AT_ONCE)  # it ends the last line, and wide reads stay within it
_HASH_FACTOR = np.uint64(0x2545F4914F6CDD1D)
_ZERO, _MINUS, _POINT = b"0-."
_TENS, _EACH_BYTE = 10 ** np.arange(15), 0x0101010101010101

_UNKNOWN, _END = UNKNOWN_WORD.encode(), SENTENCE_END.encode()
_UPPER_UNKNOWN = _UNKNOWN.upper()
# A file may leave these out. <unk> then gets what KenLM gives it.
_DEFAULTS = {_UNKNOWN: (-100.0, 0.0), SENTENCE_START.encode(): (-99.0, 0.0)}

_HIGHEST_ORDER = 255  # a binary stores it in a byte
_STAMP = re.compile(r"# rescore format=(\d{1,9}) normalize=(\d{1,9})")
_IN_PIECES = "# rescore unit=pieces"
_COUNT = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", re.IGNORECASE)
_MOST_PREAMBLE_LINES = 1000
_IRSTLM = "convert it with IRSTLM's `compile-lm --text=yes MODEL model.arpa`"
_OTHER_FORMATS = {
    rb"Trie Language Model|.{4}Darpa \S+ LM": "this is a binary LM of CMU Sphinx; convert it with "
    "`pocketsphinx_lm_convert -i MODEL -o model.arpa -ofmt arpa`, or `sphinx_lm_convert`",
    rb"(?:\xef\xbb\xbf)?\s*iARPA\s": "this is IRSTLM's intermediate iARPA, whose probabilities are "
    f"not yet interpolated; {_IRSTLM}",
    rb"(?:\xef\xbb\xbf)?\s*qARPA\s|Q?blmt\w? \d": "this is a quantised or binary LM of IRSTLM; "
    f"use the ARPA file that it was made from, or {_IRSTLM}",
    rb"SRILM_BINARY_NGRAM": "this is a binary LM of SRILM; convert it with "
    "`ngram -order N -lm MODEL -write-lm model.arpa`",
    re.escape(BINARY_MAGIC): "this KenLM binary is compressed; decompress it first",
}


def read_arpa_header(path: Path) -> NgramHeader:
    """Reads the counts and any stamp of ours, and none of the n-grams."""
    refuse_other_formats(read_head(path), path)
    lines, version, rules_version, in_pieces = read_lines(path), 0, 0, False
    for _, line in itertools.islice(lines, _MOST_PREAMBLE_LINES):
        if stamp := _STAMP.fullmatch(line):
            version, rules_version = int(stamp[1]), int(stamp[2])
        elif line == _IN_PIECES:
            in_pieces = True
        elif line.lower() == "\\data\\":
            break
    else:
        message = "this is no language model: expected ARPA, a KenLM binary or a network"
        raise InputError(message, path)

    counts: list[int] = []
    for number, line in lines:
        if counts and line.startswith("\\"):
            form = stamped_form(version, rules_version, in_pieces)
            return NgramHeader(tuple(counts), version, form)
        if not line:
            continue
        if not (count := _COUNT.fullmatch(line)) or int(count[1]) != len(counts) + 1:
            expected = f"`ngram {len(counts) + 1}=COUNT`"
            raise InputError(f"the ARPA file is malformed: expected {expected}", path, number)
        if len(counts) == _HIGHEST_ORDER:
            raise InputError(f"a model's order can be {_HIGHEST_ORDER} at most", path, number)
        counts.append(int(count[2]))
    raise InputError("the ARPA file is truncated: it has no n-grams", path)


def refuse_other_formats(head: bytes, path: Path) -> None:
    """Refuses a model in another toolkit's own format, and says how to convert it."""
    for magic, message in _OTHER_FORMATS.items():
        if re.match(magic, head, re.DOTALL):
            raise InputError(message, path)


def arpa_comment(form: TextForm) -> str:
    """The stamp that opens an ARPA file. A verbatim model of words has none, and is plain ARPA."""
    stamp = f"# rescore format={FORMAT_VERSION} normalize={form.rules_version}\n"
    return "" if form == TextForm() else stamp + f"{_IN_PIECES}\n" * form.in_pieces


def read_arpa(path: Path, header: NgramHeader) -> NgramTables:
    """Reads the n-grams of the file that has this header.

    A second thread reads and parses the file, while this one fills the tables.
    """
    counts = header.counts
    if sum(counts) > MAX_EXPANSION * path.stat().st_size:
        raise InputError("the ARPA file is truncated: its header counts far more n-grams", path)
    blocks = _read_entries(path, counts)
    words, weights = _read_unigrams(blocks, counts[0], path)
    vocabulary = _Vocabulary(words)
    try:
        # A model of unigrams is one of bigrams that has none, and so no back-offs either.
        builder = TableBuilder(words, header.form, counts[1:] or [0])
    except MemoryError as error:
        message = f"there is too little memory for the {sum(counts):,} n-grams that it counts"
        raise InputError(message, path) from error
    if not counts[1:]:
        weights[:, 1] = 0
    builder.add(np.arange(len(words))[:, None], packed_weights(weights))
    longer = ((vocabulary.ids(x), packed_weights(x.weights)) for x in blocks if len(x.weights))
    with made_ahead(longer, _BLOCKS_AHEAD) as parsed:
        for ngrams, cells in parsed:
            builder.add(ngrams, cells)
    return builder.tables


@dataclass(frozen=True)
class _Entries:
    """Consecutive lines of one section. Each line that is not blank is a row."""

    path: Path
    first_line: int
    text: bytes
    newlines: int
    hashes: Ints  # of each row's words
    weights: Floats  # each row's log10 probability and back-off

    @classmethod
    def parse(cls, text: bytes, length: int, path: Path, first_line: int) -> "_Entries":
        hashes, weights, newlines = _parsed(text, length)
        entries = cls(path, first_line, text, newlines, hashes, weights)
        if not weights.max(initial=0) < np.inf:
            expected = (
                f"a log probability, {length} word{'s' * (length > 1)} and perhaps a back-off"
            )
            raise entries.fault(
                int(np.argmin(weights.max(1) < np.inf)),
                f"the ARPA file is truncated or malformed: expected {expected}",
            )
        for row in np.flatnonzero(weights[:, 0] > _ROUNDING)[:1]:
            raise entries.fault(row, "a log probability cannot be above 0")
        return entries

    def words(self, column: int) -> list[bytes]:
        """That word of each row."""
        return re.findall(
            rb"(?m)^[ \t]*(?:[^ \t\n]+[ \t]+){%d}([^ \t\n]+)" % (column + 1), self.text
        )

    def fault(self, row: int, message: str) -> InputError:
        lines = enumerate(self.text.split(b"\n"), self.first_line)
        number, line = [each for each in lines if each[1].strip(b" \t")][row]
        return InputError(f"{message}, in {_quoted(line)}", self.path, number)


def _read_entries(path: Path, counts: Sequence[int]) -> Iterator[_Entries]:
    """All of them, the shorter ones first. The sections must be as long as `counts` says."""
    line, length, found = 1, 0, [0] * len(counts)
    for text, marker in _between_markers(path):
        if 0 < length <= len(counts):
            entries = _Entries.parse(text, length, path, line)
            found[length - 1] += len(entries.weights)
            if found[length - 1] <= counts[length - 1]:
                yield entries
            line += entries.newlines
        else:
            line += text.count(b"\n")
        if marker:
            following = int(marker[1]) if marker[1] else len(counts) + 1
            if following <= length or (marker[1] and following > len(counts)):
                raise InputError(f"{marker[0].strip().decode()} is out of place", path, line)
            for n in range(following - 1):
                if found[n] != counts[n]:
                    sizes = f"{counts[n]:,} {n + 1}-grams, but the file has {found[n]:,}"
                    raise InputError(f"the header counts {sizes}", path, line)
            length = following
    if length <= len(counts):
        raise InputError("the ARPA file is truncated: it has no \\end\\", path)


def _between_markers(path: Path) -> Iterator[tuple[bytes, re.Match[bytes] | None]]:
    """Stretches of text, each with the section's marker that ends it, if one does."""
    for block in read_blocks(path):
        start = 0
        for marker in _MARKER.finditer(block) if b"\\" in block else ():
            line = block.rfind(b"\n", 0, marker.start()) + 1
            if not block[line : marker.start()].strip(b" \t"):
                yield block[start:line], marker
                start = marker.end()
        yield block[start:], None


def _read_unigrams(
    blocks: Iterator[_Entries], count: int, path: Path
) -> tuple[list[bytes], Floats]:
    """The words and their weights, with <unk> first. Of a repeated word, the first entry counts.

    A common recipe for wav2vec2 copies the line of <s> as </s>, above the true one. Its probability
    is a placeholder, which toolkits write as 0, -99 or -inf.
    """
    words, parts = list[bytes](), [np.array(list(_DEFAULTS.values()))]
    while len(words) < count:
        entries = next(blocks)  # the section is as long as its count, or else this raises
        words += entries.words(0)
        parts.append(entries.weights.copy())
    weights = np.concatenate(parts)
    listed: dict[bytes, int] = {}
    for row, word in enumerate(words, len(_DEFAULTS)):
        if word in (_UNKNOWN, _UPPER_UNKNOWN):
            listed[_UNKNOWN] = row
        elif 0 in word:
            raise InputError(f"the ARPA file is damaged: it has the word {_quoted(word)}", path)
        elif word not in listed or (word == _END and not -99 < weights[listed[word], 0] < 0):
            listed[word] = row
    if _END not in listed:
        raise InputError(f"the model has no {SENTENCE_END}, so it cannot end a sentence", path)
    if _UNKNOWN not in listed:
        logger.warning("%s has no <unk>, so unknown words get a log10 probability of -100", path)
    try:
        b" ".join(listed).decode()
    except UnicodeDecodeError:
        logger.warning("%s has words that are not UTF-8, and they will match nothing", path)
    listed = {word: row for row, word in enumerate(_DEFAULTS)} | listed
    return list(listed), weights[list(listed.values())]


class _Vocabulary:
    """Numbers words by their hashes, so that no string is made of any but a unigram."""

    def __init__(self, words: list[bytes]) -> None:
        self._numbering, self._size = Numbering(len(words)), len(words)
        lines = b"\n0 ".join([b"", *words, _UPPER_UNKNOWN])
        self._numbering.add(_parsed(lines, 1)[0].ravel())

    def ids(self, entries: _Entries) -> Ints:
        numbers, new = self._numbering.add(entries.hashes.ravel())
        if len(new):
            row, column = divmod(int(new[0]), entries.hashes.shape[1])
            word = entries.words(column)[row]
            raise entries.fault(row, f"{_quoted(word)} is not among the 1-grams")
        if numbers.max() == self._size:  # <UNK> is another name for word 0
            numbers[numbers == self._size] = 0
        return numbers.reshape(entries.hashes.shape)


def _quoted(text: bytes) -> str:
    return quote(text.decode(errors="surrogateescape"))


def _parsed(text: bytes, length: int) -> tuple[Ints, Floats, int]:
    """The hashes of each row's words, its numbers, and the newlines. A bad row is last, as NaN."""
    most = len(text) // (2 * length + 2) + 2
    hashes, weights = np.empty((most, length), np.int64), np.empty((most, 2))
    rows, newlines = _scan(np.frombuffer(text + _PADDING, np.uint8), hashes, weights)
    return hashes[:rows], weights[:rows], newlines - 1


@in_place
def _scan(text: Bytes, hashes: Ints, weights: Floats) -> tuple[int, int]:
    """Returns the numbers of rows and of newlines.

    It goes from blank to blank by a mask of them, since a loop over a field's bytes would end in
    a mispredicted branch.
    """
    length, row, field, start, newlines = hashes.shape[1], 0, 0, 0, 0
    for base in range(0, len(text) - BLANKS_AT_ONCE, BLANKS_AT_ONCE):
        mask = blanks(text, base)
        while mask:
            end = base + int(np.int64(trailing_zeros(mask)))
            mask &= mask - np.uint64(1)
            if end > start:
                if 0 < field <= length:
                    hashes[row, field - 1] = _hash(text, start, end)
                else:
                    weights[row, 1] = 0
                    weights[row, min(field, 1)] = _number(text, start, end)
                field += 1
            start = end + 1
            if text[np.uint64(end)] == NEWLINE:
                newlines += 1
                if field and not length < field <= length + 2:
                    weights[row, 0] = np.nan
                    return row + 1, newlines
                row, field = row + (field > 0), 0
    return row, newlines


@inlined
def _hash(text: Bytes, start: int, end: int) -> Any:
    """It reads eight bytes at a time."""
    hashed = np.uint64(end - start) * _HASH_FACTOR
    while end - start > 8:
        hashed = (hashed ^ eight_bytes(text, start)) * _HASH_FACTOR
        hashed ^= hashed >> np.uint64(32)
        start += 8
    return hashed ^ eight_bytes(text, start) << np.uint64(64 - 8 * (end - start))


@inlined
def _number(text: Bytes, start: int, end: int) -> float:
    """As `parse_number`, but quicker for the usual one digit, a point and up to 14 decimals."""
    is_negative = byte_at(text, start) == _MINUS
    point = start + is_negative + 1
    value, decimals = byte_at(text, point - 1) - _ZERO, end - point - 1
    if 0 <= value <= 9 and 0 < decimals <= 14 and text[point] == _POINT:
        while point + 1 < end and value >= 0:
            count = min(end - point - 1, 8)
            digits = _digits(text, point + 1, count)
            value = value * _TENS[count] + digits if digits >= 0 else -1
            point += 8
        if value >= 0:
            return float(value / _TENS[decimals] * (-1 if is_negative else 1))
    return parse_number(text, start, end)


@inlined
def _digits(text: Bytes, start: int, count: int) -> int:
    """The value of up to eight digits, or -1. Neighbours are joined in twos, fours and eights."""
    lanes = np.int64(eight_bytes(text, start)) ^ _ZERO * _EACH_BYTE
    lanes <<= 64 - 8 * count
    if (lanes | lanes + 6 * _EACH_BYTE) & ~(15 * _EACH_BYTE):
        return -1
    lanes = lanes * 10 + (lanes >> 8) & 0x00FF00FF00FF00FF
    lanes = lanes * 100 + (lanes >> 16) & 0x0000FFFF0000FFFF
    return int(lanes * 10_000 + (lanes >> 32) & 0xFFFFFFFF)
