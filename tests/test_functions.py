"""Each command as a Python function."""

import inspect
import json
import logging
import os
import random
import re
from pathlib import Path

import click
import pytest
import torch

import rescore as package
from rescore import InputError
from rescore.cli import main
from tests.toys import toy_speech

LISTS = {"a-1": [("the cat the sat", -1.0), ("the cat sat", -1.1)], "a-2": ["the dog slept"]}
SAID = {"a-1": "the cat sat", "a-2": "the dog sat"}


def commands():
    for name in main.list_commands(None):
        command = main.get_command(None, name)
        if isinstance(command, click.Group):
            yield from ((f"{name}_{each}", x) for each, x in command.commands.items())
        else:
            yield {"ppl": "perplexity"}.get(name, name.replace("-", "_")), command


@pytest.mark.parametrize(
    ("name", "command"), list(commands()), ids=lambda x: x if isinstance(x, str) else ""
)
def test_each_flag_is_a_keyword(name, command):
    assert name in package.__all__
    function = getattr(package, name)
    flags = {x.opts[-1].lstrip("-").replace("-", "_") for x in command.params} - {"json"}
    assert {each.rstrip("_") for each in inspect.signature(function).parameters} == flags
    assert all(
        x.name in function.__doc__
        for x in command.params
        if x.name in flags and x.opts[0][0] == "-"
    )


def test_a_whole_experiment_equals_the_commands(rescore, write, toy, capfd, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rescore"), "handlers", [])  # a command left its own
    lists, references = toy_speech(random.Random(0), [8, 8])
    write("dev.jsonl", lists), write("dev.txt", references)
    package.train_ngram([toy / "train.txt"], output="kn5.bin", order=5)
    tuned = package.tune(["dev.jsonl"], ref="dev.txt", lm=["kn5.bin"], output="best.toml")
    summary = package.run(["dev.jsonl"], config="best.toml", ref="dev.txt", output="out.txt")
    assert capfd.readouterr() == ("", "")
    assert summary.wer == package.wer("dev.txt", "out.txt").wer == tuned.wer
    assert summary.first_pass.errors == summary["first_pass"]["errors"]
    assert tuned == rescore.json(
        "tune", "dev.jsonl", "--ref", "dev.txt", "--lm", "kn5.bin", "-o", "c"
    )
    assert Path("c").read_bytes() == Path("best.toml").read_bytes()
    assert summary == rescore.json("run", "dev.jsonl", "--config", "c", "--ref", "dev.txt")


@pytest.mark.parametrize(
    ("inputs", "ref"),
    [
        (LISTS, SAID),
        (LISTS, list(SAID.values())),
        (list(LISTS.values()), list(SAID.values())),
        ([{"id": key, "hypotheses": each} for key, each in LISTS.items()], SAID),
    ],
)
def test_data_in_memory_serves_as_input(toy, inputs, ref):
    config = {"lm_scale": 1, "models": [{"path": toy / "lm.bin"}]}
    summary = package.run(inputs, ref=ref, config=config, boost=["the dog"])
    assert list(summary.transcripts.values()) == ["the cat sat", "the dog slept"]
    assert (summary.errors, summary.first_pass.errors, summary.words) == (1, 2, 6)


def test_text_in_memory(write):
    sentences = ["the cat sat", "the dog sat", "", "a cat slept"]
    from_file = package.train_ngram(write("a text.txt", "\n".join(sentences)), output="a.arpa")
    for texts in (sentences, [sentences], iter(sentences), ["a text.txt"]):
        assert package.train_ngram(texts, output="b.arpa").read_text() == from_file.read_text()
    result = package.perplexity(["the cat ran"], lm="a.arpa", per="word")
    assert [each.oov for each in result.scores] == [False, False, True, False]
    assert package.wer(["a b c", "d"], ["a x c", ""]).errors == 2


def test_a_list_of_transcripts_takes_the_other_sides_ids(write):
    file, heard = write("ref", "a-1 the cat sat\na-2 the dog sat\n"), ["the cat sat", "the dog"]
    for said in (SAID, file):
        assert package.wer(said, heard).deletions == package.wer(heard, said).insertions == 1
        assert package.wer(heard, said, against=heard).against.errors == 0
        assert package.wer(said, said, against=heard).against.errors == 1


def test_a_set_serves_as_lines(toy, write):
    package.train_ngram(["a b c"], output="lm.bin", vocab={"a", "b"})
    assert package.perplexity(["a b c"], lm="lm.bin").oov == 1
    summary = package.run(LISTS, lm=toy / "lm.bin", boost={"zed", "the dog"})
    assert (summary.listed_phrases, summary.unmatched_phrases) == (2, ["zed"])


def test_data_in_memory_needs_no_names_that_a_file_would(toy):
    lists = {"my talk.wav": ["the cat sat"]}
    expected = {"my talk.wav": "the cat sat"}
    assert package.run(lists, lm=toy / "lm.bin", ref=expected).transcripts == expected
    assert package.convert(lists).transcripts == expected
    assert package.info(lists).path == "-"


def test_the_other_functions(toy, write):
    models = [toy / "lm.bin", toy / "lm.rnn"]
    assert sum(package.mix(toy / "valid.txt", lm=models, output="m.toml").weights) == pytest.approx(
        1
    )
    assert package.info("m.toml").kind == "config"
    assert package.sample(config="m.toml", count=2, seed=1) == package.sample(
        config="m.toml", count=2, seed=1
    )
    assert len(package.neighbours("cat", lm=toy / "lm.rnn", count=3).neighbours) == 3
    other = package.train_ngram(["red green blue", "blue red"], output="colours.bin")
    [record] = package.classify(["red blue"], class_={"pets": models[0], "colours": other})
    assert record.class_ == "colours"
    assert package.convert(LISTS).transcripts["a-1"] == "the cat the sat"


def test_bundled_names_a_model_anywhere(rescore):
    assert rescore.json("info", "bundled:english.bin")["order"] == 4
    assert package.perplexity(["it was so"], lm="bundled:english.bin").oov == 0
    assert package.info("bundled:default.toml").kind == "config"


def test_a_call_leaves_the_process_as_it_was(toy, write):
    def state():
        return torch.get_num_threads(), dict(os.environ), torch.get_rng_state().tolist()

    before = state()
    package.run(LISTS, lm=toy / "lm.rnn", threads=torch.get_num_threads() + 1)
    package.train_rnn(
        ["a b", "b a"], valid=["a b"], output="lm.rnn", hidden=4, embedding=4, epochs=1
    )
    assert state() == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: package.run(LISTS, lm_weight=1), "unknown setting 'lm_weight'"),
        (lambda: package.run(LISTS, beam=-1), "beam must be a number, 0 or more"),
        (lambda: package.run(LISTS, "ref.txt"), "run takes inputs by place"),
        (lambda: package.run({"u": [7]}), "inputs['u'][0] must be a text"),
        (lambda: package.run({"u": [("a", "b")]}), "inputs:1: hypotheses[0].score must be"),
        (lambda: package.tune(LISTS, ref=SAID), "output is required"),
        (lambda: package.convert(LISTS, output=""), "this is a folder"),
        (lambda: package.wer(["a", "b"], ["a"]), "hyp has 1 transcripts, for 2 utterances"),
        (lambda: package.train_ngram(["my text.txt"], output="a.bin"), "my text.txt: No such file"),
        (lambda: package.train_ngram([["a", 1]], output="a.bin"), "texts must be a path or a list"),
    ],
)
def test_bad_arguments(write, call, message):
    with pytest.raises(InputError, match=re.escape(message)):
        call()


def test_a_result_is_its_json(toy):
    summary = package.run(LISTS, lm=toy / "lm.bin")
    assert json.loads(json.dumps(summary)) == summary
    with pytest.raises(AttributeError, match="no 'wer'"):
        _ = summary.wer
