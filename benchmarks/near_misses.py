"""What near misses do with a list that fits the speech, and with one that does not.

python -m benchmarks.near_misses PART DATA

PART is sets, for lists, or constants, for lone transcripts. A set's own list has the runs of rare
words in its references. The unrelated one has those of the other sets, but for any that it has too.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from rapidfuzz.distance import Levenshtein

import rescore
from benchmarks.measure import EXISTING, print_header, print_row
from benchmarks.untuned import files_of, read
from rescore.lattice.nbest import totals
from rescore.lm.neural.storage import load_rnn
from rescore.parallel.resources import reuse_freed_memory
from rescore.pipeline.correction.near_misses import Constants, NearMisses
from rescore.pipeline.correction.rules import plain
from rescore.pipeline.weighting import END_TO_END_WEIGHTS
from rescore.text.names import Names
from rescore.utils import bundled
from rescore.utils.arrays import Ints

SETS = ("wsj", "swbd", "cv", "ls_clean", "atis")
UTTERANCES, COMMON_WORDS, UNRELATED = 800, 10_000, 1_000
HARM = 10  # an error that an unrelated list adds counts as this many
_TRIED = range(13, 26, 2), (40, 50, 60, 70), (0, 4, 8), (2, 3, 4), (2, 4, 6), [Constants().real]
GRID = np.array(list(itertools.product(*_TRIED)))
Speech = tuple[list[list[tuple[str, float]]], list[str]]  # lists, and their references


def _speech(data: Path) -> dict[str, Speech]:
    sets = {x: list(itertools.islice(read(files_of(data, x)[0]), UTTERANCES)) for x in SETS}
    return {
        name: ([list(totals(x.lattice)) for x in each], [x.reference for x in each])
        for name, each in sets.items()
    }


def _phrase_lists(speech: dict[str, Speech]) -> dict[str, tuple[list[str], list[str]]]:
    vocabulary = load_rnn(bundled.CONFIG.with_name("modern.rnn")).vocabulary
    common = {vocabulary.words[at] for at in np.argsort(-vocabulary.counts)[:COMMON_WORDS]}

    def rare_runs(text: str) -> Iterator[str]:
        runs = itertools.groupby(plain(text.split()), lambda x: x.isalpha() and x not in common)
        return (" ".join(run) for is_rare, run in runs if is_rare)

    own = {name: {x for y in said for x in rare_runs(y)} for name, (_, said) in speech.items()}
    others = {name: sorted(set().union(*own.values()) - phrases) for name, phrases in own.items()}
    chance = np.random.default_rng(0)
    return {x: (sorted(own[x]), chance.permutation(others[x])[:UNRELATED].tolist()) for x in own}


def sets(speech: dict[str, Speech]) -> None:
    print_header(["Set", "Phrases", "Own list", "With near misses", "Unrelated", "With"])
    for name, phrase_lists in _phrase_lists(speech).items():
        lists, said = speech[name]
        errors = (
            rescore.run(lists, ref=said, boost=phrases, near_misses=near_misses).errors
            for phrases, near_misses in itertools.product(phrase_lists, (False, True))
        )
        print_row(name, len(phrase_lists[0]), *errors)


def constants(speech: dict[str, Speech]) -> None:
    """Each set gets the constants that suit the others."""
    rescorer = rescore.Rescorer.load()
    changes = np.array(
        [
            [_changes(speech[name], phrases, rescorer) for phrases in phrase_lists]
            for name, phrase_lists in _phrase_lists(speech).items()
        ]
    )
    costs = changes[:, 0] + HARM * changes[:, 1].clip(0)
    print_header(["Set left out", *Constants._fields, "Change, own list", "Unrelated"])
    for at, name in enumerate(SETS):
        best = np.delete(costs, at, 0).sum(0).argmin()
        print_row(name, *GRID[best], *changes[at, :, best])
    print_row("none", *GRID[best := costs.sum(0).argmin()], *changes[:, :, best].sum(0))
    default = GRID.tolist().index(list(Constants()))
    print_row("the defaults", *GRID[default], *changes[:, :, default].sum(0))


def _changes(speech: Speech, phrases: list[str], rescorer: rescore.Rescorer) -> Ints:
    """In errors, for each of the constants. Of near misses that overlap, the best is taken."""
    finder, weights = NearMisses(Names(phrases), lambda _: 0.0), END_TO_END_WEIGHTS
    changes, offers = np.zeros(len(GRID), int), []
    for ((text, _), *_), said in zip(*speech, strict=True):
        if found := finder.find([tokens := tuple(text.split())])[0]:
            others = [[*tokens[: x.start], *x.written, *tokens[x.end :]] for x, *_ in found]
            offers.append((plain(said.split()), found, [tokens, *others]))
    rescored = rescorer.rescore_batch([" ".join(x) for x in texts] for *_, texts in offers)
    for (said, found, texts), results in zip(offers, rescored, strict=True):
        by_text = {each.text: each.lm_score for each in results}
        penalty = weights.word_penalty / weights.lm_scale
        scores = np.array([by_text[" ".join(x)] + penalty * len(x) for x in texts])
        errors = np.array([Levenshtein.distance(plain(x), said) for x in texts])
        gains = np.array(
            [(GRID @ x.features - finder.crowding).clip(max=x.most_weight) for x in found]
        )
        gains += (scores[1:] - scores[0])[:, None]  # [near misses, constants]
        starts, ends = np.array([x[:2] for x, *_ in found]).T
        overlaps = (starts[:, None] < ends) & (ends[:, None] > starts)
        while (is_taken := gains.max(0) > 0).any():
            best = gains.argmax(0)
            changes += (errors[1:] - errors[0])[best] * is_taken
            gains[overlaps[:, best]] = 0
    return changes


_PARTS = {each.__name__: each for each in (sets, constants)}


@click.command()
@click.argument("part", type=click.Choice(list(_PARTS)))
@click.argument("data", type=EXISTING)
def main(part: str, data: Path) -> None:
    reuse_freed_memory()
    _PARTS[part](_speech(data))


if __name__ == "__main__":
    main()
