"""Reading users' files: plain or compressed, UTF-8, and within limits."""

import io
import math
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from xopen import xopen

from rescore.utils.errors import InputError, reporting_scratch_faults
from rescore.utils.scratch import scratch_folder, without_scratch

STANDARD_STREAM = Path("-")
PIPE_COPY = "stdin"  # the name of the file that `rereadable` makes
MAX_LINE_LENGTH = 1 << 24
MAX_DOCUMENT_LENGTH = 1 << 30  # of what is parsed whole: a JSON file, or one lattice
MAX_EXPANSION = 200  # text and lattices expand 3 to 30 times

_ALWAYS_ALLOWED = 1 << 24  # bytes, however much they expand
_BUFFER = 1 << 17
_PROBE_EVERY, _PROBE, _REPETITIVE = 1 << 20, 1 << 14, 20
_LONG_LINE = "the line has over {:,} characters"
_BLOCK = 1 << 19
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_SIGNATURE = 1 << 13  # bytes
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
# UTF-16 and UTF-32: a byte-order mark, or Latin letters between zeros.
_WIDE_TEXT = re.compile(rb"\xff\xfe|\0{0,2}\xfe\xff|\0{0,3}(?:[\t-\r -~]\0{1,3}){4}")
_BINARY_FILES = {
    "a document; save its text as plain text": "pdf doc docx odt pages epub",
    "a spreadsheet; save its ids and words as text with tabs": "xls xlsx ods numbers",
    "a presentation; save its text as plain text": "ppt pptx odp key",
    "a PyTorch file or a pickle, which could run code; save emissions as .npy or .safetensors": (
        "pt pth ckpt pkl pickle"
    ),
    "a file of arrays, and not text": "npy npz safetensors h5 hdf5 mat",
    "a binary table; save its ids and words as text with tabs": "parquet arrow feather sqlite",
    "a file of binary subtitles; convert them to srt or vtt": "stl sup",
    "an archive; unpack it first": "zip tar 7z rar",
}


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The stripped lines of a file, each with its number."""
    with _reporting_faults(path), _open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(_LONG_LINE.format(MAX_LINE_LENGTH), path, number)
            check_text(line, path, number)
            # Files joined with `cat` have byte-order marks past the first line.
            yield number, _without_colours(line).lstrip("\ufeff").strip()


def read_blocks(path: Path) -> Iterator[bytes]:
    """Many whole lines at a time, as bytes. Every kind of line break comes as a newline."""
    # Latin-1 gives each byte back as it was.
    with _reporting_faults(path), io.TextIOWrapper(_open_decompressed(path), "latin-1") as file:
        while block := file.read(_BLOCK):
            if len(rest := file.readline(MAX_LINE_LENGTH)) == MAX_LINE_LENGTH:
                raise InputError(_LONG_LINE.format(MAX_LINE_LENGTH), path)
            yield (block + rest).encode("latin-1")


def read_text(path: Path, *, keeps_bytes: bool = False) -> str:
    """A whole file. With `keeps_bytes`, those that are not UTF-8 come as surrogates."""
    with _reporting_faults(path), _open_text(path) as file:
        blocks: list[str] = []
        while block := file.read(MAX_LINE_LENGTH):
            if len(blocks) * MAX_LINE_LENGTH >= MAX_DOCUMENT_LENGTH:
                raise InputError(f"the file has over {MAX_DOCUMENT_LENGTH:,} characters", path)
            blocks.append(block)
    text = "".join(blocks)
    if not keeps_bytes:
        check_text(text, path, 1)
    return _without_colours(text)


def check_lines(path: Path) -> None:
    """Reads to the end, so that damage there is found before any work."""
    for _ in read_lines(path):
        pass


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Opens a file to read its bytes, decompressed if need be."""
    with _reporting_faults(path), _open_decompressed(path) as file:
        yield file


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """The path itself, or a temporary copy of a pipe. Errors name the original."""
    if path != STANDARD_STREAM and not path.is_fifo():
        yield path
        return
    with scratch_folder() as folder:
        copy = folder / PIPE_COPY
        with (
            reporting_scratch_faults(),
            copy.open("wb") as file,
            sys.stdin.buffer if path == STANDARD_STREAM else path.open("rb") as pipe,
        ):
            shutil.copyfileobj(pipe, file)
        with errors_naming(path, copy):
            yield copy


@contextmanager
def errors_naming(original: Path, copy: Path) -> Iterator[None]:
    """Makes the block's errors about `copy` name `original` in its place."""
    try:
        yield
    except InputError as error:
        if error.path == copy:
            error.path = original
        raise


def printable_path(path: object) -> str:
    """A path as reports show it. A file's name need not be Unicode."""
    return without_scratch(str(path)).encode(errors="surrogateescape").decode(errors="replace")


def without_compression(path: Path) -> Path:
    """The path without a suffix of compression: `lm.arpa` for `lm.arpa.gz`."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path


def content_suffix(path: Path) -> str:
    """The lower-case suffix that names the content: `.arpa` for `lm.ARPA.gz`."""
    return without_compression(path).suffix.lower()


def check_text(text: str, path: Path, first_line: int) -> None:
    """Refuses text with NULs or bytes that are not UTF-8, naming the line or the kind of file."""
    if ("\0" in text or not text.isascii()) and (fault := _NOT_TEXT.search(text)):
        line = first_line + text.count("\n", 0, fault.start())
        if content := _binary_content(path, text):
            raise InputError(f"this is {content}", path)
        raise InputError("this is not UTF-8 text; save the file as UTF-8", path, line)


def _binary_content(path: Path, text: str) -> str | None:
    """What a file is, unless it is text in another encoding. Of a pipe, only `text` is left."""
    import filetype

    head = text[:_SIGNATURE].encode(errors="surrogateescape")
    if path.is_file():
        with open_bytes(path) as file:
            head = file.read(_SIGNATURE)
    is_text = _WIDE_TEXT.match(head) or len(_CONTROL.findall(head)) <= len(head) // 200 + 1
    if is_text and not head.startswith(b"%PDF"):
        return None
    kind = filetype.guess(head)
    suffixes = [content_suffix(path)[1:], kind and kind.extension]
    if b"data.pkl" in head[:500] or re.match(rb"\x80[\x02-\x05]", head):
        suffixes.insert(0, "pkl")
    for suffix in suffixes:
        for content, names in _BINARY_FILES.items():
            if suffix in names.split():
                name = f" (.{suffix})" if suffix != "pkl" else ""
                return re.sub("(?=[;,])", name, content, count=1)
    return f"a binary file ({kind.mime}), and not text" if kind else "a binary file, and not text"


def _without_colours(text: str) -> str:
    """What is saved from a terminal may keep its colour codes."""
    return _COLOUR.sub("", text) if "\x1b" in text else text


@contextmanager
def _reporting_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from error


def _open_text(path: Path) -> TextIO:
    # Undecodable bytes are kept as surrogates, so that the error can name their line.
    file = _open_decompressed(path, sys.stdin.buffer if path == STANDARD_STREAM else None)
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")


def _open_decompressed(path: Path, stream: BinaryIO | None = None) -> BinaryIO:
    """Opens `path`, or the `stream` that it names, within the limit on expansion."""
    file = xopen(stream or path, "rb", threads=0)
    if file is stream or isinstance(getattr(file, "raw", None), io.FileIO):
        return file
    return io.BufferedReader(_Expanded(file, path, probes=not stream and path.is_file()), _BUFFER)


class _Expanded(io.RawIOBase):
    """A decompressing reader that refuses a file that expands over `MAX_EXPANSION` times."""

    def __init__(self, file: BinaryIO, path: Path, *, probes: bool) -> None:
        self._file, self._path, self._position = cast(io.BufferedIOBase, file), path, 0
        self._next_probe = _PROBE_EVERY if probes else math.inf
        size = path.stat().st_size if path.is_file() else math.inf
        self._limit = max(_ALWAYS_ALLOWED, MAX_EXPANSION * size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._file.readinto1(buffer)
        except Exception as error:  # each library that xopen may choose has errors of its own
            message = f"the compressed file is truncated or damaged ({error})"
            raise InputError(message, self._path) from error
        self._position += size
        if self._position > self._limit:
            message = f"the file expands over {MAX_EXPANSION} times; decompress it first"
            raise InputError(message, self._path)
        if self._position > self._next_probe:
            self._probe(buffer[: min(size, _PROBE)])
        return size

    def _probe(self, sample: bytes) -> None:
        """Parsing up to the limit could take minutes, so a repetitive file is measured first."""
        self._next_probe += _PROBE_EVERY
        if len(sample) > _REPETITIVE * len(zlib.compress(sample, 1)):
            self._next_probe = math.inf
            with _Expanded(xopen(self._path, "rb", threads=0), self._path, probes=False) as ahead:
                while ahead.read(_BUFFER):
                    pass

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """It goes forward by reading, so that the limit holds."""
        assert whence == io.SEEK_SET
        if offset < self._position:
            self._position = self._file.seek(0)
        while self._position < offset and self.read(min(offset - self._position, _BUFFER)):
            pass
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()
