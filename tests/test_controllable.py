"""Generation under attribute codes, on a toy language whose attributes can be read off."""

import json
import random
import shutil
from functools import partial
from itertools import product
from operator import eq
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import rescore as package
from rescore.research.controllable import trainer
from rescore.research.controllable.model import load_controllable
from rescore.research.controllable.networks import Networks, Sentences, Sizes
from rescore.research.controllable.settings import read_labels
from rescore.research.controllable.trainer import TrainingState
from tests.test_fuzzing import ROUNDS, assert_some_are_refused

STORED = Path(__file__).resolve().parent / "stored"
NOUNS = ["food", "staff", "room", "view", "soup", "bar"]
WORDS = {
    "sentiment": {"negative": ["bad", "awful"], "positive": ["good", "great"]},
    "tense": {"past": ["was"], "present": ["is"]},
}
TINY = ("--embedding", 8, "--hidden", 8, "--latent", 2)
BRIEF = (*TINY, "--epochs", 1, "--batch-size", 160, "--wake-sleep-steps", 2)


def value_of(attribute, sentence):
    found = [x for x, words in WORDS[attribute].items() if set(words) & set(sentence.split())]
    return found[0] if len(found) == 1 else None


def reviews(count, seed):
    draw = random.Random(seed).choice
    verbs, adjectives = ["is", "was"], ["bad", "awful", "good", "great"]
    return [
        f"the {draw(NOUNS)} {draw(verbs)} {draw(['', 'very '])}{draw(adjectives)}"
        for _ in range(count)
    ]


def labelled(attribute):
    return "".join(f"{value_of(attribute, x)}\t{x}\n" for x in reviews(40, 1))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controllable")
    (folder / "text.txt").write_text("\n".join(reviews(320, 0)))
    for name in WORDS:
        (folder / f"{name}.tsv").write_text(labelled(name))
    return folder


@pytest.fixture(scope="module")
def train(folder):
    labels = (x for name in WORDS for x in ("--labels", f"{name}={folder / name}.tsv"))
    return "train", "controllable", folder / "text.txt", *labels


@pytest.fixture(scope="module")
def model(rescore, folder, train):
    flags = "--embedding 16 --hidden 24 --latent 4 --batch-size 16 --epochs 10 --free-nats 4"
    flags += " --wake-sleep-steps 20 --learning-rate 0.03"
    rescore(*train, "-o", folder / "toy.vae", *flags.split())
    return folder / "toy.vae"


def test_sentences_have_the_values_that_are_set(rescore, model):
    for sentiment, tense in product(*WORDS.values()):
        flags = "--set", f"Sentiment={sentiment.upper()}", "--set", f"tense={tense}", "--seed", 1
        lines = rescore("sample", "--lm", model, "-n", 40, *flags).stdout.splitlines()
        values = [(value_of("sentiment", x), value_of("tense", x)) for x in lines]
        assert len(values) == 40
        assert values.count((sentiment, tense)) >= 36
        assert len(set(lines)) >= 6  # words are chosen greedily, so this is z's doing


@pytest.mark.parametrize("temperature", [0, 1])
def test_varying_one_attribute_keeps_the_rest(model, temperature):
    lines = package.sample(lm=model, vary="sentiment", count=50, seed=2, temperature=temperature)
    values, sentences = zip(*(line.split("\t") for line in lines), strict=True)
    assert values == ("negative", "positive") * 50
    assert sum(value_of("sentiment", y) == x for x, y in zip(values, sentences, strict=True)) >= 90
    starts = [tuple(sentence.split()[:3]) for sentence in sentences]
    kept, by_chance = (sum(map(eq, starts[::2], starts[first::2])) for first in (1, 3))
    assert kept >= by_chance + 10
    assert len(set(starts)) >= 8


def test_a_draw_depends_only_on_the_seed_and_its_place(model):
    def drawn(**keywords):
        return package.sample(lm=model, temperature=1, **{"seed": 3} | keywords)

    varied = drawn(vary="tense", count=130)  # more than one batch
    assert [f"past\t{x}" for x in drawn(set={"tense": "past"}, count=130)] == varied[::2]
    assert drawn(vary="tense", count=2) == varied[:4] != drawn(vary="tense", count=2, seed=4)


def test_the_flags_of_other_models_apply(rescore, write, model):
    command = "sample", "--lm", model, "-n", 20, "--seed", 1
    prompted = rescore(*command, "--prompt", "THE soup", "--set", "tense=past").stdout
    assert prompted.count("THE soup was") == 20
    assert "no model knows 'zebra'" in rescore(*command, "--prompt", "the zebra").stderr
    assert rescore(*command, "--max-words", 1).stdout == "the\n" * 20
    greedy = rescore(*command).stdout
    assert rescore(*command, "--top-k", 1, "--temperature", 50).stdout == greedy
    wild = rescore(*command, "--temperature", 50).stdout
    assert wild != greedy and "<" not in wild and "\n\n" not in wild
    assert rescore(*command, "-o", "out.txt").stdout == ""
    assert Path("out.txt").read_text() == greedy


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set mood=good", "no attribute 'mood'; choose from 'sentiment', 'tense'"),
        ("--vary mood", "no attribute 'mood'"),
        ("--set tense=future", "tense has no value 'future'; choose from 'past', 'present'"),
        ("--set tense=past --vary TENSE", "both set and varied"),
        ("--set tense=past --set Tense=present", "given twice"),
        ("--set past", "NAME=VALUE"),
    ],
)
def test_unknown_attributes_and_values(rescore, model, flags, message):
    assert message in rescore.fails("sample", "--lm", model, *flags.split())


def test_a_model_is_refused_where_it_does_not_fit(rescore, write, model):
    ngram, text = STORED / "ngram-1.bin", STORED / "text.txt"
    for command in (
        ("ppl", text, "--lm", model),
        ("sample", "--lm", model, "--lm", ngram),
        ("neighbours", "food", "--lm", model),
        ("train", "rnn", text, "--valid", text, "-o", "out", "--init", model),
    ):
        assert f"{model}: a controllable model scores no text" in rescore.fails(*command)
    for flags in (("--set", "tense=past"), ("--vary", "tense")):
        assert "`train controllable`" in rescore.fails("sample", "--lm", ngram, *flags)


def test_info_describes_it(rescore, model):
    facts = rescore.json("info", model)
    assert (facts["kind"], facts["version"], facts["vocabulary"]) == ("controllable model", 1, 16)
    assert facts["checksum"] == "verified"
    assert facts["attributes"]["tense"] == pytest.approx({"past": 0.5, "present": 0.5}, abs=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "newer release"),
        ({"rules_version": 99}, "newer release"),
        ({"shape": {"embedding": 10**6, "hidden": 10**6, "latent": 1}}, "damaged"),
        ({"attributes": {"tense": {"past": 1}}}, "damaged"),
        ({"attributes": {x: dict.fromkeys(y, 0) for x, y in WORDS.items()}}, "damaged"),
    ],
)
def test_a_changed_header_is_refused(rescore, write, model, change, message):
    with safe_open(model, "pt") as file:
        header, names = json.loads(file.metadata()["rescore"]), file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
    del header["crc32"]
    save_file(tensors, "changed", {"rescore": json.dumps(header | change)})
    assert message in rescore.fails("sample", "--lm", "changed")


def test_labels_as_people_save_them(write):
    clean = read_labels("a", write("clean", "bad\tno way\nbad\tno\ngood\tyes\ngood\tyes sir\n"))
    messy = "\ufeffBAD no  way\r\n\r\n Bad\tno \r\ngood   yes\r\nGood \t yes\tsir"
    assert read_labels("a", write("messy", messy)) == clean
    assert read_labels("a", {"bad": ["no way", "no"], "Good": ["yes", "yes sir"]}) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "bad.tsv: a needs two values or more, and has none"),
        ("x\tthe food\nx\tthe bar", "has only 'x'"),
        ("label\ttext\n" + labelled("tense"), "bad.tsv:1: the value 'label' has only one sentence"),
        ("x\tthe food\nx\n", "bad.tsv:2: 'x' needs a value and a sentence"),
        ("".join(f"food {n}\tx\n" for n in range(99)), "bad.tsv:51: there are over 50 values"),
        ("x " + "food " * 501, "bad.tsv:1: a labelled sentence has at most 500 words"),
        ("x un\nx deux\ny trois\ny quatre", "no word of the sentences for a is in the text"),
    ],
    ids=range(7),
)
def test_bad_labels(rescore, write, folder, content, message):
    labels = f"a={write('bad.tsv', content)}"
    command = "train", "controllable", folder / "text.txt", "--labels", labels, "-o"
    assert message in rescore.fails(*command, "out")
    assert "would replace this" in rescore.fails(*command, "bad.tsv")


def test_damaged_labels_are_read_or_refused(write):
    path = write("labels", labelled("tense"))
    assert_some_are_refused(partial(is_read, partial(read_labels, "a")), path, path, 5 * ROUNDS)


def is_read(read, path):
    try:
        return bool(read(path))
    except package.InputError as error:
        assert error.path == path
        return False


def test_prose_from_python(write):
    text = [f"{sentence.capitalize()}." for sentence in reviews(20, 0)]
    labels = {"Mood": {"up": ["Good!", "Great, very."], "down": ["Bad.", "AWFUL"]}}
    sizes = {"embedding": 4, "hidden": 4, "epochs": 1}
    before = torch.get_rng_state()
    path = package.train_controllable(text, labels=labels, output="m", normalize=True, **sizes)
    assert torch.equal(torch.get_rng_state(), before)
    assert set(load_controllable(path).words[2:]) == set(" ".join(reviews(20, 0)).split())
    assert package.sample(lm=path, vary="mood")[1].startswith("up\t")
    with pytest.raises(package.InputError, match="every sentence has over 3 words"):
        package.train_controllable(text, labels=labels, output="m", max_words=3)


def test_a_run_stopped_after_every_step_ends_with_the_same_model(
    rescore, write, train, monkeypatch
):
    rescore(*train, *BRIEF, "-o", "whole")
    save = TrainingState.save

    def stop(state, path):
        save(state, path)
        raise package.InputError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(TrainingState, "save", stop)
        patch.setattr("rescore.research.controllable.trainer._SECONDS_BETWEEN_CHECKPOINTS", -1)
        for _ in range(2 + 2 + 2):  # the steps of the three phases
            assert "stopped" in rescore.fails(*train, *BRIEF, "-o", "resumed")
    assert "another seed" in rescore.fails(*train, *BRIEF, "-o", "resumed", "--seed", 2)
    assert "resuming" in rescore(*train, *BRIEF, "-o", "resumed").stderr
    assert Path("resumed").read_bytes() == Path("whole").read_bytes()
    assert not Path("resumed.checkpoint").exists()


def test_a_stored_model_writes_what_it_did():
    lines = package.sample(lm=STORED / "controllable-1.vae", vary="tense", count=2, seed=1)
    assert lines == [
        "past\tthe staff was very great",
        "present\tthe soup is very good",
        "past\tthe view was very great",
        "present\tthe soup is very good",
    ]


def test_a_stored_checkpoint_resumes(rescore, write, train):
    """It was written in the middle of the autoencoder's phase."""
    shutil.copy(STORED / "controllable-checkpoint-1", "out.checkpoint")
    flags = "--embedding 4 --hidden 4 --latent 2 --epochs 2 --batch-size 160 --wake-sleep-steps 0"
    flags += " --learning-rate 0.03 --word-dropout 0.1 --free-nats 8 --seed 1"
    flags += " --attribute-weight 2 --independence-weight 0.1 --sleep-weight 0.1"
    assert "at step 4" in rescore(*train[:5], *flags.split(), "-o", "out").stderr
    generator = load_controllable(Path("out")).networks.generator
    assert generator.bias.norm().item() == pytest.approx(0.33864, rel=1e-3)


def test_init_goes_on_from_a_model(rescore, write, model, train):
    command = *train[:3], *train[5:], *train[3:5], "--init", model, "-o", "more"
    rescore(*command, "--wake-sleep-steps", 2)
    old, new = (load_controllable(Path(x)).networks.generator.bias for x in (model, "more"))
    assert 0 < (old - new).abs().max() < 0.01
    assert "With --init" in rescore.fails(*command, "--hidden", 4)
    fault = rescore.fails(*train[:5], "--init", model, "-o", "more")
    assert "for tense, this model has the values 'past', 'present', but --labels has none" in fault


@pytest.fixture
def networks():
    torch.manual_seed(0)
    return Networks(12, Sizes(6, 8, 3), [2, 3])


def test_each_loss_trains_only_its_own_networks(networks):
    def trained_by(loss):
        names, weights = zip(*networks.named_parameters(), strict=True)
        found = torch.autograd.grad(loss, weights, allow_unused=True, retain_graph=True)
        return {
            x.split(".")[0] for x, y in zip(names, found, strict=True) if y is not None and y.any()
        }

    made = trainer.generate(networks, 8, 5, 1.0)
    assert list(map(trained_by, trainer.generator_losses(networks, made))) == [{"generator"}] * 2
    assert trained_by(trainer.sleep_loss(networks, made)) == {"discriminators"}
    reconstruction, divergences = trainer.autoencoder_losses(networks, made.sentences, 0)
    assert trained_by(reconstruction) == {"encoder", "generator"}
    assert trained_by(divergences.sum()) == {"encoder"}


def test_the_losses_agree_with_torchs_distributions(networks):
    made = trainer.generate(networks, 8, 5, 1.0)
    mean, log_variance = networks.encoder(made.sentences)
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
    found = trainer.autoencoder_losses(networks, made.sentences, 0)[1]
    torch.testing.assert_close(found, divergence.mean(0))
    independence = -(posterior.log_prob(made.z) + np.log(2 * np.pi) / 2).sum(1).mean()
    torch.testing.assert_close(trainer.generator_losses(networks, made)[1], independence)


def test_generation_and_training_see_the_same_logits(networks):
    condition, steps = torch.randn(6, 8), []

    def choose(logits):
        steps.append(logits)
        return torch.distributions.Categorical(logits=logits).sample()

    sentences = networks.generator.generate(condition, choose, 200)
    stepwise = torch.stack(steps, 1)[sentences.mask]
    torch.testing.assert_close(networks.generator(sentences, condition)[:, 2:], stepwise[:, 2:])


def test_padding_changes_nothing(networks):
    rows = [np.array([3, 4]), np.arange(2, 12)]
    alone, padded = (Sentences.of(each, networks.device) for each in (rows[:1], rows))
    for read in (*networks.discriminators, lambda x: networks.encoder(x)[0]):
        torch.testing.assert_close(read(padded)[:1], read(alone))
