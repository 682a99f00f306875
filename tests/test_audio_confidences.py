"""Word confidences and `--dynamic` for audio, with a toy recogniser in the place of Whisper."""

import json
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest

import rescore as library
from rescore.decode import audio
from rescore.decode.beam import lattice_of, timed_words
from rescore.decode.long_form import Speech
from rescore.decode.recognisers import _within_voice
from rescore.formats.audio import Recognition
from rescore.lattice.cuts import joined
from rescore.lattice.lattice import FINAL, Column
from rescore.lattice.paths import best_path
from rescore.lattice.utterance import Word
from tests.test_audio import encode, tone
from tests.test_audio_searches import by_place

NGRAM = "--lm", "bundled:english.bin"
SPOKEN = "and then we all went down to the house by the river"


def segment(text, start=0.0, pace=0.3, beams=8, listed=None):
    """`a/b:2` offers b at 2 natural logs under a. Each word lasts `pace` seconds."""
    places = [[x.partition(":") for x in place.split("/")] for place in text.split()]
    toy = by_place(*({f" {word}": -float(cost or 0) for word, _, cost in x} for x in places))
    found, spans = (
        toy.search(listed, beams=beams),
        start + pace * (np.arange(99.0)[:, None] + [0, 1]),
    )
    words = timed_words(found.finished[0], toy.texts, spans)
    lattice = lattice_of(found, toy.texts, words, (start, words[-1].end))
    return lattice.reweighted(lm_scale=0.05, word_penalty=0.1)


@pytest.fixture
def recordings(monkeypatch, write):
    """Writes a manifest of parts of one file, which will be recognised as these segments."""

    def manifest(texts=None, **parts):
        def transcribe(utterance, *_):
            lattices = parts[utterance.id]
            return Recognition(joined([x.along([best_path(x)]) for x in lattices]), lattices, [])

        monkeypatch.setattr(audio, "transcribe", transcribe)
        encode(write("talk.wav", ""), tone(1))
        records = (
            {"audio_filepath": "talk.wav", "id": key, "offset": at / 100, "duration": 0.01}
            | {"text": (texts or {}).get(key, "")}
            for at, key in enumerate(parts)
        )
        return write("parts.jsonl", "\n".join(map(json.dumps, records)))

    return manifest


def confidences(rescore, manifest, *flags):
    ctm = rescore("run", manifest, *NGRAM, "--to", "ctm", *flags).stdout
    return [float(line.split()[5]) for line in ctm.splitlines()]


def own(lattice):
    path = best_path(lattice)
    return lattice.confidence[path[lattice.word[path] > FINAL]].tolist()


def test_case_and_punctuation_cost_a_word_no_probability():
    toy = by_place({" Yes": 0.0, " yes": 0.0, " -": 0.0}, {" sir": 0.0, " her": -1.0, "": -1.0})
    assert own(toy.lattice(beams=1))[-2:] == pytest.approx([1, 1 / (1 + 2 / np.e)], abs=1e-3)


def test_a_bonus_raises_the_odds_of_its_word():
    toy = by_place({" see": 0.0}, {" Cooper": 0.0, " Kuyper": -3.0})
    weak, strong = (own(toy.lattice({"Kuyper": bonus}))[1] for bonus in (4.0, 8.0))
    assert 0.5 < weak < 0.75 < 0.95 < strong


def test_an_invented_sentence_scores_low_though_it_has_no_rival(rescore, recordings):
    """Its first word was a guess, and the others follow from that."""
    guesses = "/".join(f"w{x}:0.1" for x in "abcdefghijklmnop")
    invented = f"thanks/{guesses} for/to:0.5 watching/it:0.1/us:0.1 this/my:0.1/a:0.1 video/film:1"
    lattices = segment(SPOKEN), segment(invented, start=8, beams=1)
    assert lattices[1].is_one_path
    found = confidences(rescore, recordings(a=lattices))
    assert np.mean(found[-5:]) < 0.6
    assert min(found[:-5]) > 0.95


def test_sure_words_that_had_no_time_to_be_spoken_score_low(rescore, recordings):
    lattices = segment(SPOKEN), segment("thank you so much for watching", start=3.6, pace=0.02)
    found = confidences(rescore, recordings(a=lattices))
    assert max(found[-4:]) < 0.1
    assert min(found[:-6]) > 0.95


@pytest.mark.parametrize(
    ("text", "doubted"),
    [
        ("and then we all went down to the hoozenk/home:3 by the river", [8]),
        ("prego digitare il numero seguito dal tasto canceletzo/cancello:3", [7]),
        ("and then we all went down to the house/home:3 by the river", []),
        ("zqa xxkw vvoqk wqzzi hoozenk/home:3", []),  # no table has this language
    ],
)
def test_a_word_that_is_never_written_scores_low(rescore, recordings, text, doubted):
    found = confidences(rescore, recordings(a=[segment(text)]))
    assert [at for at, each in enumerate(found) if each < 0.7] == doubted


def test_a_listed_name_is_no_misspelling(rescore, recordings):
    text = "and then we all went down to the Hoozenk/home:3 by the river"
    assert min(confidences(rescore, recordings(a=[segment(text, listed={"Hoozenk": 5.0})]))) > 0.9


def test_a_word_that_was_aligned_over_a_pause_keeps_one_side_of_it():
    speech = Speech(np.zeros(48_000, np.float32), 0.0, np.array([[0.0, 1.0], [2.0, 3.0]]))
    assert _within_voice(Word("and", 0.7, 2.15), speech)[1:3] == (2.0, 2.15)
    assert _within_voice(Word("river", 0.5, 2.02), speech)[1:3] == (0.5, 1.0)


def test_tune_calibrates_for_a_recogniser_that_is_too_sure(rescore, recordings):
    """Where it has any doubt, it is mostly wrong. The manifest has the references."""
    chance, parts, texts = random.Random(0), {}, {}
    for key in (f"u{at}" for at in range(20)):
        words, at = SPOKEN.split(), chance.randrange(12)
        texts[key] = " ".join([*words[:at], "cat", *words[at + 1 :]])
        parts[key] = [segment(" ".join([*words[:at], f"{words[at]}/dog:4", *words[at + 1 :]]))]
    manifest = recordings(texts, **parts)
    flags = "--ref", manifest, *NGRAM, "--asr", "openai/whisper-tiny"
    rescore("tune", manifest, *flags, "-o", "tuned.toml", "-j", 1)
    assert list(tomllib.loads(Path("tuned.toml").read_text())["calibration"]) == ["audio"]
    command = "run", manifest, "--ref", manifest, "--config", "tuned.toml", "--to", "ctm"
    untuned = rescore.json(*command, "--calibration", "default")["nce"]
    assert rescore.json(*command)["nce"] > max(untuned, 0) + 0.3


def test_a_rare_word_steers_the_parts_before_and_after_it(recordings):
    doubtful, sure = f"{SPOKEN} with Zorvatt/Zorvath:0.3", f"{SPOKEN} of Zorvath's"
    manifest = recordings(a=[segment(doubtful)], b=[segment(sure)] * 2, c=[segment(doubtful)])

    def names(**flags):
        texts = library.run(manifest, lm=NGRAM[1], **flags).transcripts
        return [texts[key].split()[-1] for key in "ac"]

    assert names(dynamic=True) == names(dynamic=True, second_sweep=True) == ["Zorvath"] * 2
    assert names() == names(dynamic=True, cache_weight=0) == ["Zorvatt"] * 2


@pytest.mark.parametrize(
    ("choice", "elsewhere"),
    [
        ("sixty/sixteen:0.3", "sixteen"),
        ("B6/B12:0.3", "B12"),
        ("Zorvatt/Zorvath:0.3 said Zorvath", "nobody"),
    ],
)
def test_no_number_gains_and_no_word_from_its_own_segment(recordings, choice, elsewhere):
    manifest = recordings(a=[segment(f"{SPOKEN} {choice}"), *[segment(f"so {elsewhere}")] * 3])
    flags = {"lm": NGRAM[1], "lm_scale": 1e-3}
    static = library.run(manifest, **flags).transcripts
    assert choice.partition("/")[0] in static["a"]
    assert library.run(manifest, dynamic=True, **flags).transcripts == static


def test_the_summary_counts_what_the_rare_words_saved(rescore, recordings):
    lattices = segment(f"{SPOKEN} Zorvatt/Zorvath:0.5"), segment("said Zorvath")
    manifest = recordings({"a": f"{SPOKEN} Zorvath said Zorvath"}, a=lattices)
    summary = rescore.json("run", manifest, "--ref", manifest, *NGRAM, "--dynamic")
    assert (summary["errors"], summary["adaptation"]["static"]["errors"]) == (0, 1)


def test_dynamic_counts_a_searchs_bonuses_once(recordings):
    """Counted twice, the longer hypothesis would seem best to the part that learns."""
    lattice = segment(f"{SPOKEN} today/far-off:3")
    bonuses = 2.0 * (lattice.word == lattice.words.index("far-off"))
    manifest = recordings(a=[lattice.with_column(Column.STEERING, bonuses)])
    assert library.run(manifest, lm=NGRAM[1], dynamic=True).transcripts["a"].endswith("today")
