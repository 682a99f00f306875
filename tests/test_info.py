import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from rescore.lm.loading import load_model
from rescore.utils import bundled
from tests.test_fuzzing import const_arpa, grammar_fst
from tests.toys import jsonl, slf

STORED = Path(__file__).resolve().parent / "stored"
ARPA = (STORED / "ngram-1.arpa").read_text()
LISTS = jsonl({"a-1": [("the cat", -1), ("a cat", -2), ("cat", -3)], "b-1": [("the dog", -1)]})


def test_an_ngram_model_is_described_in_any_file(rescore, write):
    sections = re.split(r"\\\d-grams:", ARPA.removesuffix("\\end\\\n"))[1:]
    counts = [len(section.strip().splitlines()) for section in sections]
    saved = write("lm", gzip.compress(("\ufeff" + ARPA.replace("\n", "\r\n")).encode()))
    for path in (STORED / "ngram-1.arpa", STORED / "ngram-1.bin", saved):
        facts = rescore.json("info", path)
        assert (facts["kind"], facts["order"]) == ("n-gram model", len(counts))
        assert (facts["ngrams"], facts["rules_version"]) == (counts, 1)
    assert rescore.json("info", STORED / "ngram-2.bin")["in_pieces"]


def test_a_network_is_described(rescore):
    model, facts = (
        load_model(STORED / "network-1.rnn"),
        rescore.json("info", STORED / "network-1.rnn"),
    )
    assert (facts["kind"], facts["shape"]["hidden"]) == ("network", 6)
    assert facts["vocabulary"] == len(model.vocabulary.words)
    assert facts["parameters"] == sum(x.numel() for x in model.network.state_dict().values())
    assert "checkpoint" in rescore.json("info", STORED / "checkpoint-1")["kind"]


def test_any_header_is_shown_as_text(rescore, write):
    header = {"kind": "new kind", "version": 9, "shape": {"kernel": 3}, "note": "\x1b[2J"}
    path = write("lm", save({"x": np.zeros(1)}, {"rescore": json.dumps(header)}))
    assert header.items() <= rescore.json("info", path).items()
    assert re.search(r"shape +kernel 3\nnote +'\\x1b\[2J'\n", rescore("info", path).stdout)


def test_a_config_is_described_with_its_models(rescore, write):
    facts = rescore.json("info", STORED / "config-2.toml")
    assert (facts["kind"], facts["dynamic_rule"], facts["dynamic_rate"]) == ("config", "sgd", 0.25)
    assert [(x["kind"], x["weight"], x["exponent"]) for x in facts["models"]] == [
        ("n-gram model", 0.5, -0.125),
        ("network", 0.25, 0),
        ("pretrained model", 0.25, 0.5),
    ]
    moved = rescore("info", write("moved", (STORED / "config-1.toml").read_text())).stdout
    assert len(re.findall("fault +No such file", moved)) == 2


def test_a_pretrained_folder_is_described(rescore, write):
    write("gpt/config.json", '{"model_type": "gpt2", "n_layer": 2, "id2label": {}}')
    for name in ("gpt", "hf:gpt"):
        assert rescore.json("info", name)["config"] == {"model_type": "gpt2", "n_layer": 2}


@pytest.mark.parametrize("form", ["jsonl", "espnet", "srilm", "kaldi-nbest", "mikolov"])
def test_lists_are_described(rescore, write, form):
    rescore("convert", write("in", LISTS), "--to", form, "-o", "out")
    facts = rescore.json("info", "out")
    assert (facts["kind"], facts["format"]) == ("input", form)
    assert [facts[name] for name in ("utterances", "recordings", "words", "lists")] == [2, 2, 4, 2]
    assert facts["hypotheses"] == {"total": 4, "fewest": 1, "median": 3, "most": 3}


def test_lattices_and_pipes_are_described(rescore, write):
    lattice = write("a.slf", slf([("the", 0), ("a", -1)], [("cat", 0)], [("sat", 0)]))
    facts = rescore.json("info", lattice)
    assert (facts["format"], facts["lattices"], facts["words"]) == ("slf", 1, 3)
    rescore("convert", lattice, "--to", "kaldi", "-o", "lat", "--write-words", "words.txt")
    for name in ("lat", "ark:lat"):
        facts = rescore.json("info", name)
        assert (facts["format"], facts["with_lm_in_graph"]) == ("kaldi", 1)
    assert re.search("format +jsonl\nutterances +2", rescore("info", "-", stdin=LISTS).stdout)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("lm.rnn", (STORED / "network-1.rnn").read_bytes()[:-9], "truncated or damaged"),
        ("lm.bin", (STORED / "ngram-1.bin").read_bytes()[:400], "truncated or damaged"),
        ("other", save({"x": np.zeros(1)}), "not rescore's"),
        ("c.toml", "lm_scale = \n", "c.toml:1: invalid TOML"),
        ("noise", b"\xff\0\x80", "it is no model or config"),
        ("empty", "", "no utterances"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_file_gets_one_message(rescore, write, name, content, message):
    assert message in rescore.fails("info", write(name, content))
    assert "absent: No such file" in rescore.fails("info", "absent")


@pytest.mark.parametrize(
    ("arguments", "expected", "unwanted"),
    [(["--help"], "info", {"numpy", "torch"}), (["info", str(bundled.CONFIG)], "lstm", {"torch"})],
)
def test_nothing_heavy_is_imported(arguments, expected, unwanted):
    code = (
        f"import sys, rescore.cli\ntry: rescore.cli.main({arguments})\nfinally: print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert expected in done.stdout
    assert not unwanted & set(done.stdout.split())


def test_kaldis_grammars_are_described(rescore, write):
    assert rescore.json("info", write("G.carpa", const_arpa()))["order"] == 2
    assert rescore.json("info", write("G.fst", grammar_fst("const")))["arcs"] == 4
