"""Networks skip what cannot change a plain transcript."""

import random
from dataclasses import replace

import numpy as np
import pytest

from rescore.batch.blocks import spoken_order
from rescore.config import Config
from rescore.config.file import read_config
from rescore.formats.collection import Collection
from rescore.formats.lists.jsonl import FORMAT
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.lm.interface import NO_NODES, Forest, WordTable
from rescore.lm.loading import load_model
from rescore.lm.names import Placement
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.utils import bundled
from tests.toys import WORDS, best_by_words, check_invariants, jsonl, random_lattice


def both_ways(pipeline, utterances, monkeypatch):
    """The lattices and the nodes that each model was asked for: with skipping, then without."""
    asked = np.zeros(len(pipeline.mixture.models), int)
    for column, model in enumerate(pipeline.mixture.models):

        def counted(starts, forest, keep=NO_NODES, column=column, score=model.score):
            asked[column] += len(forest) if forest.needed is None else forest.needed.sum()
            return score(starts, forest, keep)

        monkeypatch.setattr(model, "score", counted)
    for wanted in Wanted.BEST_PATH, Wanted.BEST_PATH_AND_SCORES:
        jobs, asked[:] = spoken_order(Collection(utterances), context=True), 0
        done = pipeline.reweighted(pipeline.config, wanted).rescore(jobs)
        yield [each.lattice for each in done], asked.copy()


def listed(key, *texts):
    return Utterance(key, from_nbest([Hypothesis(text.split(), score) for text, score in texts]))


@pytest.mark.parametrize("avoids_torch", [False, True])
def test_a_network_gives_the_needed_nodes_their_usual_scores(toy, avoids_torch):
    model = load_model(toy / "lm.rnn", Placement(avoids_torch=avoids_torch))
    table, generator = WordTable(), np.random.default_rng(0)
    parents = np.array([generator.integers(max(node - 4, -1), node) for node in range(200)])
    forest = Forest(parents, generator.choice(table.add(WORDS), 200), table)
    keep, after = np.array([150, 3]), Forest(np.array([~0, ~1]), forest.word[:2], table)
    whole = model.score(model.start(), forest, keep)
    for share in 0, 0.02, 0.5:
        needed = generator.random(200) < share
        part = model.score(model.start(), replace(forest, needed=needed), keep)
        assert part.logp[needed] == pytest.approx(whole.logp[needed], abs=1e-4)
        ours, expected = (model.score(each.states, after).logp for each in (part, whole))
        assert ours == pytest.approx(expected, abs=1e-4)


def test_a_decided_list_is_only_context(toy, monkeypatch):
    pipeline = Pipeline.load(Config(models=(toy / "lm.bin", toy / "lm.rnn"), lm_scale=1.0))
    utterances = [
        listed("a-1", ("the cat sat", -1), ("the cat sat", -2)),
        listed("a-2", ("on the cat", 0), ("the cat on", -500)),
        listed("a-3", ("the cat", 0), ("the sat", 0)),
    ]
    (ours, asked), (whole, _) = both_ways(pipeline, utterances, monkeypatch)
    assert asked[1] == 5  # the, cat, sat, and two ends
    assert list(map(best_words, ours)) == list(map(best_words, whole))
    assert best_by_words(ours[2]) == pytest.approx(best_by_words(whole[2]), abs=1e-4)


def test_a_model_without_weight_is_not_run(toy, monkeypatch):
    config = Config(models=(toy / "lm.bin", toy / "lm.rnn"), weights=(1.0, 0.0), lm_scale=1.0)
    generator = random.Random(0)
    utterances = [Utterance(f"a-{n}", random_lattice(generator, WORDS, 9)) for n in range(10)]
    (ours, asked), (whole, usually) = both_ways(Pipeline.load(config), utterances, monkeypatch)
    assert asked[1] == 0 < usually[1]
    for each, expected in zip(ours, whole, strict=True):
        assert best_by_words(each) == pytest.approx(best_by_words(expected))


def test_the_lighter_bundled_network_scores_only_close_contests(monkeypatch):
    config = read_config(bundled.CONFIG)
    pipeline = Pipeline.load(config, is_small_job=True)
    utterances = list(FORMAT.read(bundled.SAMPLES / "recorded.jsonl", None))
    (ours, asked), (whole, usually) = both_ways(pipeline, utterances, monkeypatch)
    assert list(map(best_words, ours)) == list(map(best_words, whole))
    assert usually[1] > asked[1] > asked[3] > 0
    for each, expected in zip(ours, whole, strict=True):
        check_invariants(each)
        if len(scores := best_by_words(each)) < len(expected := best_by_words(expected)):
            assert scores == pytest.approx({words: expected[words] for words in scores})

    flights = [listed("u", ("book a flight to denver", 0), ("book a fright to denver", -2))]
    (_, asked), _ = both_ways(
        pipeline.reweighted(replace(config, lm_scale=1)), flights, monkeypatch
    )
    assert asked[3] == asked[1] > 0  # this is like its own text

    equal = pipeline.reweighted(replace(config, weights=(0.1, 0.4, 0.1, 0.4)))
    (_, asked), _ = both_ways(equal, utterances, monkeypatch)
    assert asked[3] == asked[1]


def test_the_report_of_tuning_shows_true_scores(rescore, toy, write, monkeypatch):
    from rescore.pipeline.cascade import Cascade

    lists = write("in", jsonl({"u": [("the cat sat", 0), ("on on the", -500)]}))
    given = lists, "--lm", toy / "lm.bin", "--lm", toy / "lm.rnn", "--ref", write("ref", "u the")
    monkeypatch.delattr(Cascade, "score")
    rescore("tune", *given, "-o", "tuned.toml", "--report", "report.html")
    with pytest.raises(AttributeError):
        rescore("tune", *given, "-o", "tuned.toml")
