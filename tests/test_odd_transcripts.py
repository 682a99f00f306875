"""Transcripts that are legal but look like something else, and files that only look like ours."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest

from rescore.formats.vocabulary import Vocabulary

LM = Path(__file__).parent / "stored/ngram-1.arpa"
TEXTS = ["good day", "so long then"]
WHISPER = {"segments": [{"start": 0, "end": 2, "text": " Good day. So long then."}]}


def lines_of(ids, separator=" "):
    return "".join(f"{key}{separator}{text}\n" for key, text in zip(ids, TEXTS, strict=True))


def counts(rescore, *files):
    summary = rescore.json("wer", *files)
    return summary["errors"], summary["words"]


@pytest.mark.parametrize(
    "text",
    [
        lines_of(["spk1|utt1", "spk1|utt2"]),
        lines_of(["f1;0;10", "f1;10;20"]),
        lines_of(["rec1:L", "rec1:R"]),
        lines_of(["call:left", "call:right"], "\t"),
        "u1 1,2,3,4\nu2 a,b,c,d\n",
    ],
)
def test_odd_ids_and_words_are_read(rescore, write, text):
    assert rescore("convert", write("in.txt", text)).stdout == text.replace("\t", " ")


@pytest.mark.parametrize("ids", [["call:left", "call:right"], ["3:16", "3:17"], ["A:", "B:"]])
def test_a_reference_may_have_any_ids_that_the_input_has(rescore, write, ids):
    lists = (
        json.dumps({"id": key, "hypotheses": [{"text": "good day", "score": 0}]}) for key in ids
    )
    files = write("ref.txt", lines_of(ids)), write("in.jsonl", "\n".join(lists))
    assert counts(rescore, *files) == (3, 5)


@pytest.mark.parametrize(
    "text",
    [
        "Ann: Good day.\nBob: So long, then.\n",
        "Dr. Ann Lee:\nGood\n\nSpeaker 2:\nday.\n\nDr. Ann Lee:\nSo\nlong\n\nSpeaker 2:\nthen.\n",
        "[SPEAKER_00]: Good day.\n[SPEAKER_01]: So long then.\n",
        "Good: day.\nSo long\nthen.\n",
    ],
)
def test_speakers_names_are_not_words_of_a_reference(rescore, write, text):
    files = write("talk.txt", text), write("talk.json", json.dumps(WHISPER))
    assert counts(rescore, *files) == (0, 5)


def test_speakers_names_count_when_lines_are_asked_for(rescore, write):
    files = write("talk.txt", "Ann: Good day.\nBob: So long then.\n"), "talk.json"
    write("talk.json", json.dumps(WHISPER))
    assert counts(rescore, *files, "--ref-from", "lines") == (2, 7)


def test_timed_records_are_paired_by_their_own_ids(rescore, write):
    rows = ({"id": x, "start": 0, "end": 1, "text": y} for x, y in zip("ab", TEXTS, strict=True))
    reference = write("ref.jsonl", "\n".join(map(json.dumps, rows)))
    assert counts(rescore, reference, write("hyp.txt", lines_of("ab"))) == (0, 5)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("in.txt", "u1 {}\n"),
        ("in.txt", "u1 {}\nu1 non\n"),
        ("in.trn", "{} (u1)\n"),
        ("in.stm", "a 1 ann 0.0 2.0 {}\n"),
        ("in.json", '[{{"input": ["{}"]}}]'),
        ("in.json", '{{"u1": {{"hyp_1": {{"text": "{}", "score": -1}}}}}}'),
    ],
)
def test_no_break_spaces_survive(rescore, write, name, layout):
    text = "oui\xa0! 10\u202f000 euros"
    assert rescore("convert", write(name, layout.format(text))).stdout.endswith(f" {text}\n")


def test_a_no_break_space_ends_no_column_of_a_ctm(rescore, write):
    written = rescore("convert", write("a.ctm", "a 1 0.0 0.5 10\xa0000\n"), "--to", "ctm").stdout
    assert [line.split()[4:] for line in written.splitlines()] == [["10"], ["000"]]


def test_a_line_that_is_said_twice_is_no_rolling_caption(rescore, write):
    cues = ["Row your boat\nMerrily", "Merrily\nLife is a dream", "The end"]
    text = "".join(f"00:00:0{n},000 --> 00:00:0{n + 1},000\n{x}\n\n" for n, x in enumerate(cues))
    assert rescore("convert", write("song.srt", text)).stdout.count("Merrily") == 2


def watson(text, *, is_final=True):
    return {"results": [{"final": is_final, "alternatives": [{"transcript": text}]}]}


def test_watsons_interim_results_are_passed_over(rescore, write):
    stream = json.dumps([watson("good", is_final=False), watson("good day")])
    assert rescore("convert", write("a.json", stream)).stdout == "a good day\n"


SPEECHMATICS = {"alternatives": [{"content": "hi"}], "start_time": 1, "end_time": 2, "type": "word"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", json.dumps({"id": "job", "results": [watson("good day")]}), "IBM Watson"),
        ("a.json", json.dumps({"results": [SPEECHMATICS]}), "Speechmatics"),
        ("a.sbv", "only text\n", ".sbv subtitles"),
    ],
)
def test_other_formats_are_refused_by_name(rescore, write, name, content, cause):
    assert cause in rescore.fails("convert", write(name, content))


def test_combine_gives_confidences_where_the_inputs_agree(rescore, write):
    inputs = (write(name, "a 1 0.0 0.5 good\na 1 0.5 0.5 day\n") for name in ("a.ctm", "b.ctm"))
    written = rescore("combine", *inputs, "--lm", LM, "--to", "ctm").stdout
    assert [line.split()[5:] for line in written.splitlines()] == [["0.999"]] * 2


def test_an_underscore_among_thai_letters_is_a_delimiter():
    assert Vocabulary.of(["<blank>", "ก", "า", "_"]).spellings[-1] == b" "


def test_no_cue_ends_between_an_abbreviation_and_its_number(rescore, write):
    text = "We asked all of the people who were there to call the No. 5 unit and then wait for it"
    words = [{"word": x, "start": n / 2, "end": n / 2 + 0.5} for n, x in enumerate(text.split())]
    talk = write("a.json", json.dumps({"segments": [{"text": text, "words": words}]}))
    assert "No. 5" in rescore("convert", talk, "--to", "srt").stdout


def test_emissions_may_be_compressed(rescore, write):
    np.save(matrix := io.BytesIO(), 20 * np.eye(3)[[1, 0, 2]])
    emissions = write("u1.npy.gz", gzip.compress(matrix.getvalue()))
    tokens = write("tokens.txt", "<blank>\n▁a\nt\n")
    assert rescore("convert", emissions, "--tokens", tokens).stdout == "u1 at\n"
