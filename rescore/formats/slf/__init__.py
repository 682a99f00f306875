"""HTK's Standard Lattice Format, and PocketSphinx's dialect of it."""

from rescore.formats.slf.reader import read
from rescore.formats.slf.writer import write

__all__ = ["read", "write"]
