"""The example that makes lattices with PocketSphinx."""

import runpy
from pathlib import Path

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
