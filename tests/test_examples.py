"""The examples, against the real recognisers."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import soundfile

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/pocketsphinx_lattices.py"


def test_pocketsphinx(rescore, data, write, monkeypatch, capsys):
    recording = data / "audio/1089-134686-0003.flac"
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, "lattices", str(recording)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    first_pass = write("printed", capsys.readouterr().out)
    counting = data / "audio/ref.txt", "--only-present"
    before = rescore.json("wer", *counting, first_pass)
    after = rescore.json("run", "lattices", "--ref", *counting)
    assert after["oracle"]["errors"] <= after["errors"] <= before["errors"] < before["words"] / 2
    assert after["errors"] < after["first_pass"]["errors"]  # the acoustic scores' own choice


def test_faster_whisper(rescore, data, write, monkeypatch, capsys):
    converters = pytest.importorskip("ctranslate2.converters")
    pytest.importorskip("faster_whisper")
    samples, rate = soundfile.read(data / "audio/1089-134686-0003.flac")  # "Hello Bertie, any..."
    soundfile.write(write("my talk.wav", ""), np.concatenate([np.zeros(5 * rate), samples]), rate)
    converter = converters.TransformersConverter(
        "openai/whisper-tiny", copy_files=["tokenizer.json"]
    )
    try:
        converter.convert("tiny", quantization="int8")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    example = EXAMPLE.with_name("faster_whisper_lists.py")
    monkeypatch.setattr("sys.argv", [example.name, "tiny", "my talk.wav"])
    runpy.run_path(str(example), run_name="__main__")
    lists = write("lists.jsonl", capsys.readouterr().out)
    assert len(json.loads(lists.read_text())["hypotheses"]) == 8
    ctm = rescore("run", lists, "--boost", write("names.txt", "Bertie\n"), "--to", "ctm").stdout
    rows = [line.split() for line in ctm.splitlines()]
    [(recording, _, start, *_)] = [row for row in rows if row[4].startswith("Bertie")]
    assert recording == "my_talk"
    assert 5.3 < float(start) < 6.5
