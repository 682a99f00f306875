"""CTC prefix beam search (Hannun et al. 2014) that records a lattice of words.

A hypothesis is a node of the lattice and the word that is being spelled after it. It sums all its
alignments, and keeps those that end in a blank apart from the others. Hypotheses that end the same
word in the same frame meet in a node, which is the word-pair approximation (Ortmanns et al. 1997):
the best one goes on, and each leaves an arc.

The loop is compiled, so it takes the steps of the phrase and n-gram scorers directly.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rescore.decode.ngram import (
    EMPTY_PREFIX,
    NO_WORD,
    UNKNOWN,
    WordModel,
    log_add,
    look_ahead,
    word_logp,
)
from rescore.decode.phrases import WORD_START, PhraseTrie, follow
from rescore.decode.scorer import BREAK, Records, Spellings, find, hash_table, hashed, spell
from rescore.formats.ctc.emissions import MOST_TOKENS
from rescore.formats.ctc.tokens import WORD_BREAK
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.compiled import in_place, inlined

NONE = -1
_BUCKETS = 64
# In natural logs of the LM, chosen on wav2vec2's emissions for four LibriSpeech speakers.
_FREE_LETTERS, _LETTER_COST = 10, 2.0
_JOINING_COST = 100.0  # more than any word costs

_Hypothesis: TypeAlias = Any  # a record of this type
_HYPOTHESIS = np.dtype(
    [
        ("history", np.int64),  # a hash of the word before, and of the phrase that it is in
        ("prefix", np.int64),  # a hash of the word so far
        ("blank", np.float64),
        ("nonblank", np.float64),
        ("total", np.float64),  # of those two
        ("lookahead", np.float64),
        ("earned", np.float32),  # by phrases that ended inside the word
        ("token", np.int32),  # the last, which with the two hashes identifies it
        ("node", np.int32),
        ("word", np.int32),  # what the prefix spells
        ("phrase", np.int32),  # the node of the trie
        ("pending", np.int32),  # an unfinished character
        ("letters", np.int32),
        ("link", np.int32),  # of the last token, or of the one before while that `is_new`
        ("start", np.int32),
        ("end", np.int32),
        ("slot", np.int32),  # in the frame's hash table
        ("is_new", np.bool_),
    ],
    align=True,
)
_ARC = np.dtype(
    [(name, np.int64) for name in ("source", "target", "link")]
    + [(name, np.float64) for name in ("first_pass", "lm", "lexicon", "score")]
    + [("frames", np.int64, 2)]  # the word's first, and the one after its last
)
_NODE = np.dtype([("forward", np.float64), ("backward", np.float64), ("number", np.int64)])
_EMISSION = np.dtype([("token", np.int32), ("logp", np.float32)])


class Alphabet(NamedTuple):
    """What each token spells, without spaces, and how it marks words."""

    spellings: Spellings
    starts_word: Bools
    ends_word: Bools
    is_spoken: Bools
    marks_ends: bool  # whether any token ends a word


class Scorers(NamedTuple):
    """What steers the search."""

    model: WordModel
    trie: PhraseTrie


class Options(NamedTuple):
    """The weights and the beams, in the emissions' natural logs."""

    lm_scale: float
    word_penalty: float
    beam: float
    width: int  # hypotheses in a frame
    lattice_beam: float
    boost_scale: float = 0.0
    temperature: float = 1.0  # a path's alignments are summed as `T * log(sum(p ** (1 / T)))`
    sure: float = np.inf  # the log-probability from which a frame keeps only its best token
    recombines: bool = True  # if not, the lattice is a tree, and each path's sum is exact


class Workspace(NamedTuple):
    """The arrays of one search."""

    emissions: Records  # of this frame, best first
    beam: Records  # the live hypotheses, and then one for each node of this frame
    successors: Records
    slots: Records
    counts: Ints
    arcs: Records
    nodes: Records
    states: Ints  # for each node, the n-gram state after its best path
    log10: Floats  # room for the n-gram model's answers
    symbols: Ints  # and for a token's
    links: Ints  # spellings, as rows of the link before and a token
    breaks: Ints  # for each frame, how many of the greedy path's words are over by its start

    @classmethod
    def of(cls, breaks: Ints, alphabet: Alphabet, model: WordModel, width: int) -> "Workspace":
        """A frame adds at most `width` arcs, nodes and links. Unused room costs nothing."""
        most = (len(breaks) + 1) * width + 1
        return cls(
            emissions=np.empty(MOST_TOKENS, _EMISSION),
            beam=np.empty(2 * width, _HYPOTHESIS),
            successors=np.empty(2 * width * (MOST_TOKENS + 1) + 1, _HYPOTHESIS),
            slots=hash_table(width * (MOST_TOKENS + 1)),
            counts=np.empty(_BUCKETS + 1, np.int64),
            arcs=np.empty(most, _ARC),
            nodes=np.empty(most, _NODE),
            states=np.empty((most, len(model.start)), np.int64),
            log10=np.empty(most),
            symbols=alphabet.spellings.room(),
            links=np.empty((most, 2), np.int64),
            breaks=breaks,
        )


@in_place
def search(
    frames: tuple[Ints, Ints, Floats],
    alphabet: Alphabet,
    scorers: Scorers,
    options: Options,
    space: Workspace,
) -> tuple[int, int]:
    """Fills in the arcs of a lattice. Returns how many, and the room that `spelled` needs.

    `frames` are the arrays of `Frames`. The options' scores must be divided by the temperature.
    """
    beam, links, ends = space.beam, space.links, len(frames[0]) - 1
    _begin_word(beam[0], 0, EMPTY_PREFIX, WORD_START)
    beam[0]["token"], beam[0]["nonblank"] = NONE, -np.inf
    beam[0]["blank"] = beam[0]["total"] = space.nodes[0]["forward"] = 0.0
    for column in range(len(scorers.model.start)):
        space.states[0, column] = scorers.model.start[column]
    live: Any = np.int64(1)  # with a literal, each part would be compiled twice
    nodes, arcs, linked = live, 0 * live, 0
    for frame in range(ends + 1):
        emissions = space.emissions[: _read(frames, frame, alphabet, options, space.emissions)]
        best, size = emissions[0], live
        if len(emissions) == 1 and _is_blank(alphabet, best["token"]):  # as most frames are
            for at in range(live):
                beam[at]["total"] += best["logp"]
                beam[at]["blank"], beam[at]["nonblank"] = beam[at]["total"], -np.inf
            continue
        for place in range(len(emissions)):
            token = emissions[place]["token"]
            is_marked = alphabet.starts_word[token]
            if is_marked or (alphabet.marks_ends and alphabet.is_spoken[token]):
                floor = _score(beam[0]) + best["logp"] - emissions[place]["logp"] - options.beam
                size, arcs = _end_words(
                    live, nodes, arcs, floor, is_marked, alphabet, scorers, options, space
                )
                break
        nodes += size - live
        count = _advance(emissions, frame, live, size, alphabet, scorers, options, space)
        successors, room = space.successors[:count], beam[: options.width]
        live = _keep_best(successors, room, space.slots, space.counts, options.beam)
        for at in range(live):
            if beam[at]["is_new"]:
                links[linked, 0], links[linked, 1] = beam[at]["link"], beam[at]["token"]
                beam[at]["link"], beam[at]["is_new"] = linked, False
                linked += 1
    for at in range(live):
        last = space.arcs[arcs + at]
        _write_arc(last, beam[at], len(scorers.model.words) - 1, nodes, scorers, options, space)
        last["target"], last["frames"][0], last["frames"][1] = nodes, ends, ends
    arcs = _prune(space.arcs[: arcs + live], space.nodes[: nodes + 1], options.lattice_beam)
    length = 0
    for at in range(arcs):
        link = space.arcs[at]["link"]
        length += link != NONE
        while link != NONE:
            length, link = length + 1, links[link, 0]
    return int(arcs), length


@in_place
def spelled(arcs: Records, links: Ints, tokens: Ints) -> None:
    """Fills in the tokens of each arc that has a word, after a WORD_BREAK."""
    place = len(tokens)
    for at in range(len(arcs) - 1, -1, -1):
        link = arcs[at]["link"]
        while link != NONE:
            place -= 1
            tokens[place], link = links[link, 1], links[link, 0]
        if arcs[at]["link"] != NONE:
            place -= 1
            tokens[place] = WORD_BREAK


@inlined
def _read(
    frames: tuple[Ints, Ints, Floats],
    frame: int,
    alphabet: Alphabet,
    options: Options,
    emissions: Records,
) -> int:
    """Fills in a frame's `emissions`, and returns how many. A last delimiter ends the last word."""
    first, token, logp = frames
    if frame == len(first) - 1:
        emissions[0]["token"], emissions[0]["logp"] = len(alphabet.is_spoken) - 1, 0.0
        return 1
    low = first[frame]
    count = 1 if logp[low] >= options.sure else first[frame + 1] - low
    for at in range(count):
        emissions[at]["token"] = token[low + at]
        emissions[at]["logp"] = logp[low + at] / np.float32(options.temperature)
    return int(count)


@inlined
def _is_blank(alphabet: Alphabet, token: int) -> bool:
    return not (alphabet.starts_word[token] or alphabet.is_spoken[token])


@inlined
def _prune(arcs: Records, nodes: Records, beam: float) -> int:
    """Moves the arcs of the paths within `beam` of the best to the front. Returns how many.

    A node's `forward` becomes what its best path has lost. The best arc out of a node loses exactly
    nothing, so rounding leaves no dead end.
    """
    for at in range(len(nodes)):
        nodes[at]["forward"] = nodes[at]["backward"] = -np.inf
    nodes[0]["forward"] = nodes[-1]["backward"] = 0.0
    for at in range(len(arcs) - 1, -1, -1):
        source, onward = nodes[arcs[at]["source"]], nodes[arcs[at]["target"]]["backward"]
        source["backward"] = max(source["backward"], arcs[at]["score"] + onward)
    count, number = 0, 0
    for at in range(len(arcs)):
        source, target = nodes[arcs[at]["source"]], nodes[arcs[at]["target"]]
        score = source["forward"] + (arcs[at]["score"] + target["backward"] - source["backward"])
        if score >= -beam:
            target["forward"], arcs[count] = max(target["forward"], score), arcs[at]
            count += 1
    for at in range(len(nodes)):
        nodes[at]["number"] = number
        number += nodes[at]["forward"] > -np.inf
    for at in range(count):
        arcs[at]["source"] = nodes[arcs[at]["source"]]["number"]
        arcs[at]["target"] = nodes[arcs[at]["target"]]["number"]
    return count


@inlined
def _end_words(
    live: int,
    nodes: int,
    arcs: int,
    floor: float,
    is_marked: bool,
    alphabet: Alphabet,
    scorers: Scorers,
    options: Options,
    space: Workspace,
) -> tuple[int, int]:
    """Each new node joins the beam. Returns the beam's size, and the number of arcs.

    Unless the frame has a token that `is_marked` as a word's first, a word needs its last token.
    """
    beam, slots, states, size = space.beam, space.slots, space.states, live
    for at in range(live):
        old, arc, spare = beam[at], space.arcs[arcs], nodes + size - live
        if old["link"] == NONE or _score(old) < floor:
            continue
        if not (is_marked or alphabet.ends_word[old["token"]]):
            continue
        arcs += 1
        gain, phrase = _write_arc(
            arc, old, max(old["word"], UNKNOWN), spare, scorers, options, space
        )
        history = hashed(old["prefix"], phrase if options.recombines else old["history"])
        slot = find(slots, history)
        if slots[slot]["key"] == 0:
            slots[slot]["key"], slots[slot]["index"] = history, size
            space.nodes[spare]["forward"] = -np.inf
            size += 1
        new = beam[slots[slot]["index"]]
        node = arc["target"] = nodes + slots[slot]["index"] - live
        if old["total"] + gain > space.nodes[node]["forward"]:
            _begin_word(new, node, history, phrase)
            new["lookahead"] = options.boost_scale * scorers.trie.nodes[phrase]["advance"]
            new["token"], new["slot"] = old["token"], slot
            new["blank"] = old["blank"] + gain
            new["total"] = space.nodes[node]["forward"] = old["total"] + gain
            for column in range(states.shape[1]):
                states[node, column] = states[spare, column]
    for at in range(live, size):
        slots[beam[at]["slot"]]["key"] = 0
    return size, arcs


@inlined
def _write_arc(
    arc: Any,
    old: _Hypothesis,
    word: int,
    state: int,
    scorers: Scorers,
    options: Options,
    space: Workspace,
) -> tuple[float, int]:
    """Fills in the n-gram `state`. Returns the word's gain, and the trie's node after it."""
    model, node = scorers.model, old["node"]
    arc["source"], arc["link"] = node, old["link"]
    arc["frames"][0], arc["frames"][1] = old["start"], old["end"]
    arc["first_pass"] = old["total"] - space.nodes[node]["forward"]
    arc["lm"] = word_logp(model, space.states, node, word, state, space.log10)
    arc["lexicon"] = model.words[word]["lift"] if word else _unknown_cost(old, model, space)
    phrase, earned = follow(scorers.trie, old["phrase"], BREAK)
    gain: float = options.lm_scale * (arc["lm"] + arc["lexicon"]) + options.word_penalty
    gain += options.boost_scale * (old["earned"] + earned)
    arc["score"] = arc["first_pass"] + gain
    return gain, phrase


@inlined
def _unknown_cost(old: _Hypothesis, model: WordModel, space: Workspace) -> float:
    """To the models all unknown words are alike, so several words would run together into one."""
    if not model.has_words:
        return 0.0
    is_joined = space.breaks[old["end"] - 1] > space.breaks[old["start"]]
    return float(-_LETTER_COST * max(old["letters"] - _FREE_LETTERS, 0) - _JOINING_COST * is_joined)


@inlined
def _advance(
    emissions: Records,
    frame: int,
    live: int,
    size: int,
    alphabet: Alphabet,
    scorers: Scorers,
    options: Options,
    space: Workspace,
) -> int:
    """Gives each hypothesis each token within the beam. Returns the number of successors."""
    successors, count, floor = space.successors, 0, -np.inf
    for at in range(size):
        old, is_node = space.beam[at], at >= live
        for place in range(len(emissions)):
            token, emitted = emissions[place]["token"], emissions[place]["logp"]
            if _score(old) + emitted < floor:
                break
            starts_word, is_repeat = alphabet.starts_word[token], token == old["token"]
            is_blank = _is_blank(alphabet, token)
            starts_word |= alphabet.marks_ends and not is_blank and alphabet.ends_word[old["token"]]
            if (is_blank or is_repeat) and not is_node:
                new = _copied(old, successors, count)
                if is_blank:
                    new["blank"] = emitted + old["total"]
                else:
                    new["nonblank"], new["end"] = emitted + old["nonblank"], frame + 1
                count, floor = _offer(successors, count, space.slots, floor, options.beam)
            # A word starts at a node, unless nothing has been spelled since the last one.
            if not is_blank and (starts_word == is_node or (starts_word and old["link"] == NONE)):
                new = _copied(old, successors, count)
                new["nonblank"] = emitted + (old["blank"] if is_repeat else old["total"])
                _extend(new, token, frame, alphabet, scorers, options, space)
                count, floor = _offer(successors, count, space.slots, floor, options.beam)
    return count


@inlined
def _copied(old: _Hypothesis, successors: Records, count: int) -> _Hypothesis:
    successors[count] = old
    successors[count]["blank"] = successors[count]["nonblank"] = -np.inf
    return successors[count]


@inlined
def _extend(
    new: _Hypothesis,
    token: int,
    frame: int,
    alphabet: Alphabet,
    scorers: Scorers,
    options: Options,
    space: Workspace,
) -> None:
    if not alphabet.is_spoken[token]:  # a delimiter, which may as well be said again
        new["token"] = NONE
        return
    if new["link"] == NONE:
        new["start"] = frame
    new["token"], new["end"], new["is_new"] = token, frame + 1, True
    model, trie = scorers
    count, new["pending"] = spell(alphabet.spellings, token, new["pending"], space.symbols)
    for place in range(count):
        symbol = space.symbols[place]
        if symbol != BREAK:
            new["prefix"], new["letters"] = hashed(new["prefix"], symbol), new["letters"] + 1
        if options.boost_scale:
            new["phrase"], earned = follow(trie, new["phrase"], symbol)
            new["earned"] += earned
    best = model.unknown + _unknown_cost(new, model, space)
    if new["word"] != NO_WORD:
        new["word"], known = look_ahead(model, new["prefix"])
        best = best if new["word"] == NO_WORD else max(best, known)
    new["lookahead"] = options.lm_scale * best
    if options.boost_scale:
        bonus = new["earned"] + trie.nodes[new["phrase"]]["advance"]
        new["lookahead"] += options.boost_scale * bonus


@inlined
def _begin_word(new: _Hypothesis, node: int, history: int, phrase: int) -> None:
    new["node"], new["history"], new["prefix"], new["word"] = node, history, EMPTY_PREFIX, UNKNOWN
    new["letters"], new["lookahead"], new["link"], new["is_new"] = 0, 0.0, NONE, False
    new["phrase"], new["earned"], new["pending"] = phrase, 0.0, 0


@inlined
def _score(hypothesis: _Hypothesis) -> float:
    return float(hypothesis["total"] + hypothesis["lookahead"])


@inlined
def _offer(
    successors: Records, count: int, slots: Records, floor: float, beam: float
) -> tuple[int, float]:
    """Drops successor `count`, keeps it, or adds it to its like. Returns the count and the floor.

    The largest part of a sum gives it its node and its times.
    """
    new = successors[count]
    score = max(new["blank"], new["nonblank"]) + new["lookahead"]
    if score <= floor:
        return count, floor
    floor = max(floor, score - beam)
    key = hashed(hashed(new["prefix"], new["token"]), new["history"])
    new["slot"] = find(slots, key)
    slot = slots[new["slot"]]
    if slot["key"] == 0:
        slot["key"], slot["index"], slot["score"] = key, count, score
        return count + 1, floor
    like = successors[slot["index"]]
    blank = log_add(like["blank"], new["blank"])
    nonblank = log_add(like["nonblank"], new["nonblank"])
    if score > slot["score"]:
        successors[slot["index"]], slot["score"] = new, score
    like["blank"], like["nonblank"] = blank, nonblank
    return count, floor


@inlined
def _keep_best(
    successors: Records, kept: Records, slots: Records, counts: Ints, beam: float
) -> int:
    """Histogram pruning (Steinbiss et al. 1994) into `kept`. Returns how many, best first."""
    best, top, reach = 0, -np.inf, beam
    for at in range(len(successors)):
        each = successors[at]
        slots[each["slot"]]["key"], each["total"] = 0, log_add(each["blank"], each["nonblank"])
        if _score(each) > top:
            best, top = at, _score(each)
    if len(successors) > len(kept):
        for bucket in range(len(counts)):
            counts[bucket] = 0
        for at in range(len(successors)):
            counts[int(min((top - _score(successors[at])) / beam, 1.0) * _BUCKETS)] += 1
        buckets, within = 1, counts[0]
        while buckets < _BUCKETS and within + counts[buckets] <= len(kept):
            buckets, within = buckets + 1, within + counts[buckets]
        reach = beam * buckets / _BUCKETS
    kept[0], live = successors[best], 1
    for at in range(len(successors)):
        if at != best and top - _score(successors[at]) < reach and live < len(kept):
            kept[live] = successors[at]
            live += 1
    return live
