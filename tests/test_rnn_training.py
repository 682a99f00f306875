import itertools
import random
import subprocess
import sys
import time

import pytest

from rescore.lm.neural.shape import Shape
from rescore.text.sentences import read_sentences
from rescore.train.corpus import read_corpus
from rescore.train.neural.options import Options
from rescore.train.neural.trainer import Trainer
from tests.toys import WORDS

SMALL = ("--hidden", 24, "--embedding", 16, "--dropout", 0, "--learning-rate", 0.02)


def training(toy, *flags):
    return [
        "train",
        "rnn",
        toy / "train.txt",
        "--valid",
        toy / "valid.txt",
        "-o",
        "lm.rnn",
        *SMALL,
        *flags,
    ]


@pytest.mark.parametrize("cell", ["elman", "gru", "lstm"])
def test_each_cell_learns_and_reports_progress(rescore, toy, write, cell):
    progress = rescore(*training(toy, "--cell", cell, "--epochs", 3)).stderr
    assert all(part in progress for part in ("epoch 3.00/3", "words/s", "left", "valid"))
    trigram = rescore.json("ppl", toy / "valid.txt", "--lm", toy / "lm.bin")
    network = rescore.json("ppl", toy / "valid.txt", "--lm", "lm.rnn")
    assert (network["tokens"], network["oov"]) == (trigram["tokens"], trigram["oov"])
    assert network["perplexity_without_oov"] < 1.05 * trigram["perplexity_without_oov"]


def test_context_lowers_perplexity(rescore, write):
    """Each document repeats one word, which only the sentence before can give away."""
    words = random.Random(0).choices(WORDS, k=400)
    text = write("text.txt", "\n".join(f"{word}\n" * 10 for word in words))
    rescore("train", "rnn", text, "--valid", text, "-o", "lm.rnn", *SMALL, "--epochs", 5)
    alone, in_context = (
        rescore.json("ppl", text, "--lm", "lm.rnn", flag)["perplexity"]
        for flag in ("--no-context", "--context")
    )
    assert in_context < len(WORDS) ** 0.3 < len(WORDS) ** 0.49 < alone


def test_perplexity_does_not_depend_on_the_batch(rescore, toy, monkeypatch):
    command = "ppl", toy / "valid.txt", "--lm", toy / "lm.rnn", "--lm", toy / "lm.bin"
    whole = rescore.json(*command)["perplexity"]
    monkeypatch.setattr("rescore.metrics.perplexity.BATCH_TOKENS", 17)
    assert rescore.json(*command)["perplexity"] == pytest.approx(whole, rel=1e-5)


def test_training_stops_early_and_keeps_the_best_weights(rescore, toy, write):
    nonsense = write("valid.txt", " ".join(random.Random(0).choices(WORDS, k=200)))
    progress = rescore(*training(toy, "--epochs", 30, "--patience", 1, "--valid", nonsense)).stderr
    assert "stopping early" in progress
    seen = [float(line.split()[-1]) for line in progress.splitlines() if line.startswith("epoch")]
    assert 1 < len(seen) < 30
    kept = rescore.json("ppl", nonsense, "--lm", "lm.rnn", "--raw-unk")["perplexity"]
    assert kept == pytest.approx(min(seen), abs=0.06)


def test_a_resumed_run_equals_an_unbroken_one(toy, tmp_path):
    def trainer():
        options = Options(epochs=2, batch_size=4, dropout=0.2, min_count=2)
        valid = list(read_sentences(toy / "valid.txt"))
        return Trainer(
            read_corpus([toy / "train.txt"]), valid, Shape(hidden=8, embedding=8), options
        )

    unbroken, resumed = trainer(), trainer()
    rounds = len(list(unbroken.train(tmp_path / "unbroken")))
    list(itertools.islice(trainer().train(tmp_path / "broken", checkpoint_seconds=0), 3))
    assert len(list(resumed.train(tmp_path / "broken"))) == rounds - 3
    for name, weight in unbroken.model.network.state_dict().items():
        assert weight.equal(resumed.model.network.state_dict()[name]), name


def test_a_killed_run_resumes(rescore, toy, write, tmp_path):
    command = training(toy, "--epochs", 12, "--patience", 12)
    with subprocess.Popen([sys.executable, "-m", "rescore", *map(str, command)]) as process:
        while not (tmp_path / "lm.rnn.checkpoint").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "lm.rnn").exists()
    assert "another seed" in rescore.fails(*command, "--seed", 2)
    assert "resuming" in rescore(*command).stderr
    assert (tmp_path / "lm.rnn").exists()
    assert not (tmp_path / "lm.rnn.checkpoint").exists()


def test_one_word_is_enough_to_train_on(rescore, write):
    text = write("text.txt", "hello")
    rescore("train", "rnn", text, "--valid", text, "-o", "lm.rnn", *SMALL, "--epochs", 1)
    assert rescore.json("ppl", text, "--lm", "lm.rnn")["oov"] == 0
