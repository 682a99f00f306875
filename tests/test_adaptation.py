"""`--dynamic`, `--adapt-text` and `--boost`."""

import random
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

from rescore.lm.adaptive.head import AdaptedHead
from rescore.lm.adaptive.rule import UpdateRule
from rescore.lm.adaptive.session import AdaptiveSession, TracedWords
from rescore.lm.discriminative import NgramBonuses
from rescore.lm.interface import END, Forest, WordTable
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixing, Mixture
from tests.test_models import NETWORK_WORDS, SHAPES, random_forest, random_network
from tests.toys import jsonl, scores_of, slf, toy_text

ODD = "a wall stood on a zebra"
# The second is what a recording about zebras wants, but no stored model has the word.
CLOSE_CALL = [("a wall stood on a yak", -1.0), (ODD, -1.1)]
MODELS = {"ngram": ["lm.bin"], "network": ["lm.rnn"], "both": ["lm.arpa", "lm.rnn"]}


@pytest.fixture(params=MODELS)
def models(request, toy):
    return [part for name in MODELS[request.param] for part in ("--lm", toy / name)]


@pytest.fixture
def network(toy):
    return "--lm", toy / "lm.rnn"


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_plain_step_is_the_networks_own_gradient(shape):
    model, forest = random_network(shape), random_forest(0)
    scores, weights = model.score(model.start(), forest), np.linspace(0, 1, len(forest))
    trace, learner = scores.traces[0], AdaptedHead(model.head(), UpdateRule("sgd", 0.1, 0))
    assert learner.score(trace) == pytest.approx(scores.logp[:, 0], abs=1e-4)
    learner.observe(trace, weights)

    ids = [model.vocabulary.ids.get(forest.table.spellings[word], 1) for word in forest.word]
    network, outputs = model.network, torch.tensor(model.vocabulary.output[ids])
    logp = network.logp(torch.tensor(trace.contexts[trace.rows]), outputs)
    (logp * torch.tensor(weights)).sum().backward()
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0 if weight.grad is None else 0.1 * weight.grad
    assert learner.head.vectors == pytest.approx(model.head().vectors, abs=1e-4)
    assert learner.head.bias == pytest.approx(model.head().bias, abs=1e-4)


def test_what_rms_learned_decays():
    model, forest = random_network(SHAPES["lstm"]), random_forest(0)
    trace, stored = model.score(model.start(), forest).traces[0], model.head()
    learner = AdaptedHead(stored, UpdateRule("rms", 0.1, 0.01))
    learner.observe(trace, np.ones(len(forest)))
    learned = learner.head.vectors - stored.vectors
    learner.observe(trace, np.zeros(len(forest)))
    assert np.abs(learned).max() > 0.01
    assert learner.head.vectors - stored.vectors == pytest.approx(0.99**60 * learned, abs=1e-6)


@pytest.mark.parametrize("rule", ["rms", "sgd"])
@pytest.mark.parametrize("has_network", [True, False])
def test_adapted_probabilities_sum_to_one(toy, rule, has_network):
    model = random_network(SHAPES["lstm"]) if has_network else load_model(toy / "lm.bin")
    mixture = Mixture([model], Mixing((1.0,), unseen_words=50, cache_weight=0.4))
    adaptive, forest = AdaptiveSession(mixture, UpdateRule(rule, 0.1, 0.001)), random_forest(0)
    lesson = TracedWords(forest.table, forest.word, mixture.score(mixture.start(), forest).traces)
    adaptive.study(lesson, np.zeros(len(forest)))
    adaptive.observe(lesson, np.ones(len(forest)))

    spellings = {*NETWORK_WORDS, *(toy / "train.txt").read_text().split()} - {"<unk>"}
    words = {word for word in spellings if model.knows(word)} | set(forest.table.spellings[2:])
    words |= {f"unseen{n}" for n in range(model.vocabulary_sizes[0] + 50 - len(words))}
    table = WordTable()
    labels = np.array(table.add(words))
    static = mixture.score(mixture.start(), Forest(np.full(len(labels), -1), labels, table))
    logp, recalled = adaptive.score(TracedWords(table, labels, static.traces), static.logp)
    adapted = np.exp(mixture.mix(logp, static.known, recalled))
    assert adapted.sum() == pytest.approx(1, abs=1e-4)
    assert np.abs(adapted - np.exp(mixture.mix(static.logp, static.known))).sum() > 0.01


def test_ppl_scores_before_it_learns_and_forgets_each_document(rescore, write, models):
    def perplexity(text, *flags):
        return rescore.json("ppl", write("text", text), *models, "--share-unk", *flags)[
            "perplexity"
        ]

    once, repeated = f"{ODD}\n", f"{ODD}\n" * 20
    assert perplexity(once, "--dynamic") == pytest.approx(perplexity(once), rel=1e-5)
    assert perplexity(repeated, "--dynamic") < perplexity(repeated) / 2
    twice = perplexity(f"{repeated}\n{repeated}", "--dynamic")
    assert twice == pytest.approx(perplexity(repeated, "--dynamic"), rel=1e-5)


def test_no_later_word_changes_a_dynamic_score(rescore, network):
    first = {"r-1": CLOSE_CALL, "r-2": CLOSE_CALL}
    short = scores_of(rescore, first, *network, "--dynamic")
    long = scores_of(rescore, first | {"r-3": [(ODD, 0)]}, *network, "--dynamic")
    assert short["r-2"] == pytest.approx(long["r-2"], abs=1e-4)


@pytest.mark.parametrize("rule", ["rms", "sgd"])
def test_networks_learn_without_the_cache(rescore, write, network, toy, rule):
    before, text = (toy / "lm.rnn").read_bytes(), write("text", "a wall stood\n" * 60)
    flags = "--dynamic", "--dynamic-rule", rule, "--cache-weight", 0
    static, dynamic, idle = (
        rescore.json("ppl", text, *network, *more)["perplexity"]
        for more in ((), flags, (*flags, "--dynamic-rate", 0))
    )
    assert dynamic < 0.8 * static
    assert idle == pytest.approx(static, rel=1e-5)
    assert (toy / "lm.rnn").read_bytes() == before


def test_dynamic_perplexity_does_not_depend_on_the_batch(rescore, toy, network, monkeypatch):
    command = "ppl", toy / "valid.txt", *network, "--dynamic"
    whole = rescore.json(*command)["perplexity"]
    monkeypatch.setattr("rescore.lm.chains.BATCH_TOKENS", 97)
    assert rescore.json(*command)["perplexity"] == pytest.approx(whole, rel=2e-3)


def test_run_learns_within_a_recording_only(rescore, write, models):
    lists = {"a-1": [(ODD, 0)], "a-2": CLOSE_CALL, "b-1": CLOSE_CALL, "b-2": [(ODD, 0)]}
    command = "run", write("in.jsonl", jsonl(lists)), *models, "--no-cautious"

    def zebras(*flags):
        lines = rescore(*command, *flags).stdout.splitlines()
        return [line.split()[0] for line in lines if line.endswith("zebra")]

    assert zebras() == zebras("--dynamic", "--recordings", "none") == ["a-1", "b-2"]
    assert zebras("--dynamic") == ["a-1", "a-2", "b-2"]
    assert zebras("--dynamic", "--second-sweep") == list(lists)


def test_a_second_sweep_does_not_learn_an_utterance_from_itself(rescore, network):
    lists = {"a-1": CLOSE_CALL}
    swept = scores_of(rescore, lists, *network, "--dynamic", "--second-sweep")
    assert swept["a-1"] == pytest.approx(scores_of(rescore, lists, *network)["a-1"], abs=1e-4)


def test_lattices_adapt(rescore, write, models):
    start = [[(word, 0)] for word in ODD.split()[:-1]]
    write("in/a-1.slf", slf(*start, [("zebra", 0)]))
    write("in/a-2.slf", slf(*start, [("yak", -1), ("zebra", -1.1)], [("sat", 0), ("sat", -1)]))
    assert rescore("run", "in", *models).stdout.count("zebra") == 1
    assert rescore("run", "in", *models, "--dynamic").stdout.count("zebra") == 2


def test_a_doubtful_word_teaches_less(rescore, network):
    def learned(rival, *flags):
        lists = {"a-1": [(ODD, 0), ("a wall stood on a yak", rival)], "a-2": [(ODD, 0)]}
        return scores_of(rescore, lists, *network, *plain, *flags)["a-2"][ODD]

    plain = "--dynamic", "--no-cautious"
    assert learned(-30) - learned(-0.001) == pytest.approx(np.log(2), abs=0.2)
    assert learned(-0.001, "--no-posteriors") == pytest.approx(learned(-30), abs=1e-3)


def test_references_are_reported_on_and_never_learned_from(rescore, write, network):
    lists = {
        f"{name}-{n}": each for name in "ab" for n, each in enumerate([[(ODD, 0)], CLOSE_CALL])
    }
    command = "run", write("in.jsonl", jsonl(lists)), *network, "--dynamic", "--no-cautious"
    references = write("ref", f"a-0 {ODD}\na-1 {ODD}\nb-0 {ODD}\nb-1 a wall stood on a yak\n")
    result = rescore(*command, "--ref", references)
    assert result.stdout == rescore(*command).stdout
    assert "helped 1 of 2 recordings and hurt 1; most errors added: b +1" in result.stderr
    assert rescore.json(*command, "--ref", references)["adaptation"]["by_recording"] == {
        "a": {"static": 1, "adapted": 0},
        "b": {"static": 0, "adapted": 1},
    }


def test_tune_stores_all_that_run_needs(rescore, write, models):
    generator, lists, references = random.Random(0), {}, ""
    for number, line in enumerate(filter(None, toy_text(generator, 40).splitlines())):
        key, name = f"r{number // 10}-{number}", f"name{number // 10}"
        rivals = [f"{line} {word}" for word in (name, f"stray{number}", f"waif{number}")]
        lists[key] = [(text, generator.gauss(text == rivals[0], 1)) for text in rivals]
        references += f"{key} {rivals[0]}\n"
    files = write("in.jsonl", jsonl(lists)), "--ref", write("ref", references)
    extras = "--adapt-text", write("notes", "The cat sat."), "--boost", write("names", "name1")
    Path("out").mkdir()
    tuned = rescore.json("tune", *files, *models, "--dynamic", *extras, "-o", "out/best.toml")
    config = tomllib.loads(Path("out/best.toml").read_text())
    assert (config["dynamic"], config["boost"]) == (True, "../names")
    assert config["dynamic_rate"] == tuned["dynamic_rate"] > 0
    assert tuned["errors"] < tuned["adaptation"]["static"]["errors"]
    assert rescore.json("run", *files, "--config", "out/best.toml")["errors"] == tuned["errors"]


def test_notes_prepare_every_recording(rescore, write, models):
    notes = "--adapt-text", write("notes.txt", "\ufeff# Walls\r\n\r\nA wall stood on a ZEBRA!\r\n")
    lists = write("in.jsonl", jsonl({"a-1": CLOSE_CALL, "b-1": CLOSE_CALL}))
    assert rescore("run", lists, *models, *notes).stdout == f"a-1 {ODD}\nb-1 {ODD}\n"
    command = "ppl", write("text", ODD), *models, "--share-unk"
    assert rescore.json(*command, *notes)["perplexity"] < rescore.json(*command)["perplexity"] / 2


def test_notes_alone_do_not_learn_from_the_speech(rescore, write, network):
    flags = *network, "--no-context", "--adapt-text", write("notes.txt", "the cat sat")
    scores = scores_of(rescore, {"a-1": CLOSE_CALL, "a-2": CLOSE_CALL}, *flags)
    assert scores["a-1"] == pytest.approx(scores["a-2"], abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_boost_matches_as_a_plain_search_does(seed):
    generator, table = random.Random(seed), WordTable()
    phrases = [tuple(generator.choices("abc", k=generator.randint(1, 4))) for _ in range(6)]
    bonuses = {phrase: float(len(phrase)) for phrase in phrases}
    text, boost = generator.choices("abc", k=80), NgramBonuses(bonuses)
    chain = Forest(np.arange(len(text) + 1) - 1, np.array([*table.add(text), END]), table)
    expected = [
        sum(len(each) * (tuple(text[:end][-len(each) :]) == each) for each in bonuses)
        for end in range(1, len(text) + 1)
    ]
    assert boost.score(boost.start(), chain).logp[:, 0].tolist() == [*expected, 0]


def test_a_boost_favours_whole_phrases(rescore, write, models):
    boost = "--boost", write("names", "\ufeffA\tZebra\r\n\r\nyak cheese\r\n")
    write("a-1.slf", slf([("a", 0)], [("yak", -1), ("zebra", -1.1)], [("sat", 0), ("sat", -1)]))
    lists = write(
        "b.jsonl", jsonl({"b-1": CLOSE_CALL, "c-1": [("the yak", 0), ("the zebra", -0.1)]})
    )
    command = "run", "a-1.slf", lists, *models, "--no-cautious"
    assert "zebra" not in rescore(*command).stdout
    boosted = rescore(*command, *boost).stdout
    assert boosted.lower() == f"a-1 a zebra sat\nb-1 {ODD}\nc-1 the yak\n"


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--boost", "\n", "file: the file has no words"),
        ("--boost", "cat\n" + "cat " * 33, "file:2: a phrase has at most 32 words"),
        ("--boost", b"caf\xe9", "file:1: this is not UTF-8"),
        ("--adapt-text", "...", "file: the file has no words"),
        ("--adapt-text", "cat\n" * 50_001, "train rnn --init"),
    ],
    ids=range(5),
)
def test_bad_notes_and_lists_are_one_error(rescore, write, network, flag, content, message):
    command = "run", "-", *network, flag, write("file", content)
    assert message in rescore.fails(*command, stdin=jsonl({"a-1": CLOSE_CALL}))


def test_a_flag_that_would_do_nothing_is_refused(rescore, network):
    message = rescore.fails("run", "-", *network, "--second-sweep", stdin=jsonl({"a": CLOSE_CALL}))
    assert "--second-sweep needs --dynamic" in message


def test_a_boost_outlasts_the_pruning_and_tune_can_drop_it(rescore, write, models):
    slots = [("the", 0)], [("cat", 0), ("dog", -12)], [("sat", 0), ("sat", -1)]
    boost = "--boost", write("names", "dog"), "--boost-weight", 500
    command = write("a.slf", slf(*slots)), *models, *boost
    assert rescore("run", *command).stdout == "a the dog sat\n"
    references = "--ref", write("ref", "a the cat sat\nb the cat sat")
    command = write("b.slf", slf(*slots)), *command
    assert rescore.json("tune", *command, *references, "-o", "best.toml")["errors"] == 0
    assert rescore("run", "a.slf", "--config", "best.toml").stdout == "a the cat sat\n"
