import gzip
import json
import os
import random
import sys
import tracemalloc
from pathlib import Path

import pytest

from rescore import Rescorer
from rescore.api.live import LiveStage
from rescore.formats.json_values import Line
from tests.test_api import ROOT, records_of, run_examples
from tests.toys import jsonl, toy_speech

LIVE = ("run", "-", "--from", "jsonl", "--to", "jsonl")
GOOD = jsonl({"a-1": [("the cat the", -1), ("the cat sat", -2)]}).encode()


@pytest.fixture
def live(rescore, toy):
    def answers(stdin, *flags):
        models = ("--lm", toy / "lm.bin", "--lm", toy / "lm.rnn")
        return records_of(rescore(*LIVE, *models, *flags, stdin=stdin).stdout)

    return answers


def test_the_manual_keeps_a_child_that_answers_at_once(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    assert run_examples("live.md")["child"].returncode == 0


@pytest.mark.parametrize("flags", [(), ("--dynamic", "--nbest", 2), ("--recordings", "none")])
def test_interleaved_recordings_agree_with_a_batch_run(live, monkeypatch, flags):
    for module in ("batch.blocks", "pipeline.jobs"):
        monkeypatch.setattr(f"rescore.{module}.CONTEXT_BLOCK", 4)
    lines = toy_speech(random.Random(0), [10, 6, 1])[0].splitlines(keepends=True)
    stdin = "".join(sorted(lines, key=lambda line: json.loads(line)["id"][3:]))
    batch = live(stdin, *flags, "--shard", "1/1")
    for answer, record in zip(live(stdin, *flags), batch, strict=True):
        assert answer["id"] == record["id"]
        for ours, theirs in zip(answer["hypotheses"], record["hypotheses"], strict=True):
            assert "confidence" not in theirs
            for word, same in zip(ours.get("words", ()), theirs.pop("words", ()), strict=True):
                assert word == pytest.approx(same, abs=2e-3)
            assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-3)


def test_unknown_fields_pass_through(live):
    hypotheses = [
        {
            "text": "the cat the",
            "average_score": -0.25,
            "tokens": 4,
            "lm_score": -9,
            "confidence": "high",
        },
        {"text": "The cat sat.", "score": -2, "graph_score": -1, "lm_score": -3, "at": [1, None]},
    ]
    others = {"id": 7, "meta": {"名": "\ud800"}}
    [answer] = live(json.dumps(others | {"lm_scale": 1, "hypotheses": hypotheses}))
    first, second = answer.pop("hypotheses")
    assert answer == others
    assert (first["text"], first["at"], first["first_pass_score"]) == (
        "The cat sat.",
        [1, None],
        -2,
    )
    assert "graph_score" not in first and set(first["model_scores"]) == {"lm.bin", "lm.rnn"}
    assert (second["confidence"], second["tokens"], second["first_pass_score"]) == ("high", 4, -1)
    [again] = live(json.dumps({"id": 7, "hypotheses": [first]}))
    assert again["hypotheses"][0]["confidence"] == 1 > first["confidence"]


def test_bad_lines_get_error_records_and_leave_no_trace(live, monkeypatch):
    monkeypatch.setattr("rescore.utils.reading.MAX_LINE_LENGTH", 200_000)
    monkeypatch.setattr("rescore.api.live.MOST_CHARACTERS", 100)
    faults = {
        b"{": "invalid JSON",
        b"[1]": "must be an object",
        b"null": "must be an object",
        b"{} {}": "one JSON value",
        b'{"id": "\xff\xc3': "not UTF-8",
        b"\0": "not UTF-8",
        b"[" * 190_000: "nested too deeply",
        b"x" * 200_001: "over 200,000 characters",
        b"x" * 700_000: "over 200,000 characters",
        b'{"id": 1' + b"0" * 5000 + b"}": "invalid JSON",
        json.dumps({"hypotheses": [0] * 10_001}).encode(): "number over 10,000",
        b'{"hypotheses": []}': "has no 'id'",
        GOOD.strip().replace(b"sat", b"a-" * 50): "over 100 characters",
        GOOD.strip().replace(b"-2", b"NaN"): "finite number",
    }
    first, *errors, last = live(GOOD + b"\n".join(faults) + b"\n" + GOOD, "--dynamic")
    assert [first, last] == live(GOOD + GOOD, "--dynamic")
    for line, (error, message) in enumerate(zip(errors, faults.values(), strict=True), 2):
        assert message in error["error"] and error["line"] == line and "hypotheses" not in error
    assert errors[-1]["id"] == "a-1"


def test_input_as_it_is_really_saved(live):
    expected = live(GOOD + GOOD)
    assert live(b"\xef\xbb\xbf" + GOOD.strip() + b"\r\n \t\r\n" + GOOD.strip()) == expected
    assert live(gzip.compress(GOOD + GOOD)) == expected
    assert live(b"") == []


def test_a_damaged_compressed_stream(rescore, toy):
    message = rescore.fails(*LIVE, "--lm", toy / "lm.bin", stdin=gzip.compress(GOOD)[:20])
    assert "-: the stream is truncated or damaged" in message


def test_flags_that_need_the_whole_input_make_a_batch_run(rescore, toy, write):
    command = (*LIVE, "--lm", toy / "lm.bin", "--lm-scale", 1)
    assert "utterances: 1" in rescore(*command, "-o", "out.jsonl", stdin=GOOD).stdout
    assert records_of(Path("out.jsonl").read_text())[0]["id"] == "a-1"
    counted = rescore(*command, "--ref", write("ref", "a-1 the cat sat"), "--json", stdin=GOOD)
    assert json.loads(counted.stdout)["errors"] == 0
    for flags in (["--json"], ["--jobs", 2], ["--boost", "-"], ["--dynamic", "--second-sweep"]):
        assert "-:2: invalid JSON" in rescore.fails(*command, *flags, stdin=GOOD + b"{")


@pytest.mark.parametrize("recordings", [1, 10**6])
def test_memory_is_bounded(toy, monkeypatch, recordings):
    monkeypatch.setattr("rescore.api.live.MOST_ADAPTING_RECORDINGS", 2)
    monkeypatch.setattr("rescore.pipeline.jobs.CONTEXT_BLOCK", 5)
    rescorer = Rescorer.load(lm=(toy / "lm.arpa", toy / "lm.rnn"), dynamic=True)
    stage = LiveStage(rescorer, lambda utterance: utterance, None)

    def held_after(numbers):
        for n in numbers:
            line = jsonl({f"r{n % recordings}-{n}": [(f"the {'new' * 2000}{n}", 0), ("a cat", 0)]})
            [answer] = stage.answers([Line(n, line.strip())])
            assert b"confidence" in answer
        return tracemalloc.get_traced_memory()[0]

    held_after(range(5))
    tracemalloc.start()
    try:
        early, late = held_after(range(5, 10)), held_after(range(10, 25))
    finally:
        tracemalloc.stop()
    assert late - early < 45_000  # the new words alone have 90,000 bytes
