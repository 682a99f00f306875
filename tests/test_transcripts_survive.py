"""A transcript's text, times, confidences and channels come out as its file has them."""

import itertools
import json
import random
from pathlib import Path

import pytest

import rescore as api
from rescore.formats.inputs import detect_format
from rescore.formats.transcription import aligned
from rescore.lattice.utterance import Word
from rescore.metrics.confidence import nce
from tests.test_timed_formats import records, spans

MODEL = Path(__file__).parent / "stored/ngram-1.bin"
# Words as a recogniser cuts them, each with the space before it and the marks around it.
SCRIPTS = {
    "latin": [
        [" The"], [" ferry"], [" re", "-opens"], [" at"], [" 7", ":45", ","], [" €12", ".80"],
        [" ¿", "Cuándo", "?"], [" \"", "aye", "\""], [" Dr", ".", " Ito"], [" &"], [" 9", "%"],
        [" quai", "\xa0!"], [" l", "'été"], [" (", "twice", ")"],
    ],
    "japanese": [["明日"], ["の"], ["船"], ["は", "、"], ["8", "時"],
                 ["「", "はい", "」"], ["USB", "を"]],
    "thai": [["เรือ"], ["ออก"], ["พรุ่งนี้"], [" เช้า"], [" 8", " โมง"]],
    "others": [[" नाव"], [" कल"], [" سفينة", "،"], [" 배", "가"], [" Паро", "м"], [" ķē", "de"]],
}  # fmt: skip
STOPS = {"latin": ".", "japanese": "。", "thai": "", "others": "."}


def made_up(script, seed):
    """Three sentences, far apart, of timed pieces."""
    generator, sentences = random.Random(seed), []
    for start in (1, 21, 41):
        pieces = [x for word in generator.choices(SCRIPTS[script], k=6) for x in word]
        pieces += [SCRIPTS[script][0][0], STOPS[script]]
        pieces[0] = pieces[0] if script == "japanese" else " " + pieces[0].strip()
        times = itertools.count(start, 0.25)
        sentences.append(
            [
                Word(piece, time, time + 0.25, generator.randint(1, 99) / 100)
                for piece, time in zip(filter(None, pieces), times, strict=False)
            ]
        )
    return sentences


def text(*sentences):
    return "".join(word.word for words in sentences for word in words)


def is_spoken(word):
    return any(map(str.isalnum, word.word))


def bare(words):
    """As services list them: in lower case, and without spaces or punctuation."""
    return [x._replace(word=x.word.strip(" -:.'€").lower()) for x in words if is_spoken(x)]


def whisper(words, key="probability", listed=None):
    timed = [{"word": w, "start": a, "end": b, key: p} for w, a, b, p, _ in listed or words]
    return {"start": words[0].start, "end": words[-1].end, "text": text(words), "words": timed}


def cpp(words, **more):
    times = {"from": int(words[0].start * 1000), "to": int(words[-1].end * 1000)}
    return {"offsets": times, "text": text(words), **more}


def cpp_full(words):
    return cpp(words, tokens=[cpp([x], p=x.confidence) for x in words])


def chunk(words):
    return {"text": text(words), "timestamp": [words[0].start, words[-1].end]}


def aws_items(words):
    return [
        {"type": "punctuation", "alternatives": [{"confidence": "0.0", "content": x.word.strip()}]}
        if not is_spoken(x)
        else {
            "start_time": str(x.start),
            "end_time": str(x.end),
            "alternatives": [{"confidence": str(x.confidence), "content": x.word.strip()}],
        }
        for x in words
    ]


def aws(said, **more):
    items = aws_items(itertools.chain(*said))
    return {"results": {"transcripts": [{"transcript": text(*said)}], "items": items, **more}}


def ticks(start, end):
    return {"offsetInTicks": start * 1e7, "durationInTicks": (end - start) * 1e7}


def azure(words):
    lexical = " ".join(x.word for x in bare(words))
    timed = [{"word": w, "confidence": p, **ticks(a, b)} for w, a, b, p, _ in bare(words)]
    best = {"lexical": lexical, "display": text(words), "words": timed}
    entries = [best, {"lexical": lexical, "display": lexical}]
    return ticks(words[0].start, words[-1].end) | {"nBest": entries}


def google(words):
    timed = [
        {"word": w, "startTime": f"{a}s", "endTime": f"{b}s", "confidence": p}
        for w, a, b, p, _ in bare(words)
    ]
    return {"alternatives": [{"transcript": text(words), "words": timed}]}


def deepgram(said):
    words = [x._asdict() for x in bare(itertools.chain(*said))]
    best = {"transcript": text(*said), "words": words}
    return {"results": {"channels": [{"alternatives": [best]}]}}


def seglst(words):
    times = {"start_time": str(words[0].start), "end_time": words[-1].end}
    return {"session_id": "talk", "speaker": "A", "words": text(words), **times}


def listed(number, words):
    timed = whisper(words, "confidence")
    hypothesis = {"text": timed.pop("text"), "words": timed.pop("words")}
    return {"id": f"talk-{number}", "recording": "talk", **timed, "hypotheses": [hypothesis]}


# How each tool writes some sentences, and what it keeps of each word.
TOOLS = {
    "whisper": (lambda s: {"text": text(*s), "segments": list(map(whisper, s))}, "confidences"),
    "whisper x": (lambda s: {"segments": [whisper(x, "score", bare(x)) for x in s]}, "confidences"),
    "whisper faster": (lambda s: list(map(whisper, s)), "confidences"),
    "whisper api": (
        lambda s: {
            "segments": [whisper(x) | {"words": None} for x in s],
            "words": whisper(bare(itertools.chain(*s)), "other")["words"],
        },
        "times",
    ),
    "whisper cpp": (lambda s: {"transcription": list(map(cpp_full, s))}, "confidences"),
    "whisper cpp by token": (
        lambda s: {"transcription": [cpp([x]) for words in s for x in words]},
        "times",
    ),
    "whisper chunks": (lambda s: {"text": text(*s), "chunks": list(map(chunk, s))}, ""),
    "whisper word chunks": (
        lambda s: {"text": text(*s), "chunks": [chunk([x]) for words in s for x in words]},
        "times",
    ),
    "aws": (aws, "confidences"),
    "aws channels": (
        lambda s: aws(s, channel_labels={"channels": [{"items": aws(s)["results"]["items"]}]}),
        "confidences",
    ),
    "azure": (lambda s: {"recognizedPhrases": list(map(azure, s))}, "confidences"),
    "google": (lambda s: {"results": list(map(google, s))}, "confidences"),
    "deepgram": (deepgram, "confidences"),
    "seglst": (lambda s: list(map(seglst, s)), ""),
    "jsonl": (lambda s: list(itertools.starmap(listed, enumerate(s))), "confidences"),
    "vosk": (lambda s: [{"text": text(x), "result": whisper(x, "conf")["words"]} for x in s], ""),
}


def saved(content):
    Path("talk.json").write_text(json.dumps(content, ensure_ascii=False))
    return "talk.json"


def output(command, path, form, **options):
    command(path, to=form, output="out.txt", **options)
    return Path("out.txt").read_text().split("\n")[:-1]


def ctm(command, path, **options):
    rows = [line.split() for line in output(command, path, "ctm", **options)]
    return [Word(x[4], float(x[2]), float(x[2]) + float(x[3]), *map(float, x[5:])) for x in rows]


def assert_cut_from(whole, texts):
    """Only the spaces at the cuts are lost."""
    for each in texts:
        assert whole.lstrip().startswith(each)
        whole = whole.lstrip().removeprefix(each)
    assert not whole


TEXT_IN = {
    "text": lambda lines: [x.split(" ", 1)[1] for x in lines],
    "trn": lambda lines: [x.rsplit(" ", 1)[0] for x in lines],
    "jsonl": lambda lines: [json.loads(x)["hypotheses"][0]["text"] for x in lines],
    "vosk": lambda lines: [json.loads(x)["alternatives"][0]["text"] for x in lines],
    "stm": lambda lines: [x.split(" ", 5)[5] for x in lines],
    "seglst": lambda lines: [x["words"] for x in json.loads("".join(lines))],
}


@pytest.mark.parametrize("tool", TOOLS)
def test_text_times_and_confidences_survive(tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content_of, has = TOOLS[tool]
    for seed, script in enumerate(SCRIPTS, 10 * list(TOOLS).index(tool)):
        said = made_up(script, seed)
        path, whole = saved(content_of(said)), text(*said)
        assert detect_format(Path(path)) == tool.split()[0]
        for form, texts_in in TEXT_IN.items():
            assert_cut_from(whole, texts_in(output(api.convert, path, form)))
        assert_cut_from(whole, TEXT_IN["text"](output(api.run, path, "text", lm=MODEL)))
        if not has:
            continue
        words, pieces = ctm(api.convert, path), list(filter(is_spoken, itertools.chain(*said)))
        assert text(words) == "".join(whole.split())
        for word in filter(is_spoken, words):
            inside = [x for x in pieces if word.start <= x.start and x.end <= word.end + 1e-6]
            letters = ("".join(filter(str.isalnum, x)) for x in (text(inside), word.word))
            assert len(set(letters)) == 1
            least = min(x.confidence for x in inside)
            assert word.confidence == (least if has == "confidences" else None)
        assert script != "japanese" or len(words) > len(pieces) / 2


@pytest.mark.parametrize("form", ["text", "trn", "stm", "srt", "vtt", "mikolov", "slf"])
def test_other_readers_give_back_the_text_that_was_written(write, form):
    for seed, script in enumerate(SCRIPTS):
        said = made_up(script, seed)
        api.convert(saved(TOOLS["aws"][0](said)), to=form, output=f"copy.{form}")
        texts = TEXT_IN["text"](output(api.convert, f"copy.{form}", "text"))
        assert_cut_from(text(*said).replace("\xa0", " "), [x.replace("\xa0", " ") for x in texts])


def test_bare_segments_are_recognised_with_their_keys_in_any_order(write):
    entry = dict(reversed(whisper([Word(" [a]", 0, 1, 0.5)]).items()))
    assert ctm(api.convert, saved([entry])) == [Word("[a]", 0, 1, 0.5)]


def test_words_that_do_not_spell_the_text_never_change_it():
    generator = random.Random(0)
    for _ in range(500):
        said, other = ("".join(generator.choices("ab1 -.¿船。", k=9)) for _ in "ab")
        cuts = itertools.pairwise([0, *sorted(generator.choices(range(9), k=3)), 9])
        pieces = [generator.choice([said, said, other])[a:b] for a, b in cuts]
        words = aligned(said, [Word(x, at, at + 1, 0.5) for at, x in enumerate(pieces)])
        assert text(words) == said.replace(" ", "")
        assert all(0 <= x.start <= x.end <= 4 and x.confidence in (0.5, None) for x in words)


HALF_KNOWN = {
    "ctm": "a 1 0.0 1 the 0.4\na 1 1.0 1 cat\na 1 2.0 1 sat NA\n",
    "vosk": '{"text": "the cat", "result": [{"word": "the", "start": 0, "end": 1, "conf": 0.4},'
    ' {"word": "cat", "start": 1, "end": 2}]}',
    "whisperx": '{"segments": [{"start": 0, "end": 2, "text": "the 12", "words": [{"word": "the",'
    ' "start": 0, "end": 1, "score": 0.4}, {"word": "12", "start": NaN, "end": NaN}]}]}',
    "alternatives": '{"results": [{"alternatives": [{"transcript": "the cat sat", "words": [{"word"'
    ': "the", "endTime": "1s", "confidence": 0.4}]}, {"transcript": "the cat"}]}]}',
}


@pytest.mark.parametrize("name", HALF_KNOWN)
def test_an_unknown_confidence_is_left_out_or_estimated(write, name):
    path = write("talk", HALF_KNOWN[name])
    first, *others = (word.confidence for word in ctm(api.convert, path))
    assert (first, set(others)) == (0.4, {None})
    for form in ("jsonl", "vosk"):
        (line,) = output(api.convert, path, form)
        assert line.count("0.4") and '"conf": 1' not in line and "NaN" not in line
        api.convert(path, to=form, output="copy")
        assert ctm(api.convert, "copy")[1].confidence is None
    first, *others = (word.confidence for word in ctm(api.run, path, lm=MODEL))
    assert first == 0.4 and all(0 < each < 1 for each in others)
    assert all(x.confidence < 1 for x in api.Rescorer.load(lm=MODEL).rescore(path)[0].words)


def test_agreeing_hypotheses_make_no_word_certain(write):
    words = [{"word": "the", "start": 0, "end": 1}, {"word": "cat", "start": 1, "end": 2}]
    best, other = {"text": "the cat", "score": -1.5, "words": words}, {"text": "the", "score": -30}
    path = write("in", json.dumps({"id": "a", "hypotheses": [best, other]}))
    assert [word.confidence for word in ctm(api.convert, path)] == [0.999, 0.999]


def test_a_segment_that_was_not_aligned_has_its_own_time(write):
    first = whisper([Word("Gate", 1, 2, 0.5)])
    others = [
        {"start": 4, "end": 5, "text": " 12.", "words": [{"word": "12."}]},
        {"start": 6, "end": 8, "text": " 30 40", "words": []},
    ]
    found = ctm(api.convert, write("talk", json.dumps({"segments": [first, *others]})))
    assert found[1:] == [Word("12.", 4, 5), Word("30", 6, 7), Word("40", 7, 8)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([(0, 9), (20, 27), (0, 4), (4, 29), (1, 3)], [0, 20, 30, 34, 61]),
        ([(0, 25), (25, 2), (2, 8), (8, None)], [0, 25, 32, 38]),
        ([(0, 24), (21, 45), (41, 60), (None, 62)], [0, 21, 41, 60]),
    ],
    ids=["between chunks", "inside one", "overlaps"],
)
def test_chunk_times_that_start_again_go_on(rescore, write, given, expected):
    chunks = [{"text": " two words", "timestamp": times} for times in given]
    found = records(rescore, "convert", write("talk", json.dumps({"chunks": chunks})))
    assert [record["start"] for record in found] == expected


def test_whisper_cpp_may_cut_a_character_in_two(rescore, write):
    halves = "\udce8\udc88", "\udcb9"  # the bytes of 船
    first = [Word(" 大", 0, 1, 0.9), Word(halves[0], 1, 2, 0.7), Word(halves[1], 2, 3, 0.6)]
    for segments in ([first], [first[:2], first[2:]]):
        content = json.dumps({"transcription": list(map(cpp_full, segments))}, ensure_ascii=False)
        path = write("talk", content.encode(errors="surrogateescape"))
        assert ctm(api.convert, path) == [Word("大", 0, 1, 0.9), Word("船", 1, 3, 0.6)]
    content = json.dumps({"transcription": [cpp([Word("un café noir", 0, 1)])]}, ensure_ascii=False)
    assert "not UTF-8" in rescore.fails("convert", write("talk", content.encode("latin-1")))


def test_aws_alternatives_keep_their_channel(rescore, write):
    sides = [[Word("yes", 0, 1, 0.5)], [Word("no", 0, 1, 0.5), Word(" thanks", 1, 2, 0.5)]]
    channels = [{"channel_label": f"ch_{n}", "items": aws_items(x)} for n, x in enumerate(sides)]
    entries = [[{"transcript": text(x), "items": aws_items(x)}] for x in sides]
    segments = [{"start_time": "0", "end_time": "2", "alternatives": x} for x in entries]
    for more in ({}, {"segments": segments}):
        content = aws(sides, channel_labels={"channels": channels}, **more)
        found = records(rescore, "convert", write("talk", json.dumps(content)))
        assert [(x.get("channel"), x["hypotheses"][0]["text"]) for x in found] == [
            (None, "yes"),
            ("2", "no thanks"),
        ]


@pytest.mark.parametrize(
    ("lexical", "expected"),
    [
        ("row twenty one to pier nine please", "Row 21 to Pier 9, please."),
        ("go twenty one to pier nine please", "Go 21 to Pier 9, please."),
        ("row twenty one to peer nine police", "Row 21 to peer 9, police."),
        ("row twenty one now to pier nine", "Row 21 now to Pier 9."),
        ("to pier nine please", "To Pier 9, please."),
        ("oh row twenty two to pier nine please", "Oh row twenty two to Pier 9, please."),
    ],
)
def test_azure_alternatives_take_the_display_form(rescore, write, lexical, expected):
    best = {"Lexical": "row twenty one to pier nine please", "Display": "Row 21 to Pier 9, please."}
    entries = [best, {"Lexical": lexical, "Display": lexical}]
    content = {"NBest": entries, "Offset": "5000000", "Duration": "20000000"}
    (record,) = records(rescore, "convert", write("talk", json.dumps(content)))
    assert (record["start"], record["end"]) == (0.5, 2.5)
    assert [x["text"] for x in record["hypotheses"]] == [*{best["Display"]: 0, expected: 0}]


def test_azure_display_words_have_the_lexical_confidences(write):
    phrase = azure([Word("pier", 0, 1, 0.8), Word("twenty", 1, 2, 0.3), Word("one", 2, 3, 0.6)])
    shown = [{"displayText": "Pier", **ticks(0, 1)}, {"displayText": "21.", **ticks(1, 3)}]
    phrase["nBest"][0] |= {"display": "Pier 21.", "displayWords": shown}
    found = ctm(api.convert, write("talk", json.dumps({"recognizedPhrases": [phrase]})))
    assert found == [Word("Pier", 0, 1, 0.8), Word("21.", 1, 3, 0.3)]


def test_a_ctm_gives_the_first_reading_of_an_alternation(rescore, write):
    words = ["<ALT_BEGIN>", "all", "right", "<ALT>", "alright", "<ALT>", "@", "<ALT_END>", "then"]
    lines = [f"a 1 {'* *' if x[0] in '<@' else f'{at} 1'} {x}\n" for at, x in enumerate(words)]
    assert rescore("convert", write("a.ctm", "".join(lines))).stdout == "a all right then\n"
    assert "no <ALT_END>" in rescore.fails("convert", write("a.ctm", "".join(lines[:3])))
    assert "no <ALT_BEGIN>" in rescore.fails("convert", write("a.ctm", "".join(lines[1:])))


def test_seglst_holds_several_recordings(rescore, write):
    entries = [
        {"session_id": "a", "speaker": "X", "start_time": "1.5", "end_time": "2", "words": "hi"},
        {"session_id": "b", "speaker": 2, "start_time": [3], "end_time": [4], "words": ["so"]},
        {"session_id": "a", "speaker": "Y", "words": "bye now", "channel": 2},
    ]
    found = records(rescore, "convert", write("in.json", json.dumps(entries)))
    assert [(x["id"], x["speaker"], x.get("start"), x.get("channel")) for x in found] == [
        ("a-1", "X", 1.5, None),
        ("a-2", "Y", None, "2"),
        ("b", "2", 3, None),
    ]
    assert spans(found[2]["hypotheses"][0]) == [("so", 3, 4)]
    written = json.loads(rescore("convert", "in.json", "--to", "seglst").stdout)
    assert [x["session_id"] for x in written] == ["a", "a", "b"]


def test_nce_aligns_within_each_segment(write):
    lines = [f"a 1 {at} 1 {x}\n" for at, x in enumerate(["the 0.9", "cat 0.3", "sat 0.8"])]
    said = write("ref.stm", "a 1 s 0 1 the cat\na 1 s 1 3 sat\n")
    summary = api.run(write("a.ctm", "".join(lines)), ref=said, lm=MODEL, to="ctm", output="out")
    assert summary.nce == pytest.approx(nce([0.9, 0.3, 0.8], [True, False, True]), abs=1e-3)
