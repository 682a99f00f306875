"""The search against scoring every path on its own."""

import random
from dataclasses import replace

import numpy as np
import pytest

from rescore.batch.blocks import spoken_order
from rescore.config import Config
from rescore.formats.collection import Collection
from rescore.lattice.lattice import FINAL, RESERVED_WORDS, Lattice, Weights
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import NO_LABEL, best_words
from rescore.lattice.prune import prune
from rescore.lattice.utterance import Utterance
from rescore.lm.interface import END, WordTable
from rescore.pipeline.compose import TokenBeam, compose
from rescore.pipeline.jobs import Labelled
from rescore.pipeline.pipeline import Pipeline, Wanted, load_mixture
from tests.toys import (
    WORDS,
    best_by_words,
    check_invariants,
    jsonl,
    lm_scores,
    random_lattice,
    sentence_logp,
    with_words_at_nodes,
)

TOKENS = [*WORDS[:8], "unseen", "[noise]", "Cat,", "on-the"]
SCORED_AS = {"[noise]": [], "Cat,": ["cat"], "on-the": ["on", "the"]}


def scored_words(tokens):
    return [word for token in tokens for word in SCORED_AS.get(token, [token])]


def settings_for(toy, *names, **changes):
    return Config(
        models=tuple(toy / name for name in names), lm_scale=1.5, word_penalty=0.3, **changes
    )


def rescored(settings, lattices):
    collection = Collection(Utterance(key, lattice) for key, lattice in lattices.items())
    results = Pipeline.load(settings).rescore(spoken_order(collection, context=True))
    return {each.utterance.id: each.lattice for each in results}


def expected_totals(settings, lattice, before=()):
    mixture = load_mixture(settings)
    weights = Weights(settings.lm_scale, settings.word_penalty)
    without_lm = replace(lattice, lm=np.zeros(len(lattice)), weights=weights)
    return {
        words: total + settings.lm_scale * sentence_logp(mixture, scored_words(words), before)
        for words, total in best_by_words(without_lm).items()
    }


def paths_of(lattice):
    scores, paths = lattice.scores(), {0: [((), 0.0)]}
    for arc, (source, target) in enumerate(zip(lattice.source, lattice.target, strict=True)):
        word = tuple(lattice.spell([arc]))
        paths.setdefault(target, []).extend((x + word, y + scores[arc]) for x, y in paths[source])
    return paths[lattice.nodes - 1]


def random_list(generator):
    texts = (generator.choices(TOKENS, k=generator.randrange(5)) for _ in range(6))
    return from_nbest([Hypothesis(words, -5 * generator.random()) for words in texts])


@pytest.mark.parametrize(
    ("names", "exact"), [(["lm.bin"], False), (["lm.rnn"], True), (["lm.bin", "lm.rnn"], True)]
)
def test_unpruned_search_scores_every_path(toy, names, exact):
    generator = random.Random(0)
    lattices = {
        f"u{n}": random_lattice(generator, TOKENS, 6) if n % 3 else random_list(generator)
        for n in range(15)
    }
    for n in range(5):
        lattices[f"v{n}"] = with_words_at_nodes(random_lattice(generator, TOKENS, 6), generator)
    settings = settings_for(toy, *names, exact=exact)
    for key, result in rescored(settings, lattices).items():
        check_invariants(result)
        assert best_by_words(result) == pytest.approx(
            expected_totals(settings, lattices[key]), abs=1e-3
        )


@pytest.mark.parametrize("beam", [0, 2, 5])
def test_pruning_while_composing_equals_pruning_after(toy, beam):
    generator = random.Random(beam)
    settings = settings_for(toy, "lm.bin", old_lm_weight=0.5)
    mixture, table = load_mixture(settings), WordTable()
    labels = np.array([NO_LABEL, END, *table.add(WORDS)])
    batch = [
        Labelled(each, labels[each.word]) for each in (random_lattice(generator) for _ in range(20))
    ]
    early = compose(mixture, table, batch, TokenBeam(mixture, settings, beam, width=100))
    for near, whole in zip(early, compose(mixture, table, batch), strict=True):
        near, whole = near.rescored(mixture, settings), whole.rescored(mixture, settings)
        check_invariants(near)
        late, _ = prune(whole, whole.scores(), beam * whole.weights.unit)
        assert best_by_words(near) == pytest.approx(best_by_words(late))


def test_few_tokens_at_a_node_leave_whole_paths_with_their_scores(toy):
    generator, settings = random.Random(0), settings_for(toy, "lm.bin")
    mixture, table = load_mixture(settings), WordTable()
    labels = np.array([NO_LABEL, END, *table.add(WORDS)])
    lattices = [random_lattice(generator) for _ in range(20)]
    batch = [Labelled(each, labels[each.word]) for each in lattices]
    narrow = compose(mixture, table, batch, TokenBeam(mixture, settings, 100, width=1))
    for scored, exact, lattice in zip(
        narrow, compose(mixture, table, batch), lattices, strict=True
    ):
        whole = exact.rescored(mixture, settings)
        result, expected = scored.rescored(mixture, settings), expected_totals(settings, lattice)
        check_invariants(result)
        assert result.nodes <= lattice.nodes
        every_path = {(words, round(total, 3)) for words, total in paths_of(whole)}
        assert {(words, round(total, 3)) for words, total in paths_of(result)} <= every_path
        assert max(best_by_words(whole).values()) == pytest.approx(max(expected.values()), abs=1e-3)


def test_a_long_flat_lattice_grows_only_with_its_size(toy):
    slots, generator = 2000, np.random.default_rng(0)
    source = np.append(np.arange(slots).repeat(10), slots)
    word = np.append(np.tile(np.arange(2, 12), slots), FINAL)
    scores = -generator.random((3, len(word)))
    lattice = Lattice([*RESERVED_WORDS, *WORDS], source, source + 1, word, *scores)
    result = rescored(replace(settings_for(toy, "lm.rnn"), lm_scale=0.1), {"u": lattice})["u"]
    assert len(best_words(result)) == slots
    assert len(result) < 4 * len(lattice)


@pytest.mark.parametrize("old_weight", [0.5, -0.5, -2.0])
def test_what_stays_of_the_old_lm(toy, old_weight):
    lattice = random_lattice(random.Random(3))
    settings = settings_for(toy, "lm.bin", old_lm_weight=old_weight)
    added = replace(
        lattice, first_pass=lattice.first_pass + old_weight * (lattice.lm + lattice.graph)
    )
    result = rescored(settings, {"u": lattice})["u"]
    assert best_by_words(result) == pytest.approx(expected_totals(settings, added), abs=1e-3)


@pytest.mark.parametrize("batch_tokens", [1, 10**5])
def test_context_is_the_first_pass_in_spoken_order(toy, monkeypatch, batch_tokens):
    monkeypatch.setattr("rescore.pipeline.pipeline.BATCH_TOKENS", batch_tokens)
    generator, settings = random.Random(1), settings_for(toy, "lm.bin", "lm.rnn")
    lists = {key: random_list(generator) for key in ("a-10", "b-1", "a-2", "b-2", "a-9")}
    results = rescored(settings, lists)
    for key, earlier in {"a-2": [], "a-10": ["a-2", "a-9"], "b-1": [], "b-2": ["b-1"]}.items():
        before = [scored_words(best_words(lists[each])) for each in earlier]
        assert best_by_words(results[key]) == pytest.approx(
            expected_totals(settings, lists[key], before), abs=1e-3
        )


def test_lattices_hear_the_utterance_before(toy):
    said, lattice = ["the", "dog", "sat"], random_lattice(random.Random(2), TOKENS)
    settings = settings_for(toy, "lm.bin", "lm.rnn", exact=True)
    result = rescored(settings, {"a-2": lattice, "a-1": from_nbest([Hypothesis(said)])})["a-2"]
    assert best_by_words(result) == pytest.approx(
        expected_totals(settings, lattice, [said]), abs=1e-3
    )


def test_a_shared_prefix_is_scored_once(toy, monkeypatch):
    sizes = []
    settings = settings_for(toy, "lm.bin")
    mixture = load_mixture(settings)
    score = mixture.score
    monkeypatch.setattr(
        mixture, "score", lambda s, forest, k: sizes.append(len(forest)) or score(s, forest, k)
    )
    texts = ("the cat sat", "the cat slept", "the [noise] cat, sat")
    collection = Collection(
        [Utterance("u", from_nbest([Hypothesis(text.split()) for text in texts]))]
    )
    list(Pipeline(settings, mixture).rescore(spoken_order(collection, context=True)))
    assert sizes == [len(["the", "cat", "sat", "</s>", "slept", "</s>"])]


def test_the_beam_trades_paths_for_time_but_leaves_one(toy):
    generator = random.Random(3)
    lattices = {f"u{n}": random_lattice(generator, WORDS, 9) for n in range(20)}
    narrow, wide, exact = (
        rescored(settings_for(toy, "lm.bin", "lm.rnn", **changes), lattices)
        for changes in ({"beam": 0}, {"beam": 40}, {"exact": True})
    )
    for key in lattices:
        assert len(best_by_words(narrow[key])) == 1
        assert best_words(wide[key]) == best_words(exact[key])


@pytest.mark.parametrize("models", [("lm.bin", "lm.rnn"), ("lm.rnn",)], ids=str)
def test_a_shortened_list_keeps_its_scores_and_its_context(toy, models):
    generator, settings = random.Random(4), settings_for(toy, *models, beam=1.0)
    lists = {f"a-{number}": random_list(generator) for number in range(30)}
    collection = Collection(Utterance(key, lattice) for key, lattice in lists.items())
    search = Pipeline.load(settings, wanted=Wanted.BEST_PATH_AND_SCORES)
    whole, dropped = rescored(settings, lists), 0
    for job in search.rescore(spoken_order(collection, context=True)):
        short = job.lattice
        check_invariants(short)
        ours, expected = best_by_words(short), best_by_words(whole[job.utterance.id])
        assert ours == pytest.approx({words: expected[words] for words in ours}, abs=1e-3)
        assert tuple(best_words(job.utterance.lattice)) in ours
        dropped += len(expected) - len(ours)
    assert dropped > len(lists)


def test_only_a_plain_transcript_skips_hypotheses(rescore, toy, write):
    lists = write("in", jsonl({"u": [("on on the", 0), ("the cat sat", -1)]}))
    command = "run", lists, "--lm", toy / "lm.rnn", "--lm-scale", 5, "--beam", 0
    assert rescore(*command).stdout == "u on on the\n"
    for flags in (["--exact"], ["--mbr"], ["--beam", 6]):
        assert rescore(*command, *flags).stdout == "u the cat sat\n"
    assert len(lm_scores(rescore(*command, "--to", "jsonl").stdout)["u"]) == 2
