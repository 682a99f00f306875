"""Opening ARPA and KenLM files."""

import itertools
import mmap
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import kenlm

from rescore.errors import InputError
from rescore.lm.ngram.header import (
    BINARY_MAGIC,
    FORMAT_VERSION,
    NgramHeader,
    read_arpa_header,
    read_binary_header,
)
from rescore.lm.ngram.kenlm_model import NgramModel
from rescore.lm.ngram.probing import ProbingModel
from rescore.reading import read_lines

_SECTION = re.compile(r"\\(\d)-grams:")


def load_binary(path: Path) -> NgramModel | ProbingModel:
    header = _supported(read_binary_header(path), path)
    if header.counts:
        return ProbingModel(path, header)
    try:
        return NgramModel(_open(path), header)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"the n-gram model is truncated or damaged ({_reason(error)})", path
        ) from error


def load_arpa(path: Path) -> NgramModel:
    header = _supported(read_arpa_header(path), path)
    try:
        return NgramModel(_open(path), header)
    except (OSError, UnicodeError):
        # KenLM insists on tabs and on a bare first line, which other toolkits and editors do not.
        return NgramModel(_open_tidied(path), header)


def read_words(path: Path) -> list[str]:
    """The unigrams of a file that `kenlm` has opened, and will not list."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[: len(BINARY_MAGIC)] == BINARY_MAGIC:
            # The spellings end the file, and <unk> is the first.
            first = data.rfind(b"<unk>\0")
            words = data[first:].decode(errors="replace").split("\0")[:-1]
            if len(words) < read_binary_header(path).unigrams:
                raise InputError("this binary was built without its list of words", path)
            return words
    lines = (line.decode().strip() for _, line in _tidy_lines(path))
    section = itertools.dropwhile(lambda line: line != "\\1-grams:", lines)
    entries = itertools.takewhile(lambda line: "\t" in line, itertools.islice(section, 1, None))
    return [entry.split("\t")[1] for entry in entries]


def _supported(header: NgramHeader, path: Path) -> NgramHeader:
    if header.format_version > FORMAT_VERSION:
        raise InputError("this model needs a newer release of rescore", path)
    return header


def _open(path: Path) -> kenlm.Model:
    config = kenlm.Config()
    config.show_progress = False
    config.arpa_complain = kenlm.ARPALoadComplain.NONE
    return kenlm.Model(os.fsencode(path), config)


def _open_tidied(path: Path) -> kenlm.Model:
    with tempfile.TemporaryDirectory() as folder:
        tidy = Path(folder, "tidy.arpa")
        with tidy.open("wb") as file:
            file.writelines(line for _, line in _tidy_lines(path))
        try:
            return _open(tidy)
        except (OSError, UnicodeError) as error:
            if "at least a bigram" in str(error):
                raise InputError("a model must have an order of 2 to 6, not 1", path) from error
            message = f"the ARPA file is truncated or malformed ({_reason(error)})"
            raise InputError(message, path, _line_of(error, path)) from error


def _tidy_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    order, has_begun = 0, False
    for number, line in read_lines(path):
        has_begun = has_begun or line.lower() == "\\data\\"
        if not has_begun or not line:
            continue
        fields = line.split()
        if line.startswith("\\"):
            section = _SECTION.fullmatch(line.lower())
            order, tidy = int(section[1]) if section else 0, f"\n{line.lower()}"
        elif order:
            tidy = "\t".join([fields[0], " ".join(fields[1 : order + 1]), *fields[order + 1 :]])
        else:
            tidy = f"{fields[0].lower()} {''.join(fields[1:])}"
        yield number, f"{tidy}\n".encode()


def _line_of(error: Exception, path: Path) -> int | None:
    """The line of the user's file at the byte of the tidied one where KenLM stopped."""
    number = None
    if place := re.search(r"Byte: (\d+)", str(error)):
        left = int(place[1])
        for number, line in _tidy_lines(path):
            if (left := left - len(line)) < 0:
                return number
    return number


def _reason(error: Exception) -> str:
    """KenLM's message without the names of its own source files and functions."""
    text = " ".join(str(error.__cause__ or error).split())
    text = re.sub(r"^.* threw \w+(?: because `.*?')?\. ?| at byte \d+|\s*Byte: \d+.*$", "", text)
    return "".join(filter(str.isprintable, text))[:200] or "unreadable"
