import itertools
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from rescore.lm.neural.shape import Shape
from rescore.lm.neural.storage import load_rnn
from rescore.parallel.executor import Layout
from rescore.text.sentences import read_sentences
from rescore.train.corpus import read_corpus
from rescore.train.neural.options import Hyperparameters
from rescore.train.neural.starting import fresh_model
from rescore.train.neural.trainer import Trainer
from rescore.train.pieces import choose_pieces, in_pieces
from tests.toys import SMALL, WORDS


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
    assert float(re.findall(r"gradient (\S+)", progress)[-1]) > 0
    radii = re.findall(r"radius (\S+)", progress)
    assert bool(radii) == (cell == "elman")
    if radii:
        matrix = load_rnn(Path("lm.rnn")).network.cells[0].recurrent_weight.detach().numpy()
        assert f"{abs(np.linalg.eigvals(matrix)).max():.2f}" in radii
    trigram = rescore.json("ppl", toy / "valid.txt", "--lm", toy / "lm.bin")
    network = rescore.json("ppl", toy / "valid.txt", "--lm", "lm.rnn")
    assert (network["tokens"], network["oov"]) == (trigram["tokens"], trigram["oov"])
    assert network["perplexity_without_oov"] < 1.05 * trigram["perplexity_without_oov"]


@pytest.mark.parametrize(
    "kind",
    [
        "feedforward --order 3",
        "feedforward --hidden 0 --direct --precision bf16",
        "conv --layers 2 --kernel 2 --precision bf16",
        "conv --layers 1 --char-cnn",
        "rnn --char-cnn --precision bf16",
    ],
)
def test_each_family_learns_adapts_and_fine_tunes(rescore, toy, write, kind):
    family, *flags = kind.split()
    text = toy / "train.txt", "--valid", toy / "valid.txt"
    rescore("train", family, *text, "-o", "lm.rnn", *SMALL, "--epochs", 2, *flags)
    trigram, network = (
        rescore.json("ppl", toy / "valid.txt", "--lm", path)["perplexity_without_oov"]
        for path in (toy / "lm.bin", "lm.rnn")
    )
    assert network < 1.1 * trigram
    notes = write("notes.txt", "the zebra sat on the mat\n" * 50)
    tuning = notes, "--valid", notes, "--init", "lm.rnn", "--learning-rate", 0.02, "-o", "new.rnn"
    rescore("train", family, *tuning)
    static, adapted, tuned = (
        rescore.json("ppl", notes, "--lm", *model)["perplexity"]
        for model in (["lm.rnn"], ["lm.rnn", "--dynamic"], ["new.rnn"])
    )
    assert max(adapted, tuned) < static / 2
    other = "conv" if family == "rnn" else "rnn"
    assert f"`train {family} --init`" in rescore.fails("train", other, *tuning)


def test_only_direct_connections_do_without_hidden_units(rescore, toy, write):
    assert "--direct" in rescore.fails(*training(toy, "--hidden", 0))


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
    monkeypatch.setattr("rescore.lm.chains.BATCH_TOKENS", 17)
    assert rescore.json(*command)["perplexity"] == pytest.approx(whole, rel=1e-5)


def test_training_stops_early_and_keeps_the_best_weights(rescore, toy, write):
    nonsense = write("valid.txt", " ".join(random.Random(0).choices(WORDS, k=200)))
    progress = rescore(*training(toy, "--epochs", 30, "--patience", 1, "--valid", nonsense)).stderr
    assert "stopping early" in progress
    seen = [float(line.split()[-1]) for line in progress.splitlines() if line.startswith("epoch")]
    assert 1 < len(seen) < 30
    kept = rescore.json("ppl", nonsense, "--lm", "lm.rnn", "--raw-unk")["perplexity"]
    assert kept == pytest.approx(min(seen), abs=0.06)


@pytest.mark.parametrize(
    "extras",
    [{}, {"weight_dropout": 0.3, "word_dropout": 0.1, "average": 0.5}],
)
def test_a_resumed_run_equals_an_unbroken_one(toy, tmp_path, extras):
    def trainer():
        options = Hyperparameters(epochs=2, batch_size=4, dropout=0.2, min_count=2, **extras)
        corpus, valid = read_corpus([toy / "train.txt"]), list(read_sentences(toy / "valid.txt"))
        model = fresh_model(corpus, Shape(hidden=8, embedding=8), options)
        return Trainer(model, corpus, valid, options)

    unbroken, resumed = trainer(), trainer()
    rounds = len(list(unbroken.train(tmp_path / "unbroken", Layout())))
    list(itertools.islice(trainer().train(tmp_path / "broken", Layout(), checkpoint_seconds=0), 3))
    assert len(list(resumed.train(tmp_path / "broken", Layout()))) == rounds - 3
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


@pytest.mark.parametrize(
    "flags",
    [
        ("--preset", "quick"),
        ("--preset", "best", "--layers", 1),
        ("--precision", "bf16"),
        ("--precision", "bf16", "--cell", "gru"),
    ],
)
def test_presets_and_precisions_learn(rescore, toy, write, flags):
    rescore(*training(toy, "--epochs", 3, *flags))
    trigram, network = (
        rescore.json("ppl", toy / "valid.txt", "--lm", path)["perplexity_without_oov"]
        for path in (toy / "lm.bin", "lm.rnn")
    )
    assert network < 1.1 * trigram


def test_an_ensemble_trains_resumes_and_beats_its_members(rescore, toy, write):
    text = toy / "train.txt", "--valid", toy / "valid.txt"
    command = "train", "ensemble", *text, "-o", "models", *SMALL, "--epochs", 1
    rescore(*command, "--networks", 1)
    assert "network1.rnn is already trained" in rescore(*command, "--networks", 2).stderr
    assert "another run" in rescore.fails(*command, "--hidden", 8)
    mixed = rescore.json("ppl", toy / "valid.txt", "--config", "models/ensemble.toml")
    alone = [
        rescore.json("ppl", toy / "valid.txt", "--lm", f"models/{name}", "--share-unk")[
            "perplexity"
        ]
        for name in ("kn5.bin", "network1.rnn", "network2.rnn")
    ]
    assert len(set(alone)) == 3
    assert mixed["perplexity"] < min(alone)


def test_members_of_an_ensemble_are_the_networks_of_their_flags(rescore, toy, write):
    text = toy / "train.txt", "--valid", toy / "valid.txt", *SMALL, "--epochs", 1
    members = ["--cell GRU --hidden 8", "--min-count 200 --untied", ""]
    command = "train", "ensemble", *text, "-o", "models"
    rescore(*command, "--member", members[0], "--member", members[1], "--networks", 3)
    for seed, flags in enumerate(members, 1):
        rescore("train", "rnn", *text, *flags.split(), "--seed", seed, "-o", "alone.rnn")
        assert Path("alone.rnn").read_bytes() == Path(f"models/network{seed}.rnn").read_bytes()
    assert len(rescore.json(*command, "--member", members[0])["weights"]) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--member", "--hiden 8"), "'--member': No such option '--hiden'"),
        (("--member", "--cell 'gru"), "'--member': No closing quotation"),
        (("--member", "", "--member", "--hidden 0"), "--hidden 0 is only for"),
        (("--member", "", "--member", "", "--networks", 1), "--networks is 1"),
    ],
)
def test_a_bad_member_is_refused_before_any_trains(rescore, toy, write, flags, message):
    text = toy / "train.txt", "--valid", toy / "valid.txt"
    assert message in rescore.fails("train", "ensemble", *text, "-o", "models", *flags)
    assert not list(Path().glob("models/*"))


@pytest.mark.parametrize("flags", [(), ("--unit", "char"), ("--reverse",)], ids=str)
def test_fine_tuning_learns_new_words_in_any_case(rescore, toy, train_toy, write, flags):
    base = train_toy(f"base{''.join(flags)}.rnn", *flags)
    before, notes = base.read_bytes(), write("notes.txt", "THE ZEBRA SAT ON THE MAT\n" * 100)
    tuning = "--init", base, "--learning-rate", 0.01
    rescore("train", "rnn", notes, "--valid", notes, *tuning, "-o", "new.rnn")
    sentence = write("sentence.txt", "the zebra sat on the mat")
    old, new = (rescore.json("ppl", sentence, "--lm", path) for path in (base, "new.rnn"))
    assert (old["oov"], new["oov"]) == (1, 0)
    assert new["perplexity"] < old["perplexity"] / 2
    assert base.read_bytes() == before


def test_fine_tuning_that_does_harm_keeps_the_stored_weights(rescore, toy, write):
    text = toy / "train.txt", "--valid", toy / "valid.txt", "--init", toy / "lm.rnn"
    rescore("train", "rnn", *text, "--learning-rate", 0.5, "--epochs", 1, "-o", "new.rnn")
    old, new = (
        rescore.json("ppl", toy / "valid.txt", "--lm", path)["perplexity_without_oov"]
        for path in (toy / "lm.rnn", "new.rnn")
    )
    assert new == pytest.approx(old, rel=1e-4)
    assert "that model's" in rescore.fails("train", "rnn", *text, "--hidden", 9, "-o", "new.rnn")
    message = rescore.fails("train", "rnn", *text, "--init", toy / "lm.bin", "-o", "new.rnn")
    assert "n-gram" in message


def test_a_missing_gpu_is_one_error(rescore, toy, write):
    assert "no device 'cuda:99'" in rescore.fails(*training(toy, "--device", "cuda:99"))
    command = "ppl", toy / "valid.txt", "--lm", toy / "lm.rnn", "--device"
    assert "no device" in rescore.fails(*command, "cuda:99")
    assert "not cpu, cuda" in rescore.fails(*command, "tpu")


def test_a_corpus_does_not_depend_on_its_chunks(toy, monkeypatch):
    def forms():
        corpus = read_corpus([toy / "train.txt", toy / "valid.txt"])
        letters = in_pieces(corpus, choose_pieces(corpus, "char"))
        others = corpus.reversed(), corpus.respelled(str.upper), corpus.restricted_to(WORDS[:5])
        return [(x.tokens.tolist(), x.counts().tolist()) for x in (corpus, letters, *others)]

    whole = forms()
    monkeypatch.setattr("rescore.train.corpus.CHUNK_TOKENS", 97)
    assert forms() == whole
