"""Writing SLF, with words on the links."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rescore.formats.fields import file_for
from rescore.formats.format import WriteOptions
from rescore.formats.slf.reader import SUFFIXES, escape
from rescore.lattice.lattice import FINAL, NO_WORD, Lattice
from rescore.lattice.timing import timed_lattice
from rescore.lattice.utterance import Utterance
from rescore.utils.arrays import Floats, Ints
from rescore.utils.reading import STANDARD_STREAM, content_suffix
from rescore.utils.writing import atomic_folder, write_bytes

_BLOCK = 1 << 16
_SHORTEST_PAUSE = 0.001


def names_a_file(path: Path) -> bool:
    """Whether an output is one file. Otherwise it is a folder with a file for each lattice."""
    return path == STANDARD_STREAM or content_suffix(path) in SUFFIXES


def check(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Raises an error for an id that cannot name a file, if the output is a folder."""
    for utterance in () if names_a_file(path) else utterances:
        file_for(utterance, path, ".slf")


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes all the lattices in one file, or else a folder with a file for each."""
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
    lattice, weights = timed_lattice(utterance), utterance.lattice.weights
    source, target, time = _links(lattice)
    added, nodes = (0, len(source) - len(lattice)), lattice.nodes + len(source) - len(lattice)
    yield (
        f"VERSION=1.0\nUTTERANCE={escape(utterance.id)}\n"
        f"lmscale={weights.lm_scale:.9g} wdpenalty={weights.word_penalty:.9g}\n"
        f"start=0 end={lattice.nodes - 1}\nN={nodes} L={len(source)}\n"
    ).encode()
    if lattice.times is None:
        yield "".join(f"I={node}\n" for node in range(nodes)).encode()
    else:
        yield "".join(
            f"I={node} t={when:.3f}\n" for node, when in enumerate(time.tolist())
        ).encode()

    words = np.array(["!NULL", "!NULL", *map(escape, lattice.words[2:])], object)
    word, acoustic = np.pad(lattice.word, added), np.pad(lattice.first_pass, added)
    columns = [np.arange(len(source)), source, target, words[word], acoustic]
    layout = "J=%d S=%d E=%d W=%s a=%.6f\n"
    if (language := lattice.lm + lattice.graph).any():
        columns.append(np.pad(language, added))
        layout = layout.replace("\n", " l=%.6f\n")
    for first in range(0, len(source), _BLOCK):
        rows = zip(*(column[first : first + _BLOCK].tolist() for column in columns), strict=True)
        yield "".join(layout % row for row in rows).encode()


def _links(lattice: Lattice) -> tuple[Ints, Ints, Floats]:
    """The ends of each arc and then of each added null link, and the time of each node.

    HTK refuses different words into one node, so there each word gets a node of its own.
    A word that follows a pause starts from one too.
    """
    source, target = lattice.source.copy(), lattice.target.copy()
    word = np.where(lattice.word > FINAL, lattice.word, NO_WORD)
    spans = np.zeros((len(lattice), 2)) if lattice.times is None else lattice.times
    time, one_word = np.zeros(lattice.nodes), np.zeros(lattice.nodes, np.int64)
    np.maximum.at(time, target, spans[:, 1])
    time[0], one_word[target] = spans[source == 0, 0].min(), word

    late = np.flatnonzero((word != NO_WORD) & (spans[:, 0] > time[source] + _SHORTEST_PAUSE))
    mixed = (word != NO_WORD) & np.isin(target, target[word != one_word[target]])
    pairs, group = np.unique(target[mixed] * len(lattice.words) + word[mixed], return_inverse=True)
    joined = pairs // len(lattice.words)
    word_ends, pause_ends = np.split(
        lattice.nodes + np.arange(len(pairs) + len(late)), [len(pairs)]
    )
    target[mixed], source[late] = word_ends[group], pause_ends
    return (
        np.concatenate([source, word_ends, lattice.source[late]]),
        np.concatenate([target, joined, pause_ends]),
        np.concatenate([time, time[joined], spans[late, 0]]),
    )
