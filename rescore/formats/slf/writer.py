"""Writing SLF, with words on the links."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rescore.formats.fields import file_for
from rescore.formats.options import WriteOptions
from rescore.formats.slf.header import escape
from rescore.formats.slf.reader import SUFFIXES
from rescore.lattice.utterance import Utterance
from rescore.reading import STANDARD_STREAM, content_suffix
from rescore.writing import atomic_folder, write_bytes

_BLOCK = 1 << 16


def names_a_file(path: Path) -> bool:
    """Any other name is a folder, with a file for each lattice as HTK has it."""
    return path == STANDARD_STREAM or content_suffix(path) in SUFFIXES


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    if names_a_file(path):
        with write_bytes(path) as file:
            for utterance in utterances:
                file.writelines(_text(utterance))
        return
    with atomic_folder(path) as folder:
        for utterance in utterances:
            with write_bytes(file_for(utterance, folder, ".slf")) as file:
                file.writelines(_text(utterance))


def _text(utterance: Utterance) -> Iterator[bytes]:
    if utterance.damage and utterance.damage.format == "slf":
        yield utterance.damage.entry
        return
    lattice, weights = utterance.lattice, utterance.lattice.weights
    yield (
        f"VERSION=1.0\nUTTERANCE={escape(utterance.id)}\n"
        f"lmscale={weights.lm_scale:.9g} wdpenalty={weights.word_penalty:.9g}\n"
        f"start=0 end={lattice.nodes - 1}\nN={lattice.nodes} L={len(lattice)}\n"
    ).encode()
    if lattice.times is None:
        yield "".join(f"I={node}\n" for node in range(lattice.nodes)).encode()
    else:
        time = np.zeros(lattice.nodes)
        np.maximum.at(time, lattice.target, lattice.times[:, 1])
        time[0] = lattice.times[lattice.source == 0, 0].min()
        yield "".join(
            f"I={node} t={when:.3f}\n" for node, when in enumerate(time.tolist())
        ).encode()

    words = np.array(["!NULL", "!NULL", *map(escape, lattice.words[2:])], object)
    columns = [
        np.arange(len(lattice)),
        lattice.source,
        lattice.target,
        words[lattice.word],
        lattice.first_pass,
    ]
    layout = "J=%d S=%d E=%d W=%s a=%.6f\n"
    if (language := lattice.lm + lattice.graph).any():
        columns.append(language)
        layout = layout.replace("\n", " l=%.6f\n")
    for first in range(0, len(lattice), _BLOCK):
        rows = zip(*(column[first : first + _BLOCK].tolist() for column in columns), strict=True)
        yield "".join(layout % row for row in rows).encode()
