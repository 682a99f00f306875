"""`--dynamic-scope all`: the whole network learns."""

import copy
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

from rescore import Rescorer
from rescore.lm.adaptive.network import AdaptedNetwork
from rescore.lm.adaptive.rule import UpdateRule
from rescore.lm.interface import END, Forest, WordTable
from rescore.lm.pieces import WORD_END, PieceModel
from tests.test_models import NETWORK_WORDS, SHAPES, random_network
from tests.toys import lm_scores, scores_of, slf, toy_speech

ALL = "--dynamic", "--dynamic-scope", "all", "--cache-weight", 0
ODD = "a wall stood"


def chain(length, seed=0):
    table = WordTable()
    words = table.add(random.Random(seed).choices([*NETWORK_WORDS, "unseen"], k=length))
    return Forest(np.arange(length) - 1, np.array(words), table)


def weights_of(model):
    return {name: weight.clone() for name, weight in model.network.state_dict().items()}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_reading_agrees_with_scoring_and_leaves_the_stored_network(shape):
    model, text = random_network(shape), chain(12)
    stored, static = weights_of(model), model.score(model.start(), text).logp[:, 0]
    learner = AdaptedNetwork(model, UpdateRule("rms", 0.015, 0.001))
    assert learner.read(text.table, text.word[:5], None) == pytest.approx(static[:5], abs=1e-4)
    rest = Forest(text.parent[:7], text.word[5:], text.table)
    assert learner.score(rest) == pytest.approx(static[5:], abs=1e-4)
    assert learner.read(text.table, rest.word, np.ones(7)) == pytest.approx(static[5:], abs=1e-4)
    learner.forget_context()
    assert learner.score(text)[5:].sum() > static[5:].sum() + 0.1
    for name, learned in weights_of(learner.model).items():
        assert torch.equal(model.network.state_dict()[name], stored[name])
        assert (
            not name.startswith("layer") or not learned.numel() or (learned != stored[name]).any()
        )


def test_a_plain_step_is_the_slope_of_the_weighted_scores():
    model, text, weights = random_network(SHAPES["lstm"]), chain(6), np.linspace(0, 1, 6)
    learner = AdaptedNetwork(model, UpdateRule("sgd", 0.5, 0))
    learner.read(text.table, text.word, weights)
    step = weights_of(learner.model)["layer0.input_weight"] - model.network.cells[0].input_weight

    def moved(distance):
        other = copy.copy(model)
        other.network = copy.deepcopy(model.network)
        other.network.cells[0].input_weight.data += distance * step / step.norm()
        return other.score(other.start(), text).logp[:, 0] @ weights

    assert step.norm().item() == pytest.approx(0.5 * (moved(0.01) - moved(-0.01)) / 0.02, rel=0.02)


def test_what_was_learned_decays_and_more_slowly_for_rare_words():
    model, text = random_network(SHAPES["lstm"]), chain(50)
    stored, learner = weights_of(model), AdaptedNetwork(model, UpdateRule("rms", 0.015, 0.01))
    learner.read(text.table, text.word, np.ones(50))
    before = weights_of(learner.model)
    learner.read(text.table, text.word, np.zeros(50))
    layer, rare = (
        (weights_of(learner.model)[name] - stored[name]).norm()
        / (before[name] - stored[name]).norm()
        for name in ("layer1.recurrent_weight", "embedding.band2.vectors")
    )
    assert layer.item() == pytest.approx(0.99**100, rel=1e-3)
    assert layer + 0.1 < rare < 1


@pytest.mark.parametrize("rule", ["rms", "sgd"])
def test_the_highest_rate_leaves_scores_finite(rule):
    learner, text = (
        AdaptedNetwork(random_network(SHAPES["elman"]), UpdateRule(rule, 100, 0)),
        chain(640),
    )
    assert np.isfinite(learner.read(text.table, text.word, np.ones(640))).all()


def test_a_network_of_pieces_learns_words():
    inner = random_network(SHAPES["gru"])
    inner.vocabulary.ids.update({"x": 5, f"y{WORD_END}": 6})
    model, table = PieceModel(inner), WordTable()
    text = Forest(np.array([-1, 0]), np.array([*table.add(["xxy"]), END]), table)
    learner, static = (
        AdaptedNetwork(model, UpdateRule("rms", 0.015, 0)),
        model.score(model.start(), text),
    )
    assert learner.read(table, text.word, np.ones(2)) == pytest.approx(static.logp[:, 0], abs=1e-4)
    assert learner.score(text)[0] > static.logp[0, 0] + 0.1


@pytest.mark.parametrize("context", ["--context", "--no-context"])
def test_ppl_scores_before_it_learns_and_forgets_each_document(rescore, write, toy, context):
    def perplexity(text, *flags):
        command = "ppl", write("text", text), "--lm", toy / "lm.rnn", context
        return rescore.json(*command, *flags)["perplexity"]

    once, repeated = f"{ODD}\n", f"{ODD}\n" * 10
    static, dynamic = perplexity(repeated), perplexity(repeated, *ALL)
    assert perplexity(once, *ALL) == pytest.approx(perplexity(once), rel=1e-5)
    assert perplexity(repeated, *ALL, "--dynamic-rate", 1e-9) == pytest.approx(static, rel=1e-5)
    assert dynamic < perplexity(repeated, "--dynamic", "--cache-weight", 0) < static
    assert perplexity(f"{repeated}\n{repeated}", *ALL) == pytest.approx(dynamic, rel=1e-5)


def test_run_and_a_recording_score_as_ppl_does(rescore, write, toy):
    said = [ODD, "the cat sat", ODD]
    lists = {f"{name}-{n}": [(text, 0)] for name in "ab" for n, text in enumerate(said)}
    network = "--lm", toy / "lm.rnn"
    scores = [sum(each.values()) for each in scores_of(rescore, lists, *network, *ALL).values()]
    summary = rescore.json("ppl", write("text", "\n".join(said)), *network, *ALL)
    assert scores[3:] == pytest.approx(scores[:3], abs=1e-4)
    assert -sum(scores[:3]) / 12 == pytest.approx(np.log(summary["perplexity"]), abs=1e-4)
    rescorer = Rescorer.load(lm=toy / "lm.rnn", dynamic=True, dynamic_scope="all", cache_weight=0)
    recording = rescorer.recording()
    with torch.inference_mode():
        heard = [recording.rescore([text])[0].lm_score for text in said]
    assert heard == pytest.approx(scores[:3], abs=1e-4)


def test_a_lattice_is_scored_as_its_list_is(rescore, write, toy):
    texts = [f"{a} {b}" for a in ("a", "the") for b in ("wall", "cat")]
    for name in ("a-1", "a-2"):
        write(f"in/{name}.slf", slf([("a", 0), ("the", -1)], [("wall", 0), ("cat", -1)]))
    flags = "--lm", toy / "lm.rnn", *ALL, "--exact", "--second-sweep"
    rescore("convert", "in", "--to", "jsonl", "-o", "lists.jsonl")
    lattices, lists = (
        lm_scores(rescore("run", source, *flags, "--lm-scale", 1, "--to", "jsonl").stdout)
        for source in ("in", "lists.jsonl")
    )
    assert set(lattices["a-2"]) == set(texts)
    assert lattices["a-2"] == pytest.approx(lists["a-2"], abs=1e-4)


def test_notes_teach_the_whole_network_and_the_speech_does_not(rescore, write, toy):
    lists, network = (
        {"a-1": [(ODD, 0)], "a-2": [(ODD, 0)]},
        ("--lm", toy / "lm.rnn", "--no-context"),
    )
    notes = "--adapt-text", write("notes", f"{ODD}\n" * 5), *ALL[1:]
    scores = scores_of(rescore, lists, *network, *notes)
    assert scores["a-1"] == pytest.approx(scores["a-2"], abs=1e-4)
    assert scores["a-1"][ODD] > scores_of(rescore, lists, *network)["a-1"][ODD] + 0.1


def test_tune_drops_adaptation_that_gains_nothing(rescore, write, toy):
    lists, references = toy_speech(random.Random(1), [1] * 8)
    files = write("in.jsonl", lists), "--ref", write("ref", references)
    result = rescore("tune", *files, "--lm", toy / "lm.rnn", *ALL[:3], "-o", "best.toml")
    assert "adaptation gained nothing" in result.stderr
    config = tomllib.loads(Path("best.toml").read_text())
    assert (config["dynamic_rate"], config["cache_weight"]) == (0, 0)
