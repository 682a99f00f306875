"""Reading an ARPA file of any order into the tables that a `.bin` holds."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rescore.formats.format import read_head
from rescore.formats.scanning import NEWLINE, parse_number
from rescore.lm.model_file import BINARY_MAGIC, TextForm
from rescore.lm.ngram.header import FORMAT_VERSION, NgramHeader, stamped_form
from rescore.lm.ngram.tables import NgramTables, TableBuilder
from rescore.text.normalize import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD
from rescore.utils.arrays import Bytes, Floats, Ints
from rescore.utils.compiled import compiled
from rescore.utils.errors import InputError, quote
from rescore.utils.numbering import Numbering
from rescore.utils.reading import MAX_EXPANSION, read_blocks, read_lines

logger = logging.getLogger(__name__)

_MARKER = re.compile(r"(?im)^[ \t]*\\(?:(\d{1,9})-grams:|end\\)[ \t]*$")
_FIELD = re.compile(r"[^ \t]+")  # other white space can be part of a word
_SPACE, _TAB = ord(" "), ord("\t")
_HASH_START, _HASH_FACTOR = 0x2545F4914F6CDD1D, 0x100000001B3
_ROUNDING = 1e-3  # toolkits write a probability of 1 as a little more

# A file may leave these out. <unk> then gets what KenLM gives it.
_DEFAULTS = {UNKNOWN_WORD: (-100.0, 0.0), SENTENCE_START: (-99.0, 0.0)}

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
    """Reads the n-grams of the file that has this header."""
    counts = header.counts
    if sum(counts) > MAX_EXPANSION * path.stat().st_size:
        raise InputError("the ARPA file is truncated: its header counts far more n-grams", path)
    blocks = _read_entries(path, counts)
    unigrams = _read_unigrams(blocks, counts[0], path)
    vocabulary = _Vocabulary(list(unigrams))
    try:
        # A model of unigrams is one of bigrams that has none, and so no back-offs either.
        builder = TableBuilder(list(map(_encoded, unigrams)), header.form, counts[1:] or [0])
    except MemoryError as error:
        message = f"there is too little memory for the {sum(counts):,} n-grams that it counts"
        raise InputError(message, path) from error
    weights: Floats = np.array(list(unigrams.values()))
    backoff = weights[:, 1] if counts[1:] else np.zeros(len(weights))
    builder.add(np.arange(len(weights))[:, None], weights[:, 0], backoff)
    for entries in blocks:
        if len(entries.log10):
            builder.add(vocabulary.ids(entries), entries.log10, entries.backoff)
    return builder.tables


@dataclass(frozen=True)
class _Entries:
    """Consecutive lines of one section. Each line that is not blank is a row."""

    path: Path
    first_line: int
    text: str
    newlines: int
    hashes: Ints  # of each row's words
    log10: Floats
    backoff: Floats

    @classmethod
    def parse(cls, text: str, length: int, path: Path, first_line: int) -> "_Entries":
        hashes, numbers, newlines = _scan(np.frombuffer(_encoded(f"{text}\n"), np.uint8), length)
        entries = cls(path, first_line, text, newlines - 1, hashes, *numbers.T)
        for row in np.flatnonzero(~(np.maximum(*numbers.T) < np.inf))[:1]:
            expected = (
                f"a log probability, {length} word{'s' * (length > 1)} and perhaps a back-off"
            )
            raise entries.fault(
                row, f"the ARPA file is truncated or malformed: expected {expected}"
            )
        for row in np.flatnonzero(entries.log10 > _ROUNDING)[:1]:
            raise entries.fault(row, "a log probability cannot be above 0")
        return entries

    def fields(self) -> list[list[str]]:
        return [row for line in self.text.split("\n") if (row := _FIELD.findall(line))]

    def fault(self, row: int, message: str) -> InputError:
        lines = enumerate(self.text.split("\n"), self.first_line)
        number, line = [each for each in lines if _FIELD.search(each[1])][row]
        return InputError(f"{message}, in {quote(line)}", self.path, number)


def _read_entries(path: Path, counts: Sequence[int]) -> Iterator[_Entries]:
    """All of them, the shorter ones first. The sections must be as long as `counts` says."""
    line, length, found = 1, 0, [0] * len(counts)
    for text, marker in _between_markers(path):
        if 0 < length <= len(counts):
            entries = _Entries.parse(text, length, path, line)
            found[length - 1] += len(entries.log10)
            if found[length - 1] <= counts[length - 1]:
                yield entries
            line += entries.newlines
        else:
            line += text.count("\n")
        if marker:
            following = int(marker[1]) if marker[1] else len(counts) + 1
            if following <= length or (marker[1] and following > len(counts)):
                raise InputError(f"{marker[0].strip()} is out of place", path, line)
            for n in range(following - 1):
                if found[n] != counts[n]:
                    sizes = f"{counts[n]:,} {n + 1}-grams, but the file has {found[n]:,}"
                    raise InputError(f"the header counts {sizes}", path, line)
            length = following
    if length <= len(counts):
        raise InputError("the ARPA file is truncated: it has no \\end\\", path)


def _between_markers(path: Path) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Stretches of text, each with the section's marker that ends it, if one does."""
    for block in read_blocks(path):
        start = 0
        for marker in _MARKER.finditer(block) if "\\" in block else ():
            yield block[start : marker.start()], marker
            start = marker.end()
        yield block[start:], None


def _read_unigrams(
    blocks: Iterator[_Entries], count: int, path: Path
) -> dict[str, tuple[float, float]]:
    """Each word's weights, with <unk> first. Of a repeated word, the first entry counts.

    A common recipe for wav2vec2 copies the line of <s> as </s>, above the true one. Its probability
    is a placeholder, which toolkits write as 0, -99 or -inf.
    """
    rows = (
        (fields[1], weights)
        for entries in blocks
        for fields, *weights in zip(
            entries.fields(), entries.log10.tolist(), entries.backoff.tolist(), strict=True
        )
    )
    listed: dict[str, tuple[float, float]] = {}
    for word, (log10, backoff) in itertools.islice(rows, count):
        if word in (UNKNOWN_WORD, UNKNOWN_WORD.upper()):
            listed[UNKNOWN_WORD] = log10, backoff
        elif "\0" in word:
            raise InputError(f"the ARPA file is damaged: it has the word {quote(word)}", path)
        elif word not in listed or (word == SENTENCE_END and not -99 < listed[word][0] < 0):
            listed[word] = log10, backoff
    if SENTENCE_END not in listed:
        raise InputError(f"the model has no {SENTENCE_END}, so it cannot end a sentence", path)
    if UNKNOWN_WORD not in listed:
        logger.warning("%s has no <unk>, so unknown words get a log10 probability of -100", path)
    if re.search("[\udc80-\udcff]", "".join(listed)):
        logger.warning("%s has words that are not UTF-8, and they will match nothing", path)
    return _DEFAULTS | listed


class _Vocabulary:
    """Numbers words by their hashes, so that no string is made of any but a unigram."""

    def __init__(self, words: list[str]) -> None:
        self._numbering = Numbering()
        # <UNK> is another name for word 0.
        self._ids = np.append(np.arange(len(words)), 0)
        self._numbering.add(_word_hashes([*words, UNKNOWN_WORD.upper()]))

    def ids(self, entries: _Entries) -> Ints:
        numbers, new = self._numbering.add(entries.hashes.ravel())
        if len(new):
            row, column = divmod(int(new[0]), entries.hashes.shape[1])
            word = entries.fields()[row][column + 1]
            raise entries.fault(row, f"{quote(word)} is not among the 1-grams")
        return self._ids[numbers].reshape(entries.hashes.shape)


def _word_hashes(words: Sequence[str]) -> Ints:
    lines = "".join(f"0 {word}\n" for word in words)
    return _scan(np.frombuffer(_encoded(lines), np.uint8), 1)[0].ravel()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@compiled
def _scan(text: Bytes, length: int) -> tuple[Ints, Floats, int]:
    """Each row's words as hashes, its two numbers, and the lines. A bad row ends them with NaN."""
    most = len(text) // (2 * length + 2) + 1
    hashes, numbers = np.empty((most, length), np.int64), np.empty((most, 2))
    row = field = position = lines = 0
    while position < len(text):
        byte = text[position]
        lines += byte == NEWLINE
        if byte == NEWLINE and field:
            if not length < field <= length + 2:
                numbers[row, 0] = np.nan
                return hashes[: row + 1], numbers[: row + 1], lines
            row, field = row + 1, 0
        start, hashed = position, np.int64(_HASH_START)
        while byte > _SPACE or not (byte == _SPACE or byte == _TAB or byte == NEWLINE):  # noqa: SIM109
            hashed = (hashed ^ np.int64(byte)) * _HASH_FACTOR  # FNV-1a
            position += 1
            byte = text[position]
        if position == start:
            position += 1
            continue
        if field == 0:
            numbers[row, 0], numbers[row, 1] = parse_number(text, start, position), 0
        elif field <= length:
            hashes[row, field - 1] = hashed
        else:
            numbers[row, 1] = parse_number(text, start, position)
        field += 1
    return hashes[:row], numbers[:row], lines
