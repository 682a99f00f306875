"""Fine-tuning a network for the fewest word errors."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

import rescore as package
from rescore.config import Config
from rescore.config.file import read_config
from rescore.lm.interface import END, Forest, WordTable
from rescore.pipeline.pipeline import load_mixture
from rescore.train.neural.mwer import Example, MwerOptimizer
from rescore.train.neural.options import MwerSchedule
from tests.toys import SUBJECTS, VERBS, jsonl, slf

STORED = Path(__file__).resolve().parent / "stored"
MWER = ("train", "rnn", "--objective", "mwer")


def speech(seed, says=lambda subject, _: VERBS[SUBJECTS.index(subject)], count=40):
    """The toy models have no taste in verbs, and the first pass has none either."""
    generator, lists, said = random.Random(seed), {}, {}
    for number in range(count):
        key, subject = f"r{number // 4}-{number}", generator.choice(SUBJECTS)
        lists[key] = [(f"the {subject} {verb}", -generator.random()) for verb in VERBS]
        said[key] = f"the {subject} {says(subject, generator)}"
    return lists, said


def weights_of(path):
    return load_mixture(Config(models=(Path(path),))).models[0].network.state_dict()


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        ("lm.rnn", {"exponents": (0.25, -0.125)}),
        ("char.rnn", {}),
        (STORED / "feedforward-3.rnn", {"log_linear": True}),
    ],
)
def test_the_gradient_is_that_of_the_expected_errors(toy, train_toy, network, settings):
    path = (
        train_toy(network, "--unit", "char", "--epochs", 1)
        if network == "char.rnn"
        else toy / network
    )
    mixture, table = load_mixture(Config(models=(toy / "lm.bin", path), **settings)), WordTable()
    learner = MwerOptimizer(mixture, 1, table, MwerSchedule(cross_entropy=0.1))
    texts = "the cat sat", "the cat sat on", "the dog stranger", "a cat"
    said, *hypotheses = (np.array([*table.add(text.split()), END]) for text in texts)
    contexts, first_pass, errors = (
        [said[:0], hypotheses[2]],
        np.array([0, 6, 1]),
        np.array([1, 2, 3]),
    )

    def scores(context, words):
        chain = np.append(context, words)
        found = mixture.score(mixture.start(), Forest(np.arange(len(chain)) - 1, chain, table))
        return found.logp[len(context) :], found.known[len(context) :]

    def example(context):
        each = [scores(context, words) for words in hypotheses]
        totals = first_pass + 0.3 * np.array([mixture.mix(*x).sum() for x in each])
        return Example(
            context, said, hypotheses, errors, totals, 0.3, *map(np.vstack, zip(*each, strict=True))
        )

    def objective():
        costs = (
            example(x).expected_errors - 0.1 * scores(x, said)[0][:, 1].sum() for x in contexts
        )
        return sum(costs) / (2 * len(said))

    batch = list(map(example, contexts))
    bias = learner.model.network.softmax.bias  # no gradient flows into the context, nor needs to
    with torch.no_grad():
        bias += torch.linspace(-1, 1, len(bias))  # the examples are now out of date, as in training
    learner.loss(batch).backward()
    step, ends = 0.02 * bias.grad / bias.grad.norm(), []
    for change in (step, -2 * step):
        with torch.no_grad():
            bias += change
        ends.append(objective())
    assert (ends[0] - ends[1]) / 0.04 == pytest.approx(bias.grad.norm().item(), rel=0.01)
    assert all(weight.grad.any() for weight in learner.model.network.cells[0].parameters())


@pytest.mark.parametrize("weights", [{"lm_scale": 1.0}, {"lm_scale": 0.0}, None])
def test_it_learns_from_the_errors_alone(toy, write, weights):
    """Under given weights, under ones that leave the network out, and under tuned ones."""
    (lists, said), (others, truth) = speech(0), speech(1)
    models = [toy / "lm.bin", toy / "lm.rnn"]
    mixture = {"lm": models[0]}
    if weights:
        entries = "".join(f'[[models]]\npath = "{path}"\n' for path in models)
        mixture = {"config": write("c.toml", f"lm_scale = {weights['lm_scale']}\n{entries}")}
    schedule = {"cross_entropy": 0, "learning_rate": 0.01, "batch_size": 4}
    package.train_rnn(
        lists, ref=said, objective="MWER", init=models[1], output="new", **mixture, **schedule
    )
    assert read_config(Path("new.toml")).models[1].name == "new"
    before = package.run(others, ref=truth, lm=models, lm_scale=1)
    assert package.run(others, ref=truth, config="new.toml").errors < before.errors / 3


def test_it_reads_lattices_of_one_recording(rescore, toy, write):
    for number in range(10):
        write(f"in/a-{number}.slf", slf([("the", 0)], [("cat", 0)], [("slept", 0), ("sat", -1)]))
    write("ref", "".join(f"a-{number} THE CAT SAT\r\n" for number in range(9)))
    write("c.toml", f'lm_scale = 1.0\n[[models]]\npath = "{toy / "lm.rnn"}"')
    flags = "--config", "c.toml", "--learning-rate", 0.03, "--batch-size", 2
    log = rescore(*MWER, "in", "--ref", "ref", "--init", toy / "lm.rnn", "-o", "new", *flags).stderr
    assert "before training: 2 held-out errors" in log
    assert set(rescore("run", "in", "--config", "new.toml").stdout.split()[3::4]) == {"sat"}


def test_what_harms_the_held_out_recordings_is_not_kept(rescore, toy, write):
    lists, said = speech(0, lambda *_: "sat")
    said |= {key: x.replace("sat", "slept") for key, x in said.items() if key[:2] in ("r0", "r5")}
    write("ref", "".join(f"{key} {text}\n" for key, text in said.items()))
    flags = "--init", toy / "lm.rnn", "--learning-rate", 0.01, "--epochs", 9, "-o", "new"
    log = rescore(*MWER, write("in", jsonl(lists)), "--ref", "ref", *flags).stderr
    assert "the network is as it was" in log
    assert "epoch 9/9" not in log
    torch.testing.assert_close(weights_of("new"), weights_of(toy / "lm.rnn"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--objective mwer", "needs --init and --ref"),
        ("--ref ref --valid in", "--ref needs --objective mwer"),
        ("", "--valid"),
        ("--objective mwer --init net --ref ref --hidden 8", "--hidden does not go with"),
        ("--objective mwer --init ngram --ref ref", "needs a network"),
        ("--objective mwer --init reversed --ref ref", "reads left to right"),
        ("--objective mwer --init net --ref ref --config c", "must be one of these models"),
        ("--objective mwer --init net --ref ref --config c --lm ngram", "not both"),
        ("--objective mwer --init net --ref ref --config new.toml", "would replace this one"),
        ("--objective mwer --init net --ref ref", "needs two utterances"),
    ],
)
def test_a_wrong_call_gets_one_message(rescore, write, flags, message):
    for name, stored in {
        "net": "network-1.rnn",
        "reversed": "network-2.rnn",
        "ngram": "ngram-1.bin",
    }.items():
        write(name, (STORED / stored).read_bytes())
    write("in", jsonl({"a": [("the cat", -1), ("a cat", -2)]})), write("ref", "a the cat\n")
    write("c", '[[models]]\npath = "ngram"'), write("new.toml", '[[models]]\npath = "net"')
    assert message in rescore.fails("train", "rnn", "in", "-o", "new", *flags.split())
    assert not Path("new").exists()
