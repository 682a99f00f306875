"""A tiny package, installed as pip would leave it, adds formats and models."""

import json
import math
import random
import re
import sys
from pathlib import Path

import pytest

from rescore import InputError, Rescorer
from rescore.utils import plugins
from tests.test_api import ROOT
from tests.toys import jsonl, scores_of, slf, toy_speech

ENTRY_POINTS = """
[rescore.formats]
tsv = tiny_manual
jsonl = tiny_absent
mute = tiny_models

[rescore.models]
uniform = tiny_manual:Uniform
arpa = tiny_models:Arpa
counting = tiny_models:Counting
broken = tiny_absent:load
"""
MODELS = """
import math
from pathlib import Path

from pytest import importorskip


class Arpa:
    def __init__(self, source):
        self.kenlm = kenlm = importorskip("kenlm")
        self.model = kenlm.Model(source)
        rows = (line.split("\\t") for line in Path(source).read_text().splitlines())
        self.vocabulary = {x[1] for x in rows if len(x) > 1 and " " not in x[1]} - {"<s>"}

    def start(self):
        self.model.BeginSentenceWrite(state := self.kenlm.State())
        return state

    def step(self, states, words):
        return [self.one_step(*pair) for pair in zip(states, words)]

    def one_step(self, state, word):
        score = math.log(10) * self.model.BaseScore(state, word, after := self.kenlm.State())
        return score, self.start() if word == "</s>" else after


class Counting:
    vocabulary = None

    def __init__(self, source):
        self.unit = float(source)

    def start(self):
        return 0

    def step(self, states, words):
        return [(-self.unit * heard, heard + 1) for heard in states]
"""


@pytest.fixture(autouse=True)
def tiny_package(write, monkeypatch):
    manual = (ROOT / "docs/python.md").read_text().partition("## Plugins")[2]
    examples = re.findall(r"(?ms)^```python\n(.*?)^```", manual)
    write("site/tiny_manual.py", "\n".join(["from pathlib import Path", *examples]))
    write("site/tiny_models.py", MODELS)
    write("site/tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
    write("site/tiny-1.0.dist-info/entry_points.txt", ENTRY_POINTS)
    monkeypatch.syspath_prepend(Path("site").resolve())
    plugins.installed.cache_clear()
    yield
    plugins.installed.cache_clear()
    for module in ("tiny_manual", "tiny_models"):
        sys.modules.pop(module, None)


def test_a_format(rescore, toy, write):
    lists, model = "a\tthe cat the\tthe cat sat\n", toy / "lm.bin"
    flags = "--lm", model, "--no-cautious"
    named = rescore("run", "-", "--from", "TSV", "--to", "tsv", *flags, stdin=lists)
    assert named.stdout == "a\tthe cat sat\tthe cat the\n"
    assert rescore("run", write("in.tsv", lists), *flags).stdout == "a the cat sat\n"
    rescorer = Rescorer.load(lm=model, cautious=False)
    assert rescorer.rescore_file(write("in", lists), "tsv")["a"][0].index == 1


def test_a_plugin_neither_replaces_our_formats_nor_loads_unasked(rescore, write):
    lists = write("in.jsonl", jsonl({"a": [("x", 0)]}))
    assert rescore("convert", lists, "--from", "jsonl").stdout == "a x\n"
    assert not {"tiny_manual", "tiny_models"} & set(sys.modules)


def test_a_model_scores_as_the_same_model_does_built_in(rescore, toy, write):
    lists = {"r-1": [("THE CAT SAT", 0), ("the zebra", -1)], "r-2": [("a dog,", 0), ("", 0)]}
    ours, theirs = (scores_of(rescore, lists, "--lm", f"{x}{toy}/lm.arpa") for x in ("", "arpa:"))
    for key in lists:
        assert theirs[key] == pytest.approx(ours[key], abs=1e-4)
    lattice = write("a.slf", slf([("the", -1)], [("cat", -2), ("on", -1)], [("sat", -1)]))
    assert rescore("run", lattice, "--lm", f"arpa:{toy}/lm.arpa").stdout == "a the cat sat\n"


def test_a_models_state_carries_through_a_recording():
    recording = Rescorer.load(lm="counting:1").recording()
    scores = [recording.rescore(["any wörds"])[0].model_scores for _ in range(2)]
    assert scores == [{"counting:1": -(0 + 1 + 2)}, {"counting:1": -(3 + 4 + 5)}]


def test_tuning_stores_a_model_in_a_config_that_can_move(rescore, toy, write):
    lists, references = toy_speech(random.Random(0), [6])
    speech = write("dev.jsonl", lists), "--ref", write("ref", references)
    models = "--lm", toy / "lm.bin", "--lm", f"uniform:{write('old/words', 'the cat sat')}"
    rescore("tune", *speech, *models, "--jobs", 1, "-o", "old/c.toml")
    Path("old").rename("new")
    scores = Rescorer.load("new/c.toml").rescore(["the cat"])[0].model_scores
    assert list(scores.values())[1] == pytest.approx(-3 * math.log(5))


def test_faults_name_the_plugin(rescore, write):
    lists = write("in", json.dumps({"id": "a", "hypotheses": [{"text": "x"}]}))
    for arguments, message in [
        (("run", lists, "--lm", "broken:"), "the plugin broken failed with ModuleNotFoundError"),
        (
            ("run", lists, "--lm", "uniform:absent"),
            "the plugin uniform failed with FileNotFoundError",
        ),
        (("run", lists, "--lm", "counting:nan"), "counting gave a score that is not a number"),
        (("convert", write("bad.tsv", b"\xff")), "bad.tsv: the plugin tsv failed with Unicode"),
        (("convert", lists, "--to", "mute"), "the plugin mute cannot write"),
        (("convert", lists, "--to", "csv"), "text, tsv"),
    ]:
        assert message in rescore.fails(*arguments)
    with pytest.raises(InputError, match="the plugin broken failed"):
        Rescorer.load(lm="broken:x")
