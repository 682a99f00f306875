"""From audio to rescored text, with real recognisers."""

import json
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
UTTERANCE = "1089-134686-0003"


@pytest.fixture
def example(data, write, monkeypatch, capsys):
    def run(script, argument):
        monkeypatch.setattr("sys.argv", [script, argument, str(data / f"audio/{UTTERANCE}.flac")])
        runpy.run_path(str(EXAMPLES / script))
        return write("printed", capsys.readouterr().out)

    return run


def test_pocketsphinx(rescore, data, example):
    first_pass = example("pocketsphinx_lattices.py", "lattices")
    counting = data / "audio/ref.txt", "--only-present"
    before = rescore.json("wer", *counting, first_pass)
    after = rescore.json("run", "lattices", "--ref", *counting)
    assert after["oracle"]["errors"] <= before["errors"] < before["words"] / 2
    assert after["wer"] < 50


def test_whisper_keeps_its_case_and_punctuation(rescore, example):
    try:
        lists = example("whisper_lists.py", "openai/whisper-tiny")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    offered = {each["text"].strip() for each in json.loads(lists.read_text())["hypotheses"]}
    chosen = rescore("run", lists).stdout.removeprefix(UTTERANCE).strip()
    assert len(offered) > 1
    assert chosen in offered
    assert chosen[0].isupper()
    assert not chosen[-1].isalpha()


def test_wav2vec2_ends_in_subtitles(example):
    try:
        example("wav2vec2_subtitles.py", "facebook/wav2vec2-base-960h")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    number, times, *text = Path(f"{UTTERANCE}.srt").read_text().strip().splitlines()
    assert (number, times[:8]) == ("1", "00:00:00")
    assert " ".join(text).endswith("ANY GOOD IN YOUR MIND")
