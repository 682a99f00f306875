"""Reading SubRip and WebVTT whole, and writing cues that people can read."""

import itertools
import json
import random
import re
from pathlib import Path

import pytest
import srt

from rescore.formats.output import Output
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from tests.test_formats import read

ONE, TWO, THREE = (f"00:00:0{n},000 --> 00:00:0{n + 1},000" for n in (1, 2, 3))


def texts(path):
    return [" ".join(best_words(each.lattice)) for each in read(path)]


def vtt(body):
    return "WEBVTT\n\n" + body.replace(",", ".")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"1\n{ONE}\nis a <b or c> d <unk> &amp;\n", ["is a <b or c> d <unk> &amp;"]),
        (f'1\n{ONE}\n{{\\pos(1,2)}}<I>so</I> <font color="red">long</font>', ["so long"]),
        (f"{ONE}\ngate\n12\n\n{TWO}\n7\n\n{THREE}\nroom\n4\n", ["gate 12", "7", "room 4"]),
        (f"1\n{ONE}\nup\n2\n{TWO}\n3\n{THREE}\ndown\n", ["up", "", "down"]),
        (f"1\n\n{ONE}\n\nup\n\nand\n\n2\n\n{TWO}\n\n9\n", ["up and", "9"]),
        (f"1\r\n{ONE} X1:4\r\na --> b\r\n \r\n2\r\n{TWO}\r\nc\r\n", ["a --> b", "c"]),
        (f"1\n{ONE}\n明天\n下雨\n\n2\n{TWO}\n下雨了\nrain\n", ["明天下雨", "下雨了 rain"]),
        (f"1\n{ONE}\nNo.\n\n2\n{TWO}\nNo.\n\n3\n{THREE}\n<i>No.</i>\n", ["No."] * 3),
        (
            vtt(f"{ONE}\n \nup\n\n{TWO}\n\ndown\n\nNOTE\nno\n\nlast\n{THREE}\nout"),
            ["up", "down", "out"],
        ),
        (vtt(f"{ONE}\n1 < 2 &amp; 4 > 3 <ruby>雨<rt>あめ</rt></ruby>\n"), ["1 < 2 & 4 > 3 雨"]),
        (f"{ONE}\na b\n\n{TWO}\na b\nc\n\n{THREE}\na b\nc\nc\n", ["a b", "c", "c"]),
        (f"{ONE}\n<u>go</u> on\n\n{TWO}\ngo <u>on</u>\n\n{THREE}\n<u>go</u> on\n", ["go on"] * 2),
    ],
)
def test_every_word_is_read_once(write, content, expected):
    assert texts(write("talk", content)) == expected


def test_rolling_captions_keep_their_word_times(rescore, write):
    body = (
        "00:01.000 --> 00:02.990\n \nrow<00:01.500><c> on</c>\n\n"
        "00:02.990 --> 00:03.000\nrow on\n \n\n"
        "00:03.000 --> 00:05.000\nrow on\nrow<00:04.000><c> on</c>\n"
    )
    rows = rescore("convert", write("a.vtt", vtt(body)), "--to", "ctm").stdout.splitlines()
    found = [(float(row.split()[2]), row.split()[4]) for row in rows]
    assert found == [(1, "row"), (1.5, "on"), (3, "row"), (4, "on")]


def test_each_voice_keeps_its_words(write):
    found = read(write("a.vtt", vtt(f"{ONE}\n<v.loud Mo Li>Up?</v>\n<v Jo>Up!</v>\n")))
    assert [(x.speaker, x.start, x.end) for x in found] == [("Mo Li", 1, 1.5), ("Jo", 1.5, 2)]


def test_times_may_lack_their_hours(write):
    (found,) = read(write("a.srt", "1\n01:02,500 --> 01:04,000\nup\n"))
    assert (found.start, found.end) == (62.5, 64)


@pytest.mark.parametrize(
    "broken", ["00:00:0x,000 --> 00:00:03,000", "00:00:02,000 -->", "00:00:02,000 00:00:03,000", ""]
)
def test_a_cue_without_valid_times_is_named(rescore, write, broken):
    path = write("a.srt", f"1\n{ONE}\nup\n\n2\n{broken}\ndown\n\n3\n{THREE}\nout\n")
    assert re.search(r"a\.srt:[56]: .*times", rescore.fails("convert", path))


TOKENS = [
    *("a", "harbour", "Dr.", "J.", "ends.", "then,", "7", "NOTE", "WEBVTT", "x" * 50, "!", "«"),
    *(
        "<",
        ">",
        "<i>",
        "</b>",
        "<v",
        "<unk>",
        "&amp;",
        "&",
        "{\\an8}",
        "{b}",
        "\\h",
        "<rt>",
        "<br>",
    ),
    *("-->", "00:00:01,000", "<00:01.000>", "今天的船晚了，我们在码头等了很久。", "雨&", "เรือมาช้า"),
]


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_what_is_written_is_readable_and_reads_back(write, form):
    chance = random.Random(0)
    for _ in range(60):
        tokens, utterances, now = chance.sample(TOKENS, chance.choice([1, 3, 30])), [], 0.0
        for number in range(chance.randint(1, 6)):
            words = chance.choices(tokens, k=chance.choice([1, 2, 30]))
            start, now = now, now + len(words) * chance.choice([0, 0.05, 0.4, 1])
            place = {"recording": "a", "start": start, "end": now}
            lattice, speaker = from_nbest([Hypothesis(words)]), chance.choice([None, None, "A>"])
            utterances.append(Utterance(f"a-{number}", lattice, speaker=speaker, **place))
        Output(f"out.{form}", form).write(utterances)
        cues = read(Path(f"out.{form}"))
        rest = " ".join(word for each in utterances for word in best_words(each.lattice))
        for text in texts(Path(f"out.{form}")):
            assert text and rest.startswith(text)
            rest = rest[len(text) :].lstrip()
        assert not rest
        assert all(0.999 < cue.end - cue.start < 7.001 for cue in cues)
        assert all(one.end <= other.start for one, other in itertools.pairwise(cues))


def written(rescore, write, *segments):
    """The cues of segments, each a start, the seconds that a word takes, and its words."""
    entries = []
    for start, pace, words in segments:
        timed = [
            {"word": word, "start": start + at * pace, "end": start + (at + 1) * pace}
            for at, word in enumerate(words)
        ]
        text = ("" if isinstance(words, str) else " ").join(words)
        entries.append({"start": start, "end": timed[-1]["end"], "text": text, "words": timed})
    talk = write("talk.json", json.dumps({"segments": entries}))
    return list(srt.parse(rescore("convert", talk, "--to", "srt").stdout))


def test_no_line_ends_with_a_title_or_an_initial(rescore, write):
    words = ["we", "asked", "Prof.", "A.", "B.", "Okoye", "and", "Mrs.", "Lindqvist"] * 9
    cues = written(rescore, write, (0, 0.3, words[:12]), (3.6, 0.3, words[12:]))
    lines = [line for cue in cues for line in cue.content.splitlines()]
    assert " ".join(lines).split() == words and max(map(len, lines)) <= 42
    assert not any(line.endswith(".") for line in lines)


def test_a_brief_utterance_joins_its_neighbour_or_stays_longer(rescore, write):
    spoken = (0, 0.3, ["Yes."]), (0.3, 1, ["It", "is."]), (2.3, 1, ["Go", "on."]), (9, 0.2, ["No."])
    cues = written(rescore, write, *spoken)
    found = [(x.start.total_seconds(), x.end.total_seconds(), x.content) for x in cues]
    assert found == [(0, 2.3, "Yes. It is."), (2.3, 4.3, "Go on."), (9, 10, "No.")]


@pytest.mark.parametrize(
    "clause",
    [
        "今天的船晚了一个小时，",
        "今日はフェリーが一時間ちょっと遅れました、",
        "วันนี้เรือมาช้าไปหนึ่งชั่วโมง",
    ],
)
def test_scripts_without_spaces_are_cut_into_cues_and_lines(rescore, write, clause):
    cues = written(rescore, write, (0, 0.2, clause * 8))
    lines = [line for cue in cues for line in cue.content.splitlines()]
    is_thai = clause[-1].isalpha()
    assert "".join(lines) == clause * 8 and max(map(len, lines)) <= (42 if is_thai else 16)
    assert all(x.content.count("\n") < 2 and (x.end - x.start).total_seconds() <= 7 for x in cues)
    assert is_thai or all(cue.content.endswith(clause[-1]) for cue in cues)
    assert not is_thai or all(re.match("วัน|นี้|เรือ|มา|ช้า|ไป|หนึ่ง|ชั่ว|โมง", x) for x in lines)


def test_cues_keep_the_times_of_their_words(rescore, write):
    chance = random.Random(0)
    words = ["x" * chance.randint(1, 12) + chance.choice([""] * 9 + [".", ","]) for _ in range(900)]
    cues, place = written(rescore, write, (5, 0.4, words)), 0
    for cue in cues:
        assert cue.start.total_seconds() == pytest.approx(5 + 0.4 * place)
        place += len(cue.content.split())
    assert place == len(words) > 5 * len(cues)
