"""What users stored with a release opens whole in every later one.

Each file in `stored/` is as the first release with its format version wrote it. They are never
made again: a new version adds files beside them.
"""

import json
import shutil
from pathlib import Path

import pytest

from rescore.config import Config, Shortlist
from rescore.config.file import read_config
from rescore.lm.names import Pretrained
from rescore.lm.ngram.header import read_binary_header
from rescore.train.ngram import probing
from tests.toys import jsonl

STORED = Path(__file__).resolve().parent / "stored"
TEXT = STORED / "text.txt"
CHECKPOINT_FLAGS = (
    "--cell lstm --layers 1 --hidden 6 --embedding 4 --tied --softmax adaptive --min-count 2 "
    "--epochs 4 --batch-size 4 --dropout 0 --bptt 32 --learning-rate 0.02 --weight-decay 0.15 "
    "--clip 1 --patience 3 --seed 1"
)


@pytest.mark.parametrize(
    ("flag", "name", "perplexity", "normalization"),
    [
        ("--lm", "ngram-1.bin", 2.124697, "prose"),
        ("--lm", "ngram-1.arpa", 2.124697, "prose"),
        ("--lm", "network-1.rnn", 7.273837, "verbatim"),
        ("--lm", "ngram-2.bin", 3.257767, "verbatim"),
        ("--lm", "ngram-2.arpa", 3.257767, "verbatim"),
        ("--lm", "ngram-3.bin", 2.124697, "prose"),
        ("--lm", "ngram-3.arpa", 2.124697, "prose"),
        ("--lm", "ngram-pieces-3.bin", 3.257767, "verbatim"),
        ("--lm", "ngram-pieces-3.arpa", 3.257767, "verbatim"),
        ("--lm", "network-2.rnn", 117.5984, "verbatim"),
        ("--lm", "network-3.rnn", 8.788985, "verbatim"),
        ("--lm", "feedforward-3.rnn", 9.263716, "verbatim"),
        ("--lm", "ngram-crc.bin", 2.124697, "prose"),
        ("--lm", "network-crc.rnn", 7.273837, "verbatim"),
        ("--config", "config-1.toml", 2.675539, "prose"),
    ],
)
def test_models_score_as_they_did(rescore, flag, name, perplexity, normalization):
    result = rescore.json("ppl", TEXT, flag, STORED / name)
    assert result["perplexity"] == pytest.approx(perplexity, rel=1e-5)
    assert result["normalization"].startswith(normalization)


def test_a_config_keeps_every_setting():
    assert read_config(STORED / "config-1.toml") == Config(
        models=(STORED / "ngram-1.bin", STORED / "network-1.rnn"),
        weights=(0.7, 0.3),
        lm_scale=1.5,
        word_penalty=-0.25,
        old_lm_weight=0.125,
        unseen_words=500,
        beam=7.0,
    )


@pytest.mark.parametrize(
    ("version", "flags", "perplexity"),
    [(1, "", 7.273837), (2, "--unit char --reverse --average 0.5", 117.5984)],
)
def test_a_checkpoint_resumes(rescore, write, version, flags, perplexity):
    shutil.copy(STORED / f"checkpoint-{version}", "lm.rnn.checkpoint")
    flags = f"{CHECKPOINT_FLAGS} {flags}".split()
    result = rescore("train", "rnn", TEXT, "--valid", TEXT, "-o", "lm.rnn", *flags)
    assert "resuming from lm.rnn.checkpoint, at epoch 1.00" in result.stderr
    resumed = rescore.json("ppl", TEXT, "--lm", "lm.rnn")["perplexity"]
    assert resumed == pytest.approx(perplexity, rel=1e-3)


def test_a_config_of_version_2_keeps_every_setting():
    assert read_config(STORED / "config-2.toml") == Config(
        models=(STORED / "ngram-2.bin", STORED / "network-2.rnn", Pretrained("owner/name")),
        weights=(0.5, 0.25, 0.25),
        exponents=(-0.125, 0.0, 0.5),
        dynamic=True,
        dynamic_rule="sgd",
        dynamic_rate=0.25,
        dynamic_decay=0.5,
        cache_weight=0.125,
        posteriors=False,
        second_sweep=True,
        adapt_text=STORED / "text.txt",
        boost=STORED / "text.txt",
        boost_weight=3.0,
        shortlist=Shortlist((0.5, 0.5, 0.0), (0.25, 0.0, 0.0), 0.5, -1.0, 0.125, 500),
    )


def test_a_config_of_version_3_keeps_its_unit():
    assert read_config(STORED / "config-3.toml") == Config(
        models=(STORED / "ngram-2.bin",), word_penalty=0.25, unit="char"
    )


def test_a_run_resumes_from_its_progress(rescore, write):
    """The file holds one of the two recordings."""
    lists = {
        f"{name}-{n}": [("the cat sat", -n), ("the sat cat", -1.5)] for name in "ab" for n in (1, 2)
    }
    references = write("ref", "".join(f"{key} the cat sat\n" for key in lists))
    command = "run", write("in", jsonl(lists)), "--lm", STORED / "ngram-1.bin", "--ref", references
    command += "--dynamic", "--to", "jsonl", "--json", "-o"
    shutil.copy(STORED / "progress-1", "resumed.progress")
    resumed = rescore(*command, "resumed", "--resume")
    assert "resuming: 2 of 4 utterances are done" in resumed.stderr
    # It ends with the default weights that it began with.
    assert resumed.stdout == rescore(*command, "unbroken", "--no-cautious").stdout
    assert Path("resumed").read_text() == Path("unbroken").read_text()


def test_a_config_of_version_4_keeps_its_caution():
    assert read_config(STORED / "config-4.toml") == Config(
        models=(STORED / "ngram-1.bin",), lm_scale=0.25, word_penalty=0.5, cautious=True
    )


def test_a_config_of_version_6_keeps_its_recogniser():
    assert read_config(STORED / "config-6.toml") == Config(
        models=(STORED / "ngram-1.bin",), asr=Pretrained(STORED / "recogniser"), language="it"
    )


def test_a_model_of_the_second_rules_reads_written_forms(rescore, write):
    text = write("text", "Mr. Lee paid $9.50.\n")
    result = rescore.json("ppl", text, "--lm", STORED / "ngram-rules-2.bin")
    assert (result["tokens"], result["oov"]) == (8, 0)
    assert result["perplexity"] == pytest.approx(2.779604, rel=1e-5)


def test_a_cautious_run_resumes_with_its_reasons(rescore, write):
    """The file holds the results of recording b."""
    lists = {
        f"{name}-{n}": [("the cat sat", -n), ("the sat cat", -1.5)] for name in "ab" for n in (1, 2)
    }
    references = write("ref", "".join(f"{key} the cat sat\n" for key in lists))
    command = "run", write("in", jsonl(lists)), "--lm", STORED / "ngram-1.bin", "--ref", references
    shutil.copy(STORED / "progress-3", "out.progress")
    resumed = rescore(*command, "--json", "-o", "out", "--resume")
    assert "resuming: 2 of 4 utterances are done" in resumed.stderr
    assert json.loads(resumed.stdout)["untuned"]["reasons"] == {"small_scores": 4}
    assert Path("out").read_text().endswith("b-1 the cat sat\nb-2 the sat cat\n")


@pytest.mark.parametrize(
    ("old", "new"),
    [("ngram-1.arpa", "ngram-3.bin"), ("ngram-2.arpa", "ngram-pieces-3.bin")],
)
def test_an_old_n_gram_model_is_written_in_the_newest_version(rescore, tmp_path, old, new):
    rescore("convert-lm", STORED / old, "-o", tmp_path / new)
    assert read_binary_header(tmp_path / new) == read_binary_header(STORED / new)


def test_a_run_with_text_resumes_though_its_model_is_made_in_a_newer_version(
    rescore, write, monkeypatch
):
    """The last bit of a log differs between processors, so the stored digest is of rounded ones."""
    weights = probing._weights
    monkeypatch.setattr(probing, "_weights", lambda *x, **y: weights(*x, **y) + 0x8000 >> 16 << 16)
    lists = {f"{name}-1": [("the cat sat", -1), ("the sat cat", -1.5)] for name in "ab"}
    shutil.copy(STORED / "progress-3-text", "out.progress")
    models = "--lm", STORED / "ngram-1.bin", "--text", TEXT
    resumed = rescore("run", write("in", jsonl(lists)), *models, "-o", "out", "--resume")
    assert "resuming: 2 of 2 utterances are done" in resumed.stderr


def test_a_config_of_version_5_keeps_its_scope():
    assert read_config(STORED / "config-5-scope.toml") == Config(
        models=(STORED / "ngram-1.bin",), weights=(1.0,), adapt_text=TEXT, dynamic_scope="all"
    )


def test_a_run_resumes_with_its_corrections_and_confidences(rescore, write):
    """The file holds the results of recording b."""
    lists = {
        f"{name}-{n}": [("the cat sat", -n), ("the cap sat", -1.5)] for name in "ab" for n in (1, 2)
    }
    references = write("ref", "".join(f"{key} the cat sat\n" for key in lists))
    rules = 'version = 1\nrules = [{ heard = "sat", meant = "slept", weight = 500 }]\n'
    command = "run", write("in", jsonl(lists)), "--lm", STORED / "ngram-1.bin", "--ref", references
    command += "--corrections", write("rules.toml", rules), "--to", "jsonl", "--json", "-o", "out"
    shutil.copy(STORED / "progress-4", "out.progress")
    resumed = rescore(*command, "--resume")
    assert "resuming: 2 of 4 utterances are done" in resumed.stderr
    assert json.loads(resumed.stdout)["corrections"] == 4
    best = json.loads(Path("out").read_text().splitlines()[-1])["hypotheses"][0]
    assert [word["word"] for word in best["words"] if word["confidence"]][-1] == "slept"


@pytest.mark.parametrize(
    ("version", "third", "rates"),
    [("3-boost", "the cat cat", (20, 0)), ("5", "the cat sat", (0, 0))],
)
def test_a_run_resumes_with_its_errors_on_listed_words(rescore, write, version, third, rates):
    """Each file holds the results of recording b."""
    lists = {
        f"{name}-{n}": [("the cat sat", -n), ("the cap sat", -1.5)] for name in "ab" for n in (1, 2)
    }
    references = dict.fromkeys(lists, "the cat sat") | {"b-1": third}
    command = "run", write("in", jsonl(lists)), "--lm", STORED / "ngram-1.bin", "--json"
    command += "--ref", write("ref", "".join(f"{key} {x}\n" for key, x in references.items()))
    command += "--boost", write("names", "cat\nBingley\n"), "-o"
    shutil.copy(STORED / f"progress-{version}", "resumed.progress")
    resumed = rescore(*command, "resumed", "--resume")
    assert "resuming: 2 of 4 utterances are done" in resumed.stderr
    summary, unbroken = json.loads(resumed.stdout), json.loads(rescore(*command, "whole").stdout)
    assert (summary["b_wer"], summary["u_wer"]) == rates
    assert summary["first_pass"] == unbroken["first_pass"]
    assert summary["unmatched_phrases"] == ["Bingley"]
    assert Path("resumed").read_text() == Path("whole").read_text()
