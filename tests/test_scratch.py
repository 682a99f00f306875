"""Python data in the place of files, and files that are read without being named."""

import json
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import rescore as api
from rescore.parallel.collectives import decode, encode
from rescore.utils.scratch import scratch_folder
from tests.toys import LETTERS, spoken

LISTS = {"a": [("the cot sat", 1.0), ("the cat sat", 2.0)], "b": [("the dog", 1.0), ("a", 3.0)]}
REFERENCES = {"a": "the cat sat", "b": "the dog"}


@pytest.fixture
def scratch(write, monkeypatch):
    Path("elsewhere").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("elsewhere").resolve()))


def test_emissions_are_an_input_in_python(toy, write):
    cat, dog = (api.Emissions(spoken(f"the {x} sat"), LETTERS) for x in ("c{o/a}t", "d{i/o}g"))
    inputs, models = {"a": cat, "b": ["the dog"], "c": dog}, {"lm": toy / "lm.bin"}
    summary = api.run(inputs, ref=REFERENCES | {"c": "the dog sat"}, **models)
    assert (summary.first_pass.errors, summary.errors) == (2, 0)
    assert api.run([cat, dog], **models).transcripts == {"1": "the cat sat", "2": "the dog sat"}
    assert api.run(cat, **models).transcripts == {"1": "the cat sat"}
    assert api.info({"a": cat})["frames"]["total"] == len(cat.frames)
    with pytest.raises(api.InputError, match=r"give it as Emissions\(matrix"):
        api.run({"a": spoken("the cat")}, **models)


@pytest.mark.parametrize("name", ["added_tokens.json", "tokenizer_config.json"])
def test_no_output_replaces_a_file_beside_the_tokens(rescore, write, name):
    np.save("a.npy", spoken("cat"))
    tokens = write("vocab.json", json.dumps({x: at for at, x in enumerate(LETTERS)}))
    write(name, "{}")
    assert "would replace" in rescore.fails("convert", "a.npy", "--tokens", tokens, "-o", name)
    assert Path(name).read_text() == "{}"


@pytest.mark.parametrize("command", ["run", "tune"])
def test_reports_show_no_temporary_paths(toy, scratch, caplog, command):
    caplog.set_level(logging.INFO)
    data = {"ref": REFERENCES, "text": ["the cat sat down"], "boost": ["big cat"]}
    summary = getattr(api, command)(LISTS, lm=toy / "lm.bin", output="o", report="r.html", **data)
    assert "inputs: the scores rise" in caplog.text
    for shown in (json.dumps(summary), Path("r.html").read_text(), Path("o").read_text()):
        assert "elsewhere" not in shown + caplog.text


def test_errors_show_no_temporary_paths(toy, scratch):
    with pytest.raises(api.InputError, match="duplicate") as error:
        api.run([{"id": "a", "hypotheses": ["x"]}] * 2, lm=toy / "lm.bin")
    assert "elsewhere" not in f"{error.value} {error.value!r}"


def test_a_scratch_file_reaches_a_rank_on_another_host(write):
    sent, lasting = set(), write("lm.bin", "stays")
    with scratch_folder() as folder:
        (model := folder / "text.bin").write_bytes(content := b"model" * 1000)
        first, second = (encode([model, lasting], sent) for _ in range(2))
        assert decode(memoryview(first)) == [model, lasting]
        shutil.rmtree(folder)
    copy, same = decode(memoryview(first))
    assert (copy.name, copy.read_bytes(), same) == ("text.bin", content, lasting)
    assert len(second) < len(content)
    assert decode(memoryview(second)) == [copy, lasting]
