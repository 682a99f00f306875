"""Archives of lattices, and the `scp` files that point into them."""

import codecs
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.fields import keyed_lines
from rescore.formats.format import ReadOptions, WriteOptions
from rescore.formats.kaldi import binary, text
from rescore.formats.kaldi.arcs import UnusableError, from_lattice, to_lattice
from rescore.formats.kaldi.openfst import MAGIC, ArchiveError, Buffer
from rescore.formats.kaldi.symbols import Symbols
from rescore.lattice.nbest import from_nbest
from rescore.lattice.prune import CycleError
from rescore.lattice.utterance import Damage, Utterance
from rescore.utils.errors import InputError
from rescore.utils.reading import open_bytes
from rescore.utils.writing import write_bytes, write_text

_NOT_SPACE = re.compile(rb"(?=\S)")
_LOCATION = re.compile(r"(.*?)(?::([0-9]{1,18}))?")
_LONGEST_KEY = 1000
_LONGEST_SHOWN = 300


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """The lattices of an archive, each of which may be binary or text."""
    with open_bytes(path) as file:
        buffer, line = Buffer(file), 1
        while True:
            try:
                line += buffer.take_through(_NOT_SPACE)[0].count(b"\n")
            except ArchiveError as error:
                raise InputError(str(error), path) from error
            if not (head := buffer.peek(_LONGEST_KEY)):
                return
            key = buffer.take(len(head.split(maxsplit=1)[0])).removeprefix(codecs.BOM_UTF8)
            try:
                name = key.decode()
            except UnicodeDecodeError as error:
                raise InputError("expected the key of a Kaldi lattice, in UTF-8", path) from error
            if name:
                if buffer.peek(1) == b" ":
                    buffer.take(1)
                utterance, lines = _read_entry(buffer, name, path, line, options)
                line += lines
                yield utterance


def read_script(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """The lattices that an `scp` file points to. A line that is a command is refused."""
    entries = []
    for line, key, location in keyed_lines(path):
        if location.endswith("|"):
            raise InputError(
                "this line is a command, and commands in files are never run; "
                "pipe the lattices in with `lattice-copy scp:FILE ark:- | rescore ...`",
                path,
                line,
            )
        if not location or location == "-" or not (match := _LOCATION.fullmatch(location)):
            raise InputError("expected a key, then FILE or FILE:OFFSET", path, line)
        if not os.path.isfile(match[1]):  # noqa: PTH113 (pathlib raises for an overlong name)
            raise InputError(f"there is no file {match[1][:_LONGEST_SHOWN]}", path, line)
        entries.append((Path(match[1]), int(match[2] or 0), key))
    for archive, group in itertools.groupby(entries, lambda entry: entry[0]):
        with open_bytes(archive) as file:
            buffer = Buffer(file)
            for _, offset, key in group:
                buffer.seek(offset)
                yield _read_entry(buffer, key, archive, None, options)[0]


def _read_entry(
    buffer: Buffer, key: str, path: Path, line: int | None, options: ReadOptions
) -> tuple[Utterance, int]:
    """The utterance, and how many lines it takes."""
    is_binary = buffer.peek(1) == MAGIC[:1]
    line = None if is_binary else line
    try:
        arcs, entry = (binary if is_binary else text).decode(buffer)
    except ArchiveError as error:
        raise InputError(f"utterance {key}: {error}", path, line) from error
    except text.MalformedLineError as error:
        malformed, line = Damage(str(error), "kaldi", error.entry), line and line + error.offset
        return Utterance(key, from_nbest([]), path, line, damage=malformed), error.entry.count(
            b"\n"
        )
    lattice = damage = None
    try:
        lattice = to_lattice(arcs, options.symbols, options.frame_shift)
    except (UnusableError, CycleError) as error:
        damage = Damage(str(error), "kaldi", entry)
    utterance = Utterance(
        key, lattice or from_nbest([]), path, line, holds_old_lm=bool(lattice), damage=damage
    )
    return utterance, 0 if is_binary else entry.count(b"\n")


def check(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Refuses a word without an id, unless a new table is to be written."""
    for utterance in () if options.write_words else utterances:
        (options.symbols or Symbols()).arc_labels(utterance, may_add=False)


def write(
    utterances: Iterable[Utterance], path: Path, options: WriteOptions, *, as_text: bool = False
) -> None:
    """Writes an archive, and any script and symbol table that `options` ask for."""
    symbols = options.symbols or Symbols()
    script, offset = [], 0
    with write_bytes(path) as file:
        for utterance in utterances:
            if utterance.damage and utterance.damage.format == "kaldi":
                entry = utterance.damage.entry
            else:
                labels = symbols.arc_labels(utterance, may_add=bool(options.write_words))
                entry = (text if as_text else binary).encode(
                    from_lattice(utterance.lattice, labels)
                )
            offset += file.write(f"{utterance.id} ".encode())
            script.append(f"{utterance.id} {path}:{offset}\n")
            offset += file.write(entry)
        if options.write_words:
            symbols.write(options.write_words)
        if options.script:
            with write_text(options.script) as script_file:
                script_file.writelines(script)
