"""HTK's Standard Lattice Format, and PocketSphinx's dialect of it."""

from rescore.formats.format import Format, Holds
from rescore.formats.slf.reader import SUFFIXES, read
from rescore.formats.slf.writer import check, names_a_file, write

FORMAT = Format(
    Holds.LATTICE,
    read,
    write,
    recognises=lambda sample: sample.starts_with("[a-z_]+="),
    suffixes=SUFFIXES,
    writes_folder=lambda path: not names_a_file(path),
    check=check,
)
