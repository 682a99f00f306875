"""CTC prefix beam search (Hannun et al. 2014) that records a lattice of words.

Hypotheses that end the same word in the same frame meet in a node, which is the word-pair
approximation (Ortmanns et al. 1997): the best one goes on, and each leaves an arc.
"""

from typing import Any, NamedTuple

import numpy as np

from rescore.arrays import Bools, Bytes, Floats, Ints
from rescore.compiled import compiled, inlined
from rescore.ctc.guide import Guide, unknown_length_logp, word_logp
from rescore.ctc.hypotheses import NONE, Hypothesis, begin_word, keep_best, offer, score_of
from rescore.ctc.lexicon import EMPTY_PREFIX, UNKNOWN, Records, find, hashed

ARC = np.dtype(
    [(name, np.int64) for name in ("source", "target", "link", "start", "end")]
    + [(name, np.float64) for name in ("first_pass", "lm", "graph", "score")]
)


class Alphabet(NamedTuple):
    """Token `i` has the bytes of `text` from `first[i]` to `first[i + 1]`, folded."""

    first: Ints
    text: Bytes
    starts_word: Bools
    is_spoken: Bools


class Options(NamedTuple):
    lm_scale: float
    word_penalty: float
    beam: float
    width: int  # hypotheses in a frame
    lattice_beam: float
    temperature: float = 1.0  # a path's alignments are summed as `T * log(sum(p ** (1 / T)))`
    recombines: bool = True  # if not, the lattice is a tree, and each path's sum is exact


class Workspace(NamedTuple):
    beam: Records  # the live hypotheses, and then one for each node of this frame
    successors: Records
    slots: Records
    counts: Ints
    arcs: Records
    forward: Floats  # for each node, the score of its best path
    states: Ints  # and the n-gram state after that path
    log10: Floats  # room for the n-gram model's answers
    links: Ints  # spellings, as rows of the link before and a token


@compiled
def search(
    frames: tuple[Ints, Ints, Floats],
    alphabet: Alphabet,
    guide: Guide,
    options: Options,
    space: Workspace,
) -> int:
    """Fills in the arcs, and returns how many. The last frame must hold only a delimiter."""
    (first, token, logp), beam, links = frames, space.beam, space.links
    begin_word(beam[0], 0, EMPTY_PREFIX)
    beam[0]["token"], beam[0]["nonblank"] = NONE, -np.inf
    beam[0]["blank"] = beam[0]["total"] = 0.0
    live: Any = np.int64(1)  # with a literal, each part would be compiled twice
    nodes, arcs, linked = live, 0 * live, 0
    for frame in range(len(first) - 1):
        low, high, size = first[frame], first[frame + 1], live
        for place in range(low, high):
            if alphabet.starts_word[token[place]]:
                floor = score_of(beam[0]) + logp[low] - logp[place] - options.beam
                size, arcs = _end_words(live, nodes, arcs, floor, guide, options, space)
                break
        nodes += size - live
        count = _advance(frames, frame, live, size, alphabet, guide, options, space)
        successors, room = space.successors[:count], beam[: options.width]
        live = keep_best(successors, room, space.slots, space.counts, options.beam)
        for at in range(live):
            if beam[at]["is_new"]:
                links[linked, 0], links[linked, 1] = beam[at]["link"], beam[at]["token"]
                beam[at]["link"], beam[at]["is_new"] = linked, False
                linked += 1
    for at in range(live):
        last = space.arcs[arcs + at]
        _write_arc(last, beam[at], len(guide.words) - 1, nodes, guide, options, space)
        last["target"], last["start"], last["end"] = nodes, len(first) - 2, len(first) - 2
    return int(arcs + live)


@inlined
def _end_words(
    live: int, nodes: int, arcs: int, floor: float, guide: Guide, options: Options, space: Workspace
) -> tuple[int, int]:
    """Each new node joins the beam. Returns the beam's size, and the number of arcs."""
    beam, slots, forward, states, size = space.beam, space.slots, space.forward, space.states, live
    for at in range(live):
        old, arc, spare = beam[at], space.arcs[arcs], nodes + size - live
        if old["link"] == NONE or score_of(old) < floor:
            continue
        arcs += 1
        gain = _write_arc(arc, old, max(old["word"], UNKNOWN), spare, guide, options, space)
        history = hashed(0 if options.recombines else old["history"], old["prefix"])
        slot = find(slots, history)
        if slots[slot]["key"] == 0:
            slots[slot]["key"], slots[slot]["index"], forward[spare] = history, size, -np.inf
            size += 1
        new = beam[slots[slot]["index"]]
        node = arc["target"] = nodes + slots[slot]["index"] - live
        if old["total"] + gain > forward[node]:
            begin_word(new, node, history)
            new["token"], new["slot"] = old["token"], slot
            new["blank"] = old["blank"] + gain
            new["total"] = forward[node] = old["total"] + gain
            for column in range(states.shape[1]):
                states[node, column] = states[spare, column]
    for at in range(live, size):
        slots[beam[at]["slot"]]["key"] = 0
    return size, arcs


@inlined
def _write_arc(
    arc: Any,
    old: Hypothesis,
    word: int,
    state: int,
    guide: Guide,
    options: Options,
    space: Workspace,
) -> float:
    """Returns what the word adds to the emissions' score, and fills in the n-gram `state`."""
    entry, node = guide.words[word], old["node"]
    arc["source"], arc["link"] = node, old["link"]
    arc["start"], arc["end"] = old["start"], old["end"]
    arc["first_pass"] = old["total"] - space.forward[node]
    arc["lm"] = word_logp(guide, space.states, node, word, state, space.log10)
    arc["graph"] = unknown_length_logp(guide, old["letters"]) if word == UNKNOWN else entry["graph"]
    gain: float = options.lm_scale * (arc["lm"] + arc["graph"] + entry["bonus"])
    gain += options.word_penalty
    arc["score"] = arc["first_pass"] + gain
    return gain


@inlined
def _advance(
    frames: tuple[Ints, Ints, Floats],
    frame: int,
    live: int,
    size: int,
    alphabet: Alphabet,
    guide: Guide,
    options: Options,
    space: Workspace,
) -> int:
    """Gives each hypothesis each token within the beam. Returns the number of successors."""
    (first, tokens, logp), successors = frames, space.successors
    count, floor = 0, -np.inf
    for at in range(size):
        old, is_node = space.beam[at], at >= live
        for place in range(first[frame], first[frame + 1]):
            token, emitted = tokens[place], logp[place]
            if score_of(old) + emitted < floor:
                break
            starts_word, is_repeat = alphabet.starts_word[token], token == old["token"]
            is_blank = not (starts_word or alphabet.is_spoken[token])
            if (is_blank or is_repeat) and not is_node:
                new = _copied(old, successors, count)
                if is_blank:
                    new["blank"] = emitted + old["total"]
                else:
                    new["nonblank"], new["end"] = emitted + old["nonblank"], frame + 1
                count, floor = offer(successors, count, space.slots, floor, options.beam)
            # A word starts at a node, unless nothing has been spelled since the last one.
            if not is_blank and (starts_word == is_node or (starts_word and old["link"] == NONE)):
                new = _copied(old, successors, count)
                new["nonblank"] = emitted + (old["blank"] if is_repeat else old["total"])
                _extend(new, token, frame, alphabet, guide, options.lm_scale)
                count, floor = offer(successors, count, space.slots, floor, options.beam)
    return count


@inlined
def _copied(old: Hypothesis, successors: Records, count: int) -> Hypothesis:
    successors[count] = old
    successors[count]["blank"] = successors[count]["nonblank"] = -np.inf
    return successors[count]


@inlined
def _extend(
    new: Hypothesis, token: int, frame: int, alphabet: Alphabet, guide: Guide, scale: float
) -> None:
    if not alphabet.is_spoken[token]:  # a delimiter, which may as well be said again
        new["token"] = NONE
        return
    if new["link"] == NONE:
        new["start"] = frame
    new["token"], new["end"], new["is_new"] = token, frame + 1, True
    for place in range(alphabet.first[token], alphabet.first[token + 1]):
        new["prefix"] = hashed(new["prefix"], alphabet.text[place])
        new["letters"] += alphabet.text[place] & 0xC0 != 0x80  # which continues a character
    best = guide.unknown + unknown_length_logp(guide, new["letters"])
    if new["word"] != NONE and new["prefix"] != EMPTY_PREFIX:
        slot = guide.prefixes[find(guide.prefixes, new["prefix"])]
        new["word"] = slot["index"] if slot["key"] else NONE
        best = max(best, slot["score"]) if slot["key"] else best
    new["lookahead"] = scale * best
