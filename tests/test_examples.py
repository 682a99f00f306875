"""From audio to rescored text, with real recognisers."""

import json
import re
import runpy
from pathlib import Path

import pytest
import soundfile
import torch
import transformers

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
UTTERANCE = "1089-134686-0003"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


@pytest.fixture
def example(data, write, monkeypatch, capsys):
    def run(script, argument):
        monkeypatch.setattr("sys.argv", [script, argument, str(data / f"audio/{UTTERANCE}.flac")])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return write("printed", capsys.readouterr().out)

    return run


def test_pocketsphinx(rescore, data, example):
    first_pass = example("pocketsphinx_lattices.py", "lattices")
    counting = data / "audio/ref.txt", "--only-present"
    before = rescore.json("wer", *counting, first_pass)
    after = rescore.json("run", "lattices", "--ref", *counting)
    assert after["oracle"]["errors"] <= after["errors"] <= before["errors"] < before["words"] / 2
    assert after["errors"] < after["first_pass"]["errors"]  # the acoustic scores' own choice


def test_whisper_gives_other_words_with_its_own_scores(rescore, data, example):
    try:
        lists = example("whisper_lists.py", name := "openai/whisper-tiny")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    offered = {x["text"]: x["score"] for x in json.loads(lists.read_text())["hypotheses"]}
    assert len({tuple(re.findall(r"[\w']+", text.lower())) for text in offered}) == 8

    processor = transformers.WhisperProcessor.from_pretrained(name)
    samples, rate = soundfile.read(data / f"audio/{UTTERANCE}.flac")
    own = transformers.GenerationMixin.generate(
        transformers.WhisperForConditionalGeneration.from_pretrained(name),
        processor(samples, sampling_rate=rate, return_tensors="pt").input_features,
        decoder_input_ids=torch.tensor([processor.tokenizer.convert_tokens_to_ids(PROMPT)]),
        output_scores=True,
        return_dict_in_generate=True,
    )
    greedy = processor.decode(own.sequences[0], skip_special_tokens=True).strip()
    logp = sum(step.log_softmax(1).max().item() for step in own.scores)
    assert offered[greedy] == pytest.approx(logp, abs=0.05)

    chosen = rescore("run", lists).stdout.removeprefix(UTTERANCE).strip()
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


def test_an_english_only_whisper_is_given_no_language():
    prompt_of = runpy.run_path(str(EXAMPLES / "whisper_lists.py"))["prompt_of"]
    ids = {"decoder_start_token_id": 50257, "no_timestamps_token_id": 50362}
    assert prompt_of(transformers.GenerationConfig(is_multilingual=False, **ids)) == [50257, 50362]
