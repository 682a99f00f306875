"""Reading audio, cutting it at speech, and the commands on it, with whisper-tiny."""

import importlib.util
import itertools
import json
import os
import threading
import tomllib
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
import pytest
import soundfile
import torch
import transformers

import rescore as library
from rescore.config import Config
from rescore.decode import audio as choosing
from rescore.decode import long_form
from rescore.decode.recognisers import load_recogniser
from rescore.formats.audio import RATE, Audio
from rescore.formats.format import ReadOptions
from rescore.formats.inputs import read_inputs
from rescore.pipeline.pipeline import load_mixture
from rescore.train.domain import write_domain_model
from rescore.utils.errors import InputError
from tests.test_audio_searches import PIECES, tiny_transducer

TINY = "openai/whisper-tiny"
CODECS = {"wav": "pcm_s24le", "flac": "flac", "mp3": "mp3", "m4a": "aac", "ogg": "libopus"}
# "Hello Bertie, any good in your mind?" and "Stuff it into you, his belly counselled him."
HELLO, STUFF = "1089-134686-0003", "1089-134686-0001"


def tone(seconds, hertz=440.0):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE)


def encode(path, samples, rate=48_000, layout="stereo", video=False, delay=0):
    with av.open(str(path), "w") as container:
        sound = container.add_stream(CODECS.get(path.suffix[1:], "aac"), rate, layout=layout)
        if video:
            picture = container.add_stream("mpeg4", 1, width=16, height=16)
            container.mux(picture.encode(av.VideoFrame(16, 16, "yuv420p")) + picture.encode())
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "fltp", "mono")
        frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), delay * RATE
        container.mux(sound.encode(frame) + sound.encode())
    return path


def samples_of(path):
    [utterance] = read_inputs([str(path)], ReadOptions())
    return np.concatenate(list(utterance.audio.samples()))


@pytest.mark.parametrize(
    ("name", "rate", "layout"),
    [
        ("a.wav", 8_000, "mono"),
        ("a.flac", 96_000, "5.1"),
        ("a.mp3", 44_100, "stereo"),
        ("a.m4a", 22_050, "mono"),
        ("a.ogg", 48_000, "stereo"),
        ("a.mp4", 48_000, "stereo"),
    ],
)
def test_any_file_gives_the_same_sound(tmp_path, name, rate, layout):
    path = encode(tmp_path / name, tone(2), rate, layout, video=name == "a.mp4")
    samples = samples_of(path.rename(tmp_path / "no suffix"))
    assert len(samples) == pytest.approx(2 * RATE, rel=0.03)
    assert np.abs(np.fft.rfft(samples, RATE)).argmax() == 440
    assert 0.05 < np.abs(samples).max() < 0.5


def test_sound_that_begins_late_in_a_video_keeps_its_time(tmp_path):
    samples = samples_of(encode(tmp_path / "a.mkv", tone(1), video=True, delay=2))
    assert np.argmax(np.abs(samples) > 0.05) / RATE == pytest.approx(2, abs=0.05)


def test_a_pipe_is_kept_until_it_is_decoded(tmp_path):
    content = encode(tmp_path / "a.flac", tone(1)).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content]).start()
    assert np.array_equal(samples_of(pipe), samples_of(tmp_path / "a.flac"))


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "m4a"])
def test_damaged_audio_is_one_error_before_any_work(rescore, tmp_path, suffix):
    path = encode(tmp_path / f"talk.{suffix}", tone(3))
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"not a sound", b""):
        path.write_bytes(content)
        message = rescore.fails("run", path, "--asr", "./never-loaded")
        assert f"talk.{suffix}: " in message
        assert "damaged" in message


def test_keep_going_passes_over_damaged_audio(write):
    write("calls/bad.mp3", "not a sound")
    encode(Path("calls/quiet one.wav"), tone(1))
    save_tiny_model("ctc", Path("model"))
    summary = library.convert("calls", asr="./model", keep_going=True)
    assert (summary.passed_through, summary.transcripts) == (["bad"], {"bad": "", "quiet_one": ""})


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "m4a", "ogg"])
def test_a_part_far_into_a_file_is_found_by_seeking(tmp_path, suffix):
    samples = np.concatenate([np.zeros(41 * RATE), tone(1)])
    part = Audio(encode(tmp_path / f"a.{suffix}", samples, RATE, "mono"), offset=40.5, seconds=1)
    sound = np.concatenate(list(part.samples()))
    assert len(sound) == RATE
    assert np.argmax(np.abs(sound) > 0.1) / RATE == pytest.approx(0.5, abs=0.02)


def test_audio_beside_its_lattices_is_not_read(write):
    write("in/a.slf", "VERSION=1.0\nN=2 L=1\nI=0\nI=1\nJ=0 S=0 E=1 W=hello\n")
    encode(Path("in/a.wav"), tone(1))
    assert library.convert("in").transcripts == {"a": "hello"}


def test_a_playlist_opens_no_other_file(rescore, write):
    encode(write("a.wav", ""), tone(1))
    playlist = write("list.mp3", "ffconcat version 1.0\nfile a.wav\n")
    assert "no audio" in rescore.fails("convert", playlist)


def test_without_the_extra_it_says_what_to_install(rescore, tmp_path, monkeypatch):
    path, find = encode(tmp_path / "a.wav", tone(1)), importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == "av" else find(x))
    assert "pip install 'rescore[audio]'" in rescore.fails("run", path)


def test_a_manifest_names_parts_and_their_lists(rescore, write):
    write("in/names.txt", "Kuyper\n")
    encode(Path("in/talk.wav"), np.append(tone(1), tone(2, 880)))
    lines = [
        {"audio_filepath": "talk.wav", "offset": 0, "duration": 1, "boost": "names.txt"},
        {"audio_filepath": "talk.wav", "offset": 1.5, "id": "b", "boost": ["Ann Lee"]},
    ]
    path = write("in/all.jsonl", "\n".join(map(json.dumps, lines)))
    first, second = read_inputs([str(path)], ReadOptions())
    assert (first.id, list(first.phrases), list(second.phrases)) == (
        "talk",
        ["Kuyper"],
        ["Ann Lee"],
    )
    assert (second.id, second.recording, second.start, second.end) == ("b", "talk", 1.5, 3.0)
    samples = np.concatenate(list(second.audio.samples()))
    assert (len(samples), np.abs(np.fft.rfft(samples, RATE)).argmax()) == (1.5 * RATE, 880)
    late = write("in/late.jsonl", json.dumps(lines[0] | {"offset": 9}))
    assert "late.jsonl:1: offset must lie within" in rescore.fails("run", late)


@pytest.mark.parametrize("seed", range(20))
def test_segments_hold_all_the_speech_once(monkeypatch, seed):
    """Each sample of speech holds its own place, and the others are 0."""

    def loud(samples):
        return np.float32([x.any() for x in np.split(samples, range(512, len(samples), 512))])

    monkeypatch.setattr(long_form, "_detector", lambda: SimpleNamespace(audio_forward=loud))
    random = np.random.default_rng(seed)
    seconds = random.choice([0.3, 0.6, 2, 6, 45], 12) * random.uniform(0.5, 1, 12)
    is_speech = np.repeat(np.arange(seed, seed + 12) % 2, (seconds * RATE).astype(int))
    samples = np.float32(is_speech * np.arange(1, len(is_speech) + 1))
    segments = list(long_form.speech_in(np.array_split(samples, 7)))
    heard = np.concatenate([each.samples for each in segments])
    assert np.array_equal(heard[heard > 0], samples[samples > 0])
    for each in segments:
        first = round(each.start * RATE)
        assert np.array_equal(each.samples, samples[first : first + len(each.samples)])
        assert each.seconds <= 30
        assert np.diff(np.flatnonzero(np.r_[1, each.samples, 1])).max() < 3.1 * RATE


def test_a_stream_is_cut_without_being_held(monkeypatch):
    always = SimpleNamespace(audio_forward=lambda x: np.ones(len(x) // 512))
    monkeypatch.setattr(long_form, "_detector", lambda: always)
    taken = itertools.count()
    next(long_form.speech_in(np.ones(RATE, np.float32) for _ in taken))
    assert next(taken) <= 32


def test_silence_noise_and_music_are_no_speech():
    notes = [tone(0.4, x) + tone(0.4, 1.5 * x) for x in (262, 330, 392, 349) * 3]
    music = np.concatenate([note * np.linspace(1, 0, len(note)) for note in notes])
    sounds = np.zeros(5 * RATE), np.random.default_rng(0).normal(0, 0.1, 5 * RATE), music
    threads = torch.get_num_threads()
    assert not list(long_form.speech_in(map(np.float32, sounds)))
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("flags", "heard", "chosen"),
    [
        ({}, "it", choosing.PARAKEET),
        ({}, "ja", choosing.WHISPER),
        ({"language": "ja"}, "en", choosing.WHISPER),
    ],
)
def test_the_default_recogniser_knows_the_language(
    monkeypatch, tmp_path, caplog, flags, heard, chosen
):
    def refuse(source, *_):
        raise InputError(f"{source}, after {caplog.text}")

    monkeypatch.setattr(choosing, "_suits_parakeet", lambda *_: heard != "ja")
    monkeypatch.setattr(choosing, "load_recogniser", refuse)
    choosing._named.cache_clear()
    with caplog.at_level("INFO", "rescore"), pytest.raises(InputError, match=f"{chosen}.*{chosen}"):
        library.convert(encode(tmp_path / "a.wav", tone(1)), **flags)


@pytest.fixture(scope="module")
def speech(data):
    try:
        load_recogniser(TINY, "cpu", None)
    except InputError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    return {key: data / f"audio/{key}.flac" for key in (HELLO, STUFF)}


def test_the_first_pass_is_whispers_own_greedy_decoding(speech):
    processor = transformers.WhisperProcessor.from_pretrained(TINY)
    samples = samples_of(speech[STUFF])
    features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    model = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    own = processor.decode(model.generate(features, language="en")[0], skip_special_tokens=True)
    ours = library.convert(speech[STUFF], asr=TINY, asr_precision="fp32")
    assert ours.transcripts == {STUFF: own.strip()}


def test_from_a_recording_to_subtitles(rescore, speech, write):
    noise = np.random.default_rng(0).normal(0, 0.02, 20 * RATE)
    parts = [np.zeros(15 * RATE), samples_of(speech[HELLO]), noise, samples_of(speech[STUFF])]
    names, notes = (
        write("names.txt", "Bertee\nKuyper\n"),
        write("notes.txt", "His belly counselled."),
    )
    talk = encode(Path("my talk.mp3"), np.concatenate(parts), 22_050)
    flags = "--boost", names, "--text", notes, "--asr", TINY, "--report", "report.html"
    ref = write("my talk.txt", "Hello Bertee any good in your mind. Stuff it into you, his belly.")
    summary = rescore.json("run", talk, *flags, "--ref", ref, "--to", "srt", "-o", "subtitles")
    [file] = Path("subtitles").iterdir()
    first, second = (cue.splitlines() for cue in file.read_text().strip().split("\n\n"))
    assert (first[1][:8], second[1][:8]) in [("00:00:15", f"00:00:{x}") for x in (37, 38)]
    assert "Bertee" in first[2]
    assert "belly counselled" in " ".join(second)
    assert (summary["b_wer"], summary["first_pass"]["b_wer"]) == (0, 100)
    assert summary["unmatched_phrases"] == ["Kuyper"]


def test_a_text_fits_only_speech_of_its_domain(write):
    text = write("text.txt", "Please press the pound key, or hang up.\n" * 20)
    write_domain_model([text], "word", model := Path("text.bin"))
    steering = choosing.Steering(load_mixture(Config(models=(model,))), [model])
    assert steering.fits(["Press", "the", "pound", "key."], "en")
    assert not steering.fits(["His", "belly", "counselled", "the", "man."], "en")


def test_a_segment_with_more_tokens_than_whisper_can_write_is_cut_again(speech, write, monkeypatch):
    parts = samples_of(speech[HELLO]), np.zeros(2 * RATE), samples_of(speech[STUFF])
    monkeypatch.setattr(load_recogniser(TINY, "cpu", None), "_most_tokens", 20)
    monkeypatch.setattr(choosing, "_SHORTEST_TO_CUT", 6)
    text = library.convert(encode(Path("a.wav"), np.concatenate(parts)), asr=TINY).transcripts["a"]
    assert "your mind" in text
    assert text.rstrip(".").endswith("him")


def test_each_utterance_has_its_own_list_in_any_worker(rescore, speech, write):
    lists = {"a": ["Bertee"], "b": ["Burtie"], "c": []}
    lines = (
        json.dumps({"audio_filepath": str(speech[HELLO]), "id": key, "boost": names})
        for key, names in lists.items()
    )
    rescore("run", write("all.jsonl", "\n".join(lines)), "--asr", TINY, "-j", 2, "-o", "out.txt")
    lines = Path("out.txt").read_text().splitlines()
    assert [[x for x in ("Bertee", "Burtie") if x in line] for line in lines] == [*lists.values()]


def test_a_rescorer_takes_the_config_that_tune_stored(rescore, speech, write):
    ref = write("ref.txt", f"{HELLO} hello bertie any good in your mind\n")
    flags = "--asr", TINY, "--language", "en-GB", "--lm", "bundled:english.bin"
    with mock.patch.object(choosing, "transcribe", wraps=choosing.transcribe) as transcribe:
        rescore("tune", speech[HELLO], "--ref", ref, *flags, "-o", "tuned.toml", "-j", 1)
    assert transcribe.call_count == 1  # for all the passes
    stored = tomllib.loads(Path("tuned.toml").read_text())
    assert (stored["version"], stored["asr"], stored["language"]) == (6, f"hf:{TINY}", "en")
    best, *others = library.Rescorer.load("tuned.toml").rescore(speech[HELLO])
    assert best.text.endswith("any good in your mind?")
    assert others
    times = [time for word in best.words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert 0.2 < times[0] < 0.8 < 2 < times[-1] < 2.7
    assert all(0 < word.confidence < 1 for word in best.words)


def test_english_models_have_no_say_in_another_language(rescore, speech):
    flags = "--asr", TINY, "--language", "de", "--lm", "bundled:english.bin", "--nbest", 5
    steered = json.loads(rescore("run", speech[HELLO], *flags, "--to", "jsonl").stdout)
    own = json.loads(
        rescore("convert", speech[HELLO], *flags[:4], *flags[6:], "--to", "jsonl").stdout
    )
    ours, theirs = ([x["score"] for x in each["hypotheses"]] for each in (steered, own))
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert "no language 'xx'" in rescore.fails(
        "run", speech[HELLO], "--asr", TINY, "--language", "xx"
    )


def save_tiny_model(kind, folder):
    torch.manual_seed(0)
    if kind == "ctc":
        folder.mkdir()
        (folder / "vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "A": 2, "B": 3}))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(
            str(folder / "vocab.json"), unk_token="<pad>", bos_token=None, eos_token=None
        )
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 8}
        config = transformers.Wav2Vec2Config(
            vocab_size=4, num_hidden_layers=1, conv_dim=[4] * 7, initializer_range=0.5, **sizes
        )
        model, features = (
            transformers.Wav2Vec2ForCTC(config),
            transformers.Wav2Vec2FeatureExtractor(),
        )
    else:
        from tokenizers import Tokenizer, models

        names = [piece.decode().replace(" ", "▁") or "<blank>" for piece in PIECES]
        backend = Tokenizer(models.WordLevel({x: at for at, x in enumerate(names)}, "<blank>"))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
        model, features = tiny_transducer(0, [0, 1, 2]), transformers.ParakeetFeatureExtractor(8)
    for part in (model, tokenizer, features):
        part.save_pretrained(folder)


@pytest.mark.parametrize("kind", ["ctc", "transducer"])
def test_other_kinds_of_recogniser_time_their_words_in_the_recording(rescore, data, tmp_path, kind):
    with torch.no_grad():
        save_tiny_model(kind, tmp_path / "model")
    samples = np.append(np.zeros(9 * RATE), soundfile.read(data / f"audio/{HELLO}.flac")[0])
    flags = "--asr", tmp_path / "model", "--lm", "bundled:english.bin", "--to", "ctm"
    ctm = rescore("run", encode(tmp_path / "a.wav", samples), *flags).stdout
    starts = [float(line.split()[2]) for line in ctm.splitlines()]
    assert starts == sorted(starts)
    assert 8 <= starts[0] < starts[-1] < len(samples) / RATE


def test_only_safetensors_are_loaded(rescore, tmp_path):
    save_tiny_model("ctc", folder := tmp_path / "model")
    weights = transformers.Wav2Vec2ForCTC.from_pretrained(folder).state_dict()
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    message = rescore.fails("convert", encode(tmp_path / "a.wav", tone(1)), "--asr", folder)
    assert "safetensors" in message


def test_errors_are_split_between_listed_words_and_others(rescore, write):
    """Listed: one wrong, one right and one inserted. Others: one wrong and one deleted."""
    heard = write("heard.txt", "a call cooper and Ann now now\nb so Zed will win\n")
    said = write("said.txt", "a call Kuyper and Ann now now please\nb so will wing\n")
    flags = "--boost", write("names.txt", "Kuyper\nAnn Lee\nZed\n"), "--no-near-misses"
    summary = rescore.json("run", heard, "--ref", said, *flags, "--lm", "bundled:english.bin")
    assert (summary["errors"], summary["b_wer"], summary["u_wer"]) == (4, 100, 25)
    flags = "--boost", write("names.txt", "Zed's\n"), "--normalizer", "english", "--no-near-misses"
    heard, said = write("heard.txt", "a Zed as here\n"), write("said.txt", "a Zed is here\n")
    summary = rescore.json("run", heard, "--ref", said, *flags, "--lm", "bundled:english.bin")
    assert (summary["b_wer"], summary["u_wer"]) == (0, 50)
    assert "b_wer" not in rescore.json("run", heard, "--ref", said, "--lm", "bundled:english.bin")


def test_words_invented_for_speech_played_backward_score_low(speech, tmp_path):
    forward, rescorer = samples_of(speech[STUFF]), library.Rescorer.load(asr=TINY, language="en")
    both = np.concatenate([forward, np.zeros(6 * RATE), forward[::-1]])
    words = rescorer.rescore(encode(tmp_path / "both.wav", both))[0].words
    assert np.mean([x.confidence for x in words if x.start < 6]) > 0.7
    assert 0 < max(x.confidence for x in words if x.start > 6) < 0.5
