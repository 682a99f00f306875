"""Opening ARPA files and KenLM binaries."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rescore.errors import InputError
from rescore.lm.ngram.arpa import read_arpa
from rescore.lm.ngram.arpa_header import read_arpa_header
from rescore.lm.ngram.header import (
    DAMAGED,
    FORMAT_VERSION,
    NgramHeader,
    read_binary_header,
    table_offsets,
    table_slots,
)
from rescore.lm.ngram.probing import ProbingModel
from rescore.lm.ngram.tables import NgramTables
from rescore.text.words import SENTENCE_END, SENTENCE_START

if TYPE_CHECKING:
    from rescore.lm.ngram.kenlm_model import KenlmModel

# A larger binary is mapped, and mostly never read. `rescore info` verifies any.
_LARGEST_VERIFIED = 1 << 27


def load_binary(path: Path) -> "KenlmModel | ProbingModel":
    header = read_binary_header(path)
    if path.stat().st_size <= _LARGEST_VERIFIED:
        header.verify(path)
    if header.format_version:
        return ProbingModel(map_tables(path, header), path)
    if not find_spec("kenlm"):
        raise InputError(
            "a binary of KenLM's own needs `pip install kenlm`, which compiles on Python 3.11 and "
            "3.12; or give the ARPA file that it was built from",
            path,
        )
    from rescore.lm.ngram.kenlm_model import KenlmModel

    return KenlmModel(path, header)


def load_arpa(path: Path) -> ProbingModel:
    return ProbingModel(parse_tables(path), path, sums_as_kenlm=True)


def parse_tables(path: Path) -> NgramTables:
    return read_arpa(path, _supported(read_arpa_header(path), path))


def map_tables(path: Path, header: NgramHeader) -> NgramTables:
    """Those of a binary of ours, read in place."""
    counts = _supported(header, path).counts
    *starts, end = table_offsets(counts)
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    spellings = data[end:].tobytes().split(b"\0")[:-1]
    boundaries = SENTENCE_START.encode(), SENTENCE_END.encode()
    if len(spellings) != counts[0] or not all(word in spellings[1:] for word in boundaries):
        raise InputError(DAMAGED, path)
    places = np.column_stack([np.array(starts) // 4, list(map(table_slots, counts))])
    return NgramTables(spellings, header.form, data[:end].view("<u4"), places)


def _supported(header: NgramHeader, path: Path) -> NgramHeader:
    if header.format_version > FORMAT_VERSION:
        raise InputError("this model needs a newer release of rescore", path)
    return header
