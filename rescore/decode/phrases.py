"""Contextual biasing: what each listed phrase is worth, and a trie that pays it.

A phrase earns its bonus letter by letter, and gives it back if the match breaks (Zhao et al.
2019). Failure links (Aho and Corasick 1975) find a phrase that begins inside another. An
apostrophe is read as a word of its own, so "Bingley's" and "d'Artagnan" hold the names.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rescore.decode.scorer import (
    APOSTROPHE,
    BREAK,
    Records,
    Spellings,
    TokenScorer,
    find,
    hash_table,
    hashed,
    spell,
)
from rescore.text.characters import split_unspaced
from rescore.text.frequency import ENGLISH, frequency, language_of
from rescore.text.normalize import plain_words
from rescore.utils.arrays import Floats, Ints
from rescore.utils.compiled import compiled, in_place, inlined

USUAL_WEIGHT = 6.0  # of `--boost-weight`
_LIST_SHARE = 0.05  # of the words that are spoken
_SHORTEST_LIST = 50  # a phrase of a shorter one is no likelier
_LATER_WORDS = 0.5  # a phrase's words go together, so all but the rarest count for less
_SAMPLE = 1000  # words, which tell the language of a list
# Of a bonus, against the recogniser's natural logs. With no LM to object, a list must push less.
_LEAST_SCALE, _SCALE_WITHOUT_LM = 0.55, 0.25
NO_SAY = 1e-6  # the LM scale at which the models only break ties

ROOT, WORD_START = 0, 1  # nodes: within a word that no phrase has, and before any word
_NODE = np.dtype(
    [(name, np.int32) for name in ("parent", "symbol", "depth", "fallback", "onward")]
    + [("earned", np.float64), ("advance", np.float64)],
    align=True,
)


def phrase_bonuses(weights: Mapping[str, float], language: str | None = None) -> dict[str, float]:
    """What each phrase of a list earns, in natural logs of the LM.

    At `USUAL_WEIGHT` it is `ln(1 + 0.05 P_list / P_general)`: what the phrase's probability gains
    if a twentieth of the speech is drawn from the list. So it shrinks for a long list and for a
    common word. Other weights scale it. Without a `language`, the list's own is taken.
    """
    words = {phrase: _words_of(phrase) for phrase in weights}
    distinct = dict.fromkeys(itertools.chain.from_iterable(words.values()))
    languages = {language} if language else {ENGLISH, language_of([*distinct][:_SAMPLE])}
    shares = np.max([[frequency(word, each) for word in distinct] for each in languages], 0)
    logs = dict(zip(distinct, np.log(shares).tolist(), strict=True))
    listed = math.log(_LIST_SHARE / max(len(weights), _SHORTEST_LIST))
    bonuses = {}
    for phrase, weight in weights.items():
        logp = [logs[word] for word in words[phrase]]
        general = _LATER_WORDS * sum(logp) + (1 - _LATER_WORDS) * min(logp, default=0.0)
        odds = listed - general
        bonuses[phrase] = weight / USUAL_WEIGHT * (max(odds, 0) + math.log1p(math.exp(-abs(odds))))
    return bonuses


def _words_of(phrase: str) -> list[str]:
    if phrase.isascii() and phrase.replace(" ", "").isalpha():  # as most of a long list are
        return phrase.split()
    return [part for word in plain_words(phrase) for part in split_unspaced(word)]


def boost_scale(own_scale: float, lm_scale: float) -> float:
    """What to multiply the bonuses by, in a lattice that came with `own_scale` and has `lm_scale`.

    A small scale of its own says that the recogniser needs little help with common language, as
    one of subwords does. It needs no less with the user's names.
    """
    least = _LEAST_SCALE if own_scale > NO_SAY else _SCALE_WITHOUT_LM
    return max(least / max(own_scale, lm_scale), 1.0) if own_scale else 1.0


class PhraseTrie(NamedTuple):
    """Phrases as paths of symbols, each with a `BREAK` at both ends.

    A node's `earned` is paid for good on arriving there. Its `advance` is the part of a bonus that
    is lent while the match lasts. A phrase that holds a shorter one earns only what that left.
    """

    nodes: Records
    children: Records  # by the hash of a node and a symbol

    @classmethod
    def of(cls, bonuses: Mapping[str, float]) -> "PhraseTrie":
        """From each phrase's text and bonus. Of phrases that read alike, the best counts."""
        phrases = Spellings.of_words(map(_spaced, bonuses))
        most = len(phrases.text) + 2
        nodes, children = np.zeros(most, _NODE), hash_table(most)
        values, symbols = np.fromiter(bonuses.values(), float), phrases.room()
        nodes = nodes[: _insert(nodes, children, phrases, values, symbols)]
        trie = cls(nodes, children)
        _link(trie, np.argsort(nodes["depth"], kind="stable"), np.zeros(len(nodes)))
        return trie

    @property
    def is_empty(self) -> bool:
        """Whether it holds no phrase."""
        return len(self.nodes) == WORD_START + 1

    def walk(self, texts: Iterable[str], text: Ints, parent: Ints, nodes: Ints) -> Floats:
        """`[steps]`: what each step earns. Step `i` reads the whole words of `texts[text[i]]`.

        It goes on from `nodes[parent[i]]`, and fills in `nodes[i]`.
        """
        spellings, bonuses = Spellings.of_words(f"{each} " for each in texts), np.zeros(len(text))
        _walk(self, spellings, text, parent, nodes, spellings.room(), bonuses)
        return bonuses

    def earned(self, texts: Collection[str]) -> Floats:
        """`[texts]`: all that each text earns."""
        nodes = np.full(len(texts) + 1, WORD_START)
        return self.walk(texts, np.arange(len(texts)), np.full(len(texts), -1), nodes)


def _spaced(phrase: str) -> str:
    """As `follow` reads it. An apostrophe at the edge of a word is only a mark."""
    return " ".join(_words_of(phrase)).replace("'", " ' ") + " "


@in_place
def _insert(
    nodes: Records, children: Records, phrases: Spellings, bonuses: Floats, symbols: Ints
) -> int:
    """Returns the number of nodes. For now, each has its best whole and part of a bonus."""
    count = WORD_START + 1
    nodes[WORD_START]["symbol"], nodes[WORD_START]["onward"] = BREAK, WORD_START
    for phrase in range(len(bonuses)):
        node = WORD_START
        for place in range(spell(phrases, phrase, 0, symbols)[0]):
            symbol = symbols[place]
            if symbol == BREAK and nodes[node]["symbol"] == BREAK:
                continue
            key = hashed(node, symbol)
            slot = children[find(children, key)]
            if slot["key"] == 0:
                slot["key"], slot["index"], nodes[node]["onward"] = key, count, node
                nodes[count]["parent"], nodes[count]["symbol"] = node, symbol
                nodes[count]["depth"] = nodes[node]["depth"] + 1
                count += 1
            node = slot["index"]
        if node != WORD_START:
            nodes[node]["earned"] = max(nodes[node]["earned"], bonuses[phrase])
            for_a_symbol = bonuses[phrase] / nodes[node]["depth"]
            while node != WORD_START:
                node = nodes[node]["parent"]
                lent = for_a_symbol * nodes[node]["depth"]
                nodes[node]["advance"] = max(nodes[node]["advance"], lent)
    return count


@in_place
def _link(trie: PhraseTrie, by_depth: Ints, so_far: Floats) -> None:
    """Adds the failure links, and takes from each bonus what the phrases inside it have earned."""
    for at in by_depth[WORD_START + 1 :]:
        node = trie.nodes[at]
        node["fallback"] = _child(trie, trie.nodes[node["parent"]]["fallback"], node["symbol"])
        fallback = trie.nodes[node["fallback"]]
        node["earned"] = max(node["earned"] - so_far[node["parent"]], fallback["earned"])
        so_far[at] = so_far[node["parent"]] + node["earned"]
        node["advance"] = max(node["advance"] - so_far[at], fallback["advance"])
        if node["onward"] != at:  # a leaf, from which the next symbol would fall back anyway
            node["onward"] = fallback["onward"]


@inlined
def _child(trie: PhraseTrie, node: int, symbol: int) -> int:
    while node != ROOT:
        slot = trie.children[find(trie.children, hashed(node, symbol))]
        if slot["key"]:
            return int(slot["index"])
        node = trie.nodes[node]["fallback"]
    return WORD_START if symbol == BREAK else ROOT


@inlined
def follow(trie: PhraseTrie, node: int, symbol: int) -> tuple[int, float]:
    """The node after one more symbol, and the bonus that it earns for good."""
    earned = 0.0
    for step in range(3 if symbol == APOSTROPHE else 1):
        each = BREAK if symbol == APOSTROPHE and step != 1 else symbol
        if each != BREAK or trie.nodes[node]["symbol"] != BREAK:
            child = trie.nodes[_child(trie, node, each)]
            node, earned = int(child["onward"]), earned + child["earned"]
    return node, earned


@in_place
def _walk(
    trie: PhraseTrie,
    texts: Spellings,
    text: Ints,
    parent: Ints,
    nodes: Ints,
    symbols: Ints,
    bonuses: Floats,
) -> None:
    for at in range(len(text)):
        node = nodes[parent[at]]
        for place in range(spell(texts, text[at], 0, symbols)[0]):
            node, earned = follow(trie, node, symbols[place])
            bonuses[at] += earned
        nodes[at] = node


class PhraseScorer(TokenScorer):
    """Pays `scale` times a trie's bonuses. A state is an unfinished character and a node."""

    def __init__(self, trie: PhraseTrie, spellings: Spellings, scale: float = 1.0) -> None:
        self.trie, self.spellings, self.scale = trie, spellings, scale

    def start(self) -> Ints:
        return np.array([[0, WORD_START]])

    def advance(self, states: Ints, tokens: Ints) -> tuple[Floats, Ints]:
        gains, after = _advance(self.trie, self.spellings, *self.spellings.checked(states, tokens))
        return self.scale * gains, after

    def finish(self, states: Ints) -> Floats:
        space = Spellings.of([b" "])
        gains, after = _advance(self.trie, space, *space.checked(states, 0 * states[:, :1]))
        unfinished: Floats = self.trie.nodes["advance"][after[:, 0, 1]]
        return self.scale * (gains[:, 0] - unfinished)


@compiled
def _advance(
    trie: PhraseTrie, spellings: Spellings, states: Ints, tokens: Ints
) -> tuple[Floats, Ints]:
    beams, candidates = tokens.shape
    gains, after = np.empty((beams, candidates)), np.empty((beams, candidates, 2), np.int64)
    symbols = np.empty(spellings.most_symbols, np.int64)
    for beam in range(beams):
        for at in range(candidates):
            count, after[beam, at, 0] = spell(spellings, tokens[beam, at], states[beam, 0], symbols)
            node = states[beam, 1]
            gain = -trie.nodes[node]["advance"]
            for place in range(count):
                node, earned = follow(trie, node, symbols[place])
                gain += earned
            gains[beam, at], after[beam, at, 1] = gain + trie.nodes[node]["advance"], node
    return gains, after
