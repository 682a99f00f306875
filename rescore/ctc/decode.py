"""From emissions to a lattice of words that holds the greedy path."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from rescore.arrays import Ints
from rescore.compiled import compiled
from rescore.ctc.beam_search import ARC, Alphabet, Options, Workspace, search
from rescore.ctc.guide import Guide
from rescore.ctc.hypotheses import BUCKETS, HYPOTHESIS, NONE
from rescore.ctc.lexicon import folded, hash_table
from rescore.formats.ctc.frames import MOST_TOKENS, Frames
from rescore.formats.ctc.tokens import WORD_BREAK, Tokens
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.prune import prune


def decode(frames: Frames, greedy: Lattice, guide: Guide, options: Options) -> Lattice:
    """`first_pass` has the emissions' score, `lm` the guide's, and `graph` unknown words' own."""
    lattice = searched(frames, guide, options)
    if _has_path(lattice, greedy):
        return lattice
    return _with_path(lattice, searched(frames.best(), guide, options))


def searched(frames: Frames, guide: Guide, options: Options) -> Lattice:
    space, delimiter = _workspace(len(frames), guide, options.width), len(frames.tokens.names)
    heat = options.temperature
    scores = ("lm_scale", "word_penalty", "beam", "lattice_beam")
    options = options._replace(**{name: getattr(options, name) / heat for name in scores})
    with_last_frame = (
        np.append(frames.first, len(frames.token) + 1),
        np.append(frames.token, np.int32(delimiter)),
        np.append(frames.logp / np.float32(heat), np.float32(0)),
    )
    arcs = space.arcs[: search(with_last_frame, _alphabet(frames.tokens), guide, options, space)]
    source, target, link, score = (arcs[x].copy() for x in ("source", "target", "link", "score"))
    whole = Lattice([], source, target, link, heat * arcs["first_pass"], arcs["lm"], arcs["graph"])
    lattice, kept = prune(whole, score, options.lattice_beam)
    is_word, word = lattice.word != NONE, np.full(len(lattice), FINAL)
    words, word[is_word] = frames.tokens.words(_spelled(space.links, lattice.word[is_word]))
    times = frames.seconds(np.stack([arcs["start"][kept], arcs["end"][kept]], 1))
    return replace(lattice, words=words, word=word, weights=frames.weights, times=times)


def _workspace(frames: int, guide: Guide, width: int) -> Workspace:
    """A frame adds at most `width` arcs, nodes and links. Room that is not used costs nothing."""
    most = (frames + 2) * width + 1
    space = Workspace(
        beam=np.empty(2 * width, HYPOTHESIS),
        successors=np.empty(2 * width * (MOST_TOKENS + 1) + 1, HYPOTHESIS),
        slots=hash_table(width * (MOST_TOKENS + 1)),
        counts=np.empty(BUCKETS + 1, np.int64),
        arcs=np.empty(most, ARC),
        forward=np.empty(most),
        states=np.empty((most, len(guide.start)), np.int64),
        log10=np.empty(most),
        links=np.empty((most, 2), np.int64),
    )
    space.forward[0], space.states[0] = 0.0, guide.start
    return space


@lru_cache(maxsize=8)
def _alphabet(tokens: Tokens) -> Alphabet:
    """With one more token: the delimiter of a last frame, which ends the last word."""
    texts = (text.decode(errors="surrogateescape") for text in tokens.texts)
    folds = [folded(text).encode(errors="surrogateescape") for text in texts]
    return Alphabet(
        np.cumsum([0, *map(len, folds), 0]),
        np.frombuffer(b"".join(folds), np.uint8),
        np.append(tokens.starts_word, True),
        np.append(tokens.is_spoken, False),
    )


@compiled
def _spelled(links: Ints, lasts: Ints) -> Ints:
    """The tokens of the spellings that end in these links, each after a WORD_BREAK."""
    place = len(lasts)
    for word in range(len(lasts)):
        link = lasts[word]
        while link != NONE:
            place, link = place + 1, links[link, 0]
    tokens = np.empty(place, np.int64)
    for word in range(len(lasts) - 1, -1, -1):
        link = lasts[word]
        while link != NONE:
            place -= 1
            tokens[place], link = links[link, 1], links[link, 0]
        place -= 1
        tokens[place] = WORD_BREAK
    return tokens


def _has_path(lattice: Lattice, path: Lattice) -> bool:
    numbers = {word: number for number, word in enumerate(lattice.words)}
    if not numbers.keys() >= set(path.words):
        return False
    said = np.array([numbers[word] for word in path.words])[path.word]
    return _spells(lattice.source, lattice.target, lattice.word, said)


@compiled
def _spells(source: Ints, target: Ints, word: Ints, said: Ints) -> bool:
    after = np.full(target[-1] + 1, -1)  # how many of the words lead to a node, if these do
    after[0] = 0
    for count in range(len(said)):
        for arc in range(len(word) - 1, -1, -1):
            if word[arc] == said[count] and after[source[arc]] == count:
                after[target[arc]] = count + 1
    return bool(after[-1] == len(said))


def _with_path(lattice: Lattice, path: Lattice) -> Lattice:
    """The path's nodes come right after the first, and its last arc leads to the last."""
    assert lattice.times is not None and path.times is not None
    numbers = {word: at for at, word in enumerate(dict.fromkeys([*lattice.words, *path.words]))}
    source, target = (x + (len(path) - 1) * (x > 0) for x in (lattice.source, lattice.target))
    return Lattice(
        list(numbers),
        np.append(path.source, source),
        np.concatenate([path.target[:-1], target[-1:], target]),
        np.append(np.array([numbers[word] for word in path.words])[path.word], lattice.word),
        np.append(path.first_pass, lattice.first_pass),
        np.append(path.lm, lattice.lm),
        np.append(path.graph, lattice.graph),
        lattice.weights,
        np.vstack([path.times, lattice.times]),
    )
