"""Anything that holds a transcript is a reference, wherever it is cut."""

import itertools
import json
import random
from pathlib import Path

import jiwer
import pytest

import rescore as package
from rescore.formats.references import read_prose
from rescore.text.sentences import prose_sentences
from rescore.utils.errors import InputError
from tests.toys import jsonl

MODEL = Path(__file__).parent / "stored/ngram-1.bin"
HYPOTHESES = ["Ferries leave at nine.", "Bring a code,", "and wait by the pier."]
CUES = ["Ferries leave", "at nine. Bring a coat, and wait", "by the pier."]
WHOLE = " ".join(CUES)


def whisper(texts):
    segments = [{"start": 2 * n, "end": 2 * n + 2, "text": text} for n, text in enumerate(texts)]
    return json.dumps({"segments": segments})


def subrip(texts, delay=0):
    starts = (f"00:{(2 * n + delay) // 60:02}:{(2 * n + delay) % 60:02}" for n in range(len(texts)))
    return "".join(f"{at},000 --> {at},900\n{x}\n\n" for at, x in zip(starts, texts, strict=True))


def counts(result):
    return result["errors"], result["words"]


def both(ref, hyp, **options):
    """The count of `wer`, which must be that of `run`'s first pass."""
    found = counts(package.wer(ref, hyp, **options))
    assert counts(package.run(hyp, ref=ref, lm=MODEL, **options)["first_pass"]) == found
    return found


REFERENCES = {
    "trip.srt": subrip(CUES),
    "fixed.srt": subrip([WHOLE], delay=40),
    "trip.en.vtt": "WEBVTT\n\n" + subrip(WHOLE.split()).replace(",000", ".000"),
    "other.json": whisper(CUES),
    "trip.txt": f"{WHOLE}\n",
    "wrapped.txt": "Ferries leave at nine. Bring\na coat, and\n\nwait by the pier.\n",
    "named": f"trip {WHOLE}\n",
    "audio.txt": f"Trip.mp3 {WHOLE}\n",
    "ferries.txt": WHOLE.lower(),
    "cues.txt": "".join(f"trip-{n} {x}\n" for n, x in enumerate(WHOLE.split(" ", 4), 1)),
    "trip.trn": f"{WHOLE} (trip)\n",
    "trip.stm": "".join(f"trip A ann {n}.5 {n + 1}.5 {x}\n" for n, x in enumerate(CUES)),
    "trip.ctm": "".join(f"trip 1 {n}.0 0.5 {x}\n" for n, x in enumerate(WHOLE.split())),
    "texts.json": json.dumps({"trip": WHOLE}),
    "rows.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in CUES),
    "ids.jsonl": json.dumps({"id": "trip", "transcript": WHOLE}),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_any_transcript_is_a_reference(write, name):
    ref, hyp = write(name, REFERENCES[name]), write("trip.json", whisper(HYPOTHESES))
    assert both(ref, hyp) == (1, 12)
    assert counts(package.wer(hyp, ref)) == (1, 12)


TEXTS = {
    name: REFERENCES[name] for name in ("trip.srt", "trip.en.vtt", "other.json", "trip.trn")
} | {
    "rows.jsonl": "".join(json.dumps({"text": f"{x}."}) + "\n" for x in WHOLE[:-1].split(". ")),
    "lists.jsonl": jsonl({"u1": [(WHOLE, 0), ("other words", -1)]}),
    "table.csv": f'id,Text,seconds\nu1,"{WHOLE}",3\n',
    "folder/a.srt": subrip(CUES),
}


@pytest.mark.parametrize("name", TEXTS)
def test_any_transcript_is_text(write, name):
    path = Path(write(name, TEXTS[name]).parts[0])
    found = [" ".join(words) for words in prose_sentences(read_prose(path)) if words]
    assert found == ["ferries leave at nine", "bring a coat and wait by the pier"]


def test_subtitles_as_text_give_the_model_that_their_words_give(rescore, write):
    lists = write("in", jsonl({"u1": [("bring a code", 0), ("bring a coat", -0.1)]}))
    files = write("a.srt", subrip(CUES)), write("a.txt", WHOLE), write("a.ass", "[Script Info]\n")
    command = "run", lists, "--lm", MODEL, "--lm-scale", 1, "--to", "jsonl", "--text"
    assert rescore(*command, files[0]).stdout == rescore(*command, files[1]).stdout
    assert rescore(*command, files[0]).stdout != rescore(*command[:-1]).stdout
    assert "SubStation" in rescore.fails(*command, files[2])


@pytest.mark.parametrize("name", ["trip.srt", "trip.txt", "wrapped.txt", "named", "trip.stm"])
def test_systems_that_are_cut_differently_are_compared(write, name):
    hyp = write("hyp", "".join(f"trip-{n} {x}\n" for n, x in enumerate(HYPOTHESES, 1)))
    other = write("b/trip.srt", subrip(["Ferries", "leave at nine. Bring a coat and wait by"]))
    result = package.wer(write(name, REFERENCES[name]), hyp, against=other)
    assert (counts(result), counts(result["against"])) == ((1, 12), (2, 12))


@pytest.mark.parametrize("command", ["tune", "learn"])
def test_subtitles_are_tuned_on(rescore, write, command):
    hyp, ref = write("trip.json", whisper(HYPOTHESES * 4)), write("trip.srt", subrip(CUES * 4))
    result = rescore.json(command, hyp, "--ref", ref, "--lm", MODEL, "-o", "best.toml")
    assert counts(result["first_pass"]) == (4, 48)


def test_a_folder_is_matched_by_the_names_of_its_files(rescore, write):
    inputs = [write(f"{name}.json", whisper(HYPOTHESES)) for name in ("mon day", "tue", "wed")]
    write("out/Mon day.mp3.srt", subrip(CUES)), write("out/more/tue.txt", WHOLE)
    write("out/tue.mp3", b"ID3\0"), write("out/thu.txt", "So long")
    done = rescore("run", *inputs, "--ref", "out", "--lm", MODEL, "--json")
    result = json.loads(done.stdout)
    assert counts(result["first_pass"]) == (4, 26)
    assert all(name in done.stderr for name in ("tue.mp3", "'thu'", "'wed-1'"))
    flags = "--ref", "out", "--lm", MODEL, "-o", "out/Mon day.mp3.srt"
    assert "would replace this" in rescore.fails("run", inputs[0], *flags)
    write("out/tue.vtt", REFERENCES["trip.en.vtt"])
    assert "keep one of them" in rescore.fails("wer", "out", inputs[1])


def test_a_folder_may_hold_a_file_for_each_utterance(write):
    write("ref/a-1.txt", "Good day to you"), write("ref/a-2.txt", "so long")
    assert both("ref", write("hyp", "a-2 so long\na-1 good day you\n")) == (1, 6)


def test_parts_of_a_talk_are_not_taken_for_each_other():
    with pytest.raises(InputError, match="no id here"):
        package.wer({"talk.part1": "up"}, {"talk.part2": "up"})


def test_a_first_word_that_may_be_an_id_is_not_dropped(write):
    files = write("ref", "B52 planes fly."), write("a.json", whisper(["B52 planes", "fly."]))
    with pytest.raises(InputError, match="no id here"):
        package.wer(*files)
    assert both(*files, ref_from="lines") == (0, 3)


def test_a_first_word_that_names_the_recording_is_still_speech(write):
    text = "Monday was wet."
    assert both(write("monday.txt", text), write("monday.json", whisper([text]))) == (0, 3)


def test_texts_that_are_wrapped_differently_match(write):
    ref, hyp = write("ref", REFERENCES["wrapped.txt"]), write("hyp", "\n".join([*HYPOTHESES, ""]))
    assert counts(package.wer(ref, hyp)) == (1, 12)
    assert counts(package.wer(write("ref", "\n".join(CUES)), hyp)) == (1, 12)


def test_references_for_some_segments_go_by_their_ids(write):
    ref, hyp = (
        write("ref", "trip-1 Ferries leave at nine.\n"),
        write("trip.json", whisper(HYPOTHESES)),
    )
    assert both(ref, hyp) == (0, 4)


def test_a_reference_for_part_of_the_speech_gets_a_warning(rescore, write):
    files = write("trip.srt", subrip(CUES)), write("trip.json", whisper(HYPOTHESES * 5))
    assert "is it the same speech?" in rescore("wer", *files).stderr


def test_a_word_that_the_first_pass_lacks_goes_to_the_list_that_has_it(write):
    lists = {"a-1": [("we row", 0), ("we row home", -1)], "a-2": [("at dusk", 0), ("a dusk", -1)]}
    ref = write("a.srt", subrip(["we row", "home at dusk"]))
    result = package.run(write("in", jsonl(lists)), ref=ref, lm=MODEL)
    assert (result["first_pass"]["errors"], result["oracle"]["errors"]) == (1, 0)


def test_channels_are_kept_apart(write):
    ref = write("ref", "call A x 0.0 9.0 one two three\ncall B y 1.0 2.0 yes\n")
    rows = [("1", 0, "one"), ("2", 1, "yes"), ("1", 2, "two three")]
    records = (
        {"id": f"u{at}", "recording": "call", "channel": channel, "start": at}
        | {"hypotheses": [{"text": text}]}
        for channel, at, text in rows
    )
    assert both(ref, write("in.jsonl", "\n".join(map(json.dumps, records)))) == (0, 4)


def test_ignored_segments_leave_out_the_cues_in_them(write):
    ref = write("ref", "a 1 x 0.0 2.0 up\na 1 x 2.0 4.0 IGNORE_TIME_SEGMENT_IN_SCORING\n")
    assert counts(package.wer(ref, write("a.srt", subrip(["up", "down"])))) == (0, 1)


def test_a_cut_does_not_part_a_number(write):
    ref = write("a.txt", "we saw twenty one boats and three hundred and five gulls")
    hyp = write("a.json", whisper(["we saw 21", "boats and", "305 gulls"]))
    assert both(ref, hyp, normalizer="english") == (0, 7)


def test_a_list_without_references_is_none(write):
    lists = write("in", jsonl({"u1": [("up", 0), ("down", -1)]}))
    assert counts(package.wer({"u1": "up"}, lists)) == (0, 1)
    with pytest.raises(InputError, match="carries no reference"):
        package.wer(lists, {"u1": "up"})


@pytest.mark.parametrize(("unit", "space"), [("word", " "), ("char", "")])
def test_the_count_is_that_of_the_whole_recording_wherever_it_is_cut(write, unit, space):
    chance = random.Random(0)

    def cut(words):
        places = sorted(chance.choices(range(len(words) + 1), k=chance.randint(0, 8)))
        spans = itertools.pairwise([0, *places, len(words)])
        return [space.join(words[a:b]) + chance.choice(["", "。", " ?"]) for a, b in spans]

    for _ in range(40):
        words = chance.choices("山川海空雨", k=chance.randint(1, 40))
        edited = [x for y in words for x in chance.choice([[y]] * 4 + [[], ["雨"], [y, "海"]])]
        ref, hyp = write("a.srt", subrip(cut(words))), write("a.json", whisper(cut(edited)))
        edits = jiwer.process_words(" ".join(words), " ".join(edited))
        fewest = edits.substitutions + edits.deletions + edits.insertions
        assert counts(package.wer(ref, hyp, unit=unit)) == (fewest, len(words))
