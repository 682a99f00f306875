"""Times and speakers, from each input that has them to each output that holds them."""

import json
import random
from pathlib import Path

import pytest

from rescore import Rescorer
from rescore.formats.inputs import detect_format
from rescore.lattice.timing import fit_times
from rescore.lattice.utterance import Word
from tests.test_formats import SAVED_AS, SLF
from tests.test_fuzzing import ROUNDS, damaging, succeeds

# Each example says "Hi there." from 1 s to 2 s, and most go on with "Bye." from 4 s to 4.5 s.
HI, BYE = [("Hi", 1.0, 1.25), ("there.", 1.5, 2.0)], [("Bye.", 4.0, 4.5)]


def plain(words, **more):
    return [{"word": word, "start": start, "end": end, **more} for word, start, end in words]


def segment(words, /, **more):
    text = "".join(f" {word}" for word, _, _ in words)
    return {"start": words[0][1], "end": words[-1][2], "text": text, **more}


def offsets(text, start, end, **more):
    return {"offsets": {"from": int(start * 1000), "to": int(end * 1000)}, "text": text, **more}


def google(words, **more):
    return [{"startTime": f"{a}s", "endTime": f"{b}s", "word": w, **more} for w, a, b in words]


def aws(words, nested=True):
    items = []
    for word, start, end in words:
        best = {"confidence": "0.5", "content": word.rstrip(".")}
        times = {"start_time": str(start), "end_time": str(end), "type": "pronunciation"}
        items.append(times | ({"alternatives": [best]} if nested else best))
    stop = {"confidence": "0.0", "content": "."}
    return [*items, {"type": "punctuation"} | ({"alternatives": [stop]} if nested else stop)]


def ticks(start, end, keys=("offsetInTicks", "durationInTicks")):
    return dict(zip(keys, (start * 1e7, (end - start) * 1e7), strict=True))


def deepgram(words, **more):
    timed = [
        {"word": w.lower().strip("."), "start": a, "end": b, "punctuated_word": w, "speaker": 7}
        for w, a, b in words
    ]
    return {"transcript": segment(words)["text"], "confidence": 0.9, "words": timed, **more}


SDK = ("Offset", "Duration")
AWS_TURNS = {
    "segments": [{"items": [{"start_time": str(a), "speaker_label": "7"} for _, a, _ in HI]}]
}
TOKENS = [("[_BEG_]", 1, 1), (" Hi", 1, 1.25), (" the", 1.5, 1.75), ("re.", 1.75, 2)]
# The content, and what it has beside the times of its segments.
EXAMPLES = {
    "whisper": ({"text": " Hi there. Bye.", "segments": [segment(HI), segment(BYE)]}, ""),
    "whisper x": (
        {"segments": [segment(x, words=plain(x, score=0.5), speaker="7") for x in (HI, BYE)]},
        "words speaker",
    ),
    "whisper api": (
        {"text": "", "segments": [segment(HI), segment(BYE)], "words": plain(HI + BYE)},
        "words",
    ),
    "whisper cpp": (
        {
            "result": {"language": "en"},
            "transcription": [
                offsets(" Hi there.", 1, 2, tokens=[offsets(*token) for token in TOKENS]),
                offsets(" Bye.", 4, 4.5, tokens=[offsets(" Bye.", 4, 4.5)]),
            ],
        },
        "words",
    ),
    "whisper pipeline": (
        {
            "text": "",
            "chunks": [
                {"timestamp": [1, 2], "text": " Hi there."},
                {"timestamp": [4, 4.5], "text": " Bye."},
            ],
        },
        "",
    ),
    "google": (
        {
            "results": [
                {
                    "alternatives": [
                        {"transcript": "Hi there.", "confidence": 0.9, "words": google(HI)},
                        {"transcript": "High there."},
                    ],
                    "resultEndTime": "2s",
                },
                {"alternatives": [{"transcript": " Bye.", "words": google(BYE)}]},
                {"alternatives": [{"words": google(HI + BYE, speakerTag=7)}]},
            ]
        },
        "words speaker alternatives",
    ),
    "aws": (
        {"jobName": "j", "results": {"speaker_labels": AWS_TURNS, "items": aws(HI) + aws(BYE)}},
        "words speaker",
    ),
    "aws segments": (
        {
            "results": {
                "transcripts": [],
                "segments": [
                    {
                        "start_time": str(words[0][1]),
                        "end_time": str(words[-1][2]),
                        "alternatives": [
                            {"transcript": text, "items": aws(words, False)} for text in texts
                        ],
                    }
                    for words, texts in ((HI, ["Hi there.", "High there."]), (BYE, ["Bye."]))
                ],
            }
        },
        "words alternatives",
    ),
    "azure": (
        {
            "recognizedPhrases": [
                ticks(1, 2)
                | {
                    "channel": 0,
                    "speaker": 7,
                    "nBest": [
                        {
                            "confidence": 0.5,
                            "lexical": "hi there",
                            "display": "Hi there.",
                            "words": [
                                {"word": w.lower().strip("."), **ticks(a, b)} for w, a, b in HI
                            ],
                        },
                        {"confidence": 0.7, "display": "High there."},
                    ],
                },
                ticks(4, 4.5)
                | {
                    "nBest": [
                        {
                            "display": "Bye.",
                            "displayWords": [{"displayText": "Bye.", **ticks(4, 4.5)}],
                        }
                    ]
                },
            ]
        },
        "words speaker alternatives",
    ),
    "azure sdk": (
        [
            ticks(1, 2, SDK) | {"NBest": [{"Display": "Hi there."}, {"Display": "High there."}]},
            ticks(4, 4.5, SDK) | {"RecognitionStatus": "Success", "DisplayText": "Bye."},
        ],
        "alternatives",
    ),
    "deepgram": (
        {"results": {"channels": [{"alternatives": [deepgram(HI + BYE)]}]}},
        "words speaker",
    ),
    "deepgram stream": (
        [
            {
                "channel": {"alternatives": entries},
                "is_final": final,
                "start": start,
                "duration": length,
            }
            for entries, final, start, length in [
                ([deepgram(HI[:1])], False, 1, 0.5),
                ([deepgram(HI), {"transcript": "High there."}], True, 1, 1),
                ([deepgram(BYE)], True, 4, 0.5),
            ]
        ],
        "words speaker alternatives",
    ),
    "srt": (
        SRT := "1\n00:00:01,000 --> 00:00:02,000\nHi there.\n\n"
        "2\n00:00:04,000 --> 00:00:04,500\nBye.\n\n",
        "",
    ),
    "vtt": (
        "WEBVTT\n\nNOTE a note\n\nfirst\n00:01.000 --> 00:02.000 align:left\n<v 7>Hi\nthere.\n\n"
        "00:04.000 --> 00:04.500\n<i>Bye.</i>\n",
        "speaker",
    ),
}
SHOWN = SRT.replace("04,500", "05,000")


def text_of(name):
    content = EXAMPLES[name][0]
    return content if isinstance(content, str) else json.dumps(content, indent=1) + "\n"


def records(rescore, *arguments):
    return list(map(json.loads, rescore(*arguments, "--to", "jsonl").stdout.splitlines()))


def spans(hypothesis):
    return [(word["word"], word["start"], word["end"]) for word in hypothesis.get("words", [])]


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_keep_all_that_they_have(rescore, write, name):
    has, path = EXAMPLES[name][1], write("talk", text_of(name))
    assert detect_format(path) == name.split()[0]
    first, second = found = records(rescore, "convert", path)
    assert [(x["id"], x["start"], x["end"]) for x in found] == [
        ("talk-1", 1, 2),
        ("talk-2", 4, 4.5),
    ]
    assert first.get("speaker") == ("7" if "speaker" in has else None)
    expected = [("Hi there.", 0), ("High there.", -1)][: 1 + ("alternatives" in has)]
    assert [(each["text"], each["score"]) for each in first["hypotheses"]] == expected
    if "words" in has:
        assert (spans(first["hypotheses"][0]), spans(second["hypotheses"][0])) == (HI, BYE)
        assert spans(first["hypotheses"][-1])[0][1:] == (1, 1.25)
        assert rescore("convert", path, "--to", "ctm").stdout.startswith("talk 1 1.000 0.250 Hi")
    else:
        assert "needs word times" in rescore.fails("convert", path, "--to", "ctm")
    assert rescore("convert", path, "--to", "srt").stdout == SHOWN
    rescore("convert", path, "--to", "stm", "-o", "stm")
    said = records(rescore, "convert", "stm")
    assert [(x["start"], x["end"]) for x in said] == [(1, 2), (4, 4.5)]
    assert said[0]["speaker"] == first.get("speaker", "talk-1")
    for save in SAVED_AS.values():
        assert records(rescore, "convert", write("talk", save(text_of(name)))) == found
    rescore("convert", path, "--to", "jsonl", "-o", "copy")
    assert records(rescore, "convert", "copy") == found


@pytest.mark.parametrize("name", EXAMPLES)
def test_damage_gives_a_result_or_one_clear_error(write, name):
    path, outputs = write("talk", text_of(name)), random.Random(0)
    command = f"convert talk --from {name.split()[0]} --to "
    results = {
        succeeds(command + outputs.choice(["jsonl", "vtt", "slf"]))
        for _ in damaging(path, 2 * ROUNDS)
    }
    assert False in results


def test_whisper_is_recognised_behind_an_hour_of_text(write):
    content = json.dumps({"text": " été" * 20_000, "segments": [segment(HI)]})
    assert detect_format(write("talk.json", content)) == "whisper"
    assert detect_format(write("talk.json", '{"text": "hi"}')) == "vosk"


def chunks(words):
    return {"chunks": [{"text": text, "timestamp": span} for text, *span in words]}


def google_v2(words):
    timed = [{"startOffset": f"{a}s", "endOffset": f"{b}s", "word": w} for w, a, b in words]
    return {"alternatives": [{"transcript": segment(words)["text"], "words": timed}]}


LETTERS = [("H", 1, 1.1), ("i", 1.1, 1.25), (" ", 1.25, 1.5), *((x, 1.5, 2) for x in "there.")]


@pytest.mark.parametrize(
    "content",
    [
        chunks((f" {word}", start, end) for word, start, end in HI),
        chunks(LETTERS),
        {"duration": 2.0, "language": "english", "text": "Hi there.", "words": plain(HI)},
        {"results": {"gs://a": {"inlineResult": {"transcript": {"results": [google_v2(HI)]}}}}},
        [
            {"results": [{"alternatives": [{"transcript": "High"}]}]},
            {"results": [google_v2(HI) | {"isFinal": True}]},
        ],
    ],
    ids=["word chunks", "letter chunks", "openai's client", "google's batch", "google's stream"],
)
def test_other_shapes_of_one_timed_sentence(rescore, write, content):
    (record,) = records(rescore, "convert", write("talk.json", json.dumps(content)))
    assert spans(record["hypotheses"][0]) == HI


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_a_name_asks_for_subtitles(rescore, write, form):
    talk = write("talk.json", json.dumps({"segments": [segment(HI)]}))
    rescore("convert", talk, "-o", f"out.{form}")
    assert Path(f"out.{form}").read_text() == rescore("convert", talk, "--to", form).stdout
    rescore("convert", talk, "-o", f"out.{form}", "--to", "text")
    assert Path(f"out.{form}").read_text() == "talk Hi there.\n"


def test_unknown_fields_stay_with_their_hypotheses(rescore, write):
    hypotheses = [
        {"text": "the  the", "score": -1, "words": plain([("the", 3, 3.5), ("the", 3.5, 4)], p=1)},
        {"text": "the cat", "score": -1.5, "tag": "worse"},
        {"text": "the cat", "score": -1.25, "tag": "better", "words": ["the", "cat"]},
    ]
    line = {"id": "a-1", "start": 3, "end": 4.5, "speaker": {"name": "A"}, "gain": [1]}
    lists = write("in", json.dumps(line | {"hypotheses": hypotheses}))
    model = Path(__file__).parent / "stored/ngram-1.bin"
    (record,) = records(rescore, "run", lists, "--lm", model, "--lm-scale", 50)
    better, worse, given = record.pop("hypotheses")
    assert record == line
    assert (better["tag"], better["words"], worse["tag"]) == ("better", ["the", "cat"], "worse")
    assert (given["words"], spans(worse)) == (
        hypotheses[0]["words"],
        [("the", 3, 3.5), ("cat", 3.5, 4)],
    )


@pytest.mark.parametrize("form", ["slf", "vosk", "ctm", "jsonl"])
def test_word_times_and_pauses_survive(rescore, write, form):
    lists = write(
        "in", json.dumps({"id": "a", "hypotheses": [{"text": "Hi there.", "words": plain(HI)}]})
    )
    rescore("convert", lists, "--to", form, "-o", "out")
    assert spans(records(rescore, "convert", "out")[0]["hypotheses"][0]) == HI


def test_times_follow_an_utterance_to_its_recording(rescore, write):
    flags = "--recordings", write("segments", "u1 call 60 61\n")
    (record,) = records(rescore, "convert", write("a.slf", SLF), *flags)
    assert (record["start"], record["end"], spans(record["hypotheses"][0])) == (
        60,
        61,
        [("hi", 60, 60.4)],
    )
    talk = write("talk.json", text_of("whisper x"))
    assert records(rescore, "convert", talk, "--recordings", "none")[1]["start"] == 4


def test_words_that_differ_share_the_time_of_those_they_replace():
    timed = [Word("A", 0, 1, 0.5), Word("rainforest", 1, 3, 0.5), Word("grows", 4, 5, 0.5)]
    assert fit_times(["a", "rain", "fall", "grows.", "2014"], timed, (0, 7)) == [
        Word("a", 0, 1, 0.5),
        Word("rain", 1, 2),
        Word("fall", 2, 3),
        Word("grows.", 4, 5, 0.5),
        Word("2014", 5, 7),
    ]


def test_subtitles_hold_any_word_and_one_recording(rescore, write):
    said = {"segments": [segment([("<unk>", 1, 2), ("R&D", 2, 3)], speaker="A B")]}
    one, other = write("one.json", json.dumps(said)), write("other.json", text_of("whisper"))
    assert "\n<unk> R&D\n" in rescore("convert", one, "--to", "srt").stdout
    assert "name a folder" in rescore.fails("convert", one, other, "--to", "vtt")
    rescore("convert", one, other, "--to", "vtt", "-o", "subtitles")
    assert "<v A B>&lt;unk&gt; R&amp;D" in Path("subtitles/one.vtt").read_text()
    assert rescore("convert", "subtitles/one.vtt").stdout == "one <unk> R&D\n"


def test_results_have_timed_words(write):
    rescorer = Rescorer.load(lm=Path(__file__).parent / "stored/ngram-1.bin")
    for result in rescorer.rescore([{"text": "Hi there.", "words": plain(HI)}, "Hi where?"]):
        assert [word.word for word in result.words] == result.text.split()
        assert [(word.start, word.end) for word in result.words] == [word[1:] for word in HI]
    assert rescorer.rescore(write("a.slf", SLF))[0].words[0][1:3] == (0, 0.4)
    assert [word[:3] for word in rescorer.rescore(["no"])[0].words] == [("no", None, None)]


def test_the_live_stage_answers_valid_json(rescore):
    line = '{"big": 1e999, "id": "a", "hypotheses": [{"text": "the"}]}'
    flags = "--from", "jsonl", "--to", "jsonl", "--lm", Path(__file__).parent / "stored/ngram-1.bin"
    assert rescore("run", "-", *flags, stdin=line).stdout.startswith('{"big": 1e999, ')
