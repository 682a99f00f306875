"""Kaldi's lattices as formats: binary and text archives, decoding folders, and `scp` files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from rescore.errors import InputError
from rescore.formats.detect import Sample, read_head
from rescore.formats.kaldi import archive
from rescore.formats.kaldi.arcs import KALDI_WEIGHTS
from rescore.formats.kaldi.folders import job_archives, numbered_archives
from rescore.formats.kaldi.openfst import MAGIC
from rescore.formats.options import ReadOptions
from rescore.formats.registry import Format, Holds
from rescore.lattice.utterance import Utterance
from rescore.reading import content_suffix

_ROW = re.compile(r"\d+(?:\s+\d+){2,3}|\d+(?:\s+\d+){0,3}\s+\S+,\S+")
_ARC_WITH_WORD = re.compile(r"(?:\d+\s+){2,3}(?![-\d.]+(?:[\s,;]|$))\S+(?:\s+\S+,\S+)?")


def read(path: Path, options: ReadOptions, *, is_script: bool = False) -> Iterator[Utterance]:
    for file in job_archives(path) if path.is_dir() else [path]:
        if _has_words(Sample(file, read_head(file))):
            raise InputError(
                "the arcs of these lattices hold words, and not ids; "
                "turn them back with utils/sym2int.pl -f 3 words.txt",
                file,
            )
        if options.needs_words and not options.symbols:
            raise InputError(
                "Kaldi's lattices hold word ids; give their table with --words words.txt", file
            )
        points_away = is_script or content_suffix(file) == ".scp"
        yield from (archive.read_script if points_away else archive.read)(file, options)


def _is_binary(sample: Sample) -> bool:
    return bool(re.match(rb"\s*\S+ " + re.escape(MAGIC), sample.head))


def _is_text(sample: Sample) -> bool:
    if not sample.starts_with(r"(?!nbestlist)\S+$"):
        return False
    rows = [line for line in sample.lines if len(line.split()) > 1]
    if not rows:  # nothing but empty lattices
        return bool(re.search(r"\n\s*\n", sample.text))
    return 2 * sum(bool(_ROW.fullmatch(row)) for row in rows) > len(rows) or _has_words(sample)


def _has_words(sample: Sample) -> bool:
    """As after int2sym.pl."""
    arcs = [line for line in sample.lines if len(line.split()) > 2]
    with_words = sum(bool(_ARC_WITH_WORD.fullmatch(arc)) for arc in arcs)
    return sample.starts_with(r"\S+$") and 2 * with_words > len(arcs)


def _is_script(sample: Sample) -> bool:
    return sample.is_named(".scp") or sample.mostly(r"\S+\s+(?:\S*[./]\S*:\d+|.*\|)")


BINARY = Format(
    Holds.LATTICE,
    read,
    archive.write,
    _is_binary,
    numbered_archives,
    check=archive.check,
    assumed_weights=KALDI_WEIGHTS,
)
TEXT = replace(BINARY, write=partial(archive.write, as_text=True), recognises=_is_text)
SCRIPT = Format(Holds.LATTICE, partial(read, is_script=True), recognises=_is_script)
