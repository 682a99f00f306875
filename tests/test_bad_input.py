"""Bad input gets one message that says where, and leaves no output."""

import gc
import gzip
import struct
from pathlib import Path

import pytest

from tests.test_formats import KALDI, SLF

GOOD = '{"id": "a", "hypotheses": [{"text": "x", "score": -1}]}\n'
CYCLE = "loop\n0 1 1\n1 0 2\n1\n\n"

FAULTS = [
    (GOOD + '{"id": "b", "hypotheses": [', "in:2: invalid JSON"),
    (GOOD + GOOD.replace("-1", "NaN"), "in:2: hypotheses[0].score must be a finite number"),
    (GOOD.replace("-1", '"-1"'), "in:1: hypotheses[0].score must be a number"),
    (GOOD.replace('"x"', "null"), "in:1: hypotheses[0].text must be a string, not null"),
    (GOOD.replace("score", "Score"), "in:1: hypotheses[0] has no 'score'"),
    (GOOD + "\n" + GOOD, "in:3: duplicate id 'a', first in in:1"),
    (GOOD.replace('"a"', '"a b"'), "in:1: the id 'a b' must be one word"),
    (GOOD.replace('"x"', '"\\ud800"'), "in:1: hypotheses[0].text has an escape"),
    (GOOD + "[" * 100_000, "in:2: the JSON is nested too deeply"),
    (GOOD.encode() + b'{"id": "caf\xe9"}', "in:2: this is not UTF-8"),
    (GOOD.encode("utf-16"), "in:1: this is not UTF-8"),
    (gzip.compress(GOOD.encode() * 50)[:-12], "in: the compressed file is truncated"),
    ("", "in: there are no utterances"),
    ('{"u": {"hyp_1": {}}, "u": {}}', "duplicate key 'u'"),
    (SLF.replace("a=-300", "a=nan"), "in:10: utterance u1: a value on this line is not a number"),
    (
        SLF.replace("a=-300", "a=-300,5"),
        "in:10: utterance u1: a value on this line is not a number",
    ),
    (SLF.replace("E=2", "E=7"), "in:11: utterance u1: a link needs nodes"),
    (SLF.replace("J=2", "J=1"), "in:11: utterance u1: this node or link is defined twice"),
    (SLF[: SLF.index("J=2")], "utterance u1: the lattice is truncated"),
    (SLF.replace("N=3", "N=99999999999"), "in:5: utterance u1: nodes is '99999999999'"),
    (SLF.replace("N=3", "N=9999999"), "in:5: utterance u1: the lattice is truncated"),
    (SLF.replace("S=1 E=2", "S=1 E=0"), "in: utterance u1: the lattice has a cycle"),
    (KALDI + CYCLE, "in:7: utterance loop: the lattice has a cycle"),
    (
        KALDI + KALDI.replace("u1", "u2").replace("2,21,", "2;21"),
        "in:9: utterance u2: '0 1 2 2;21' is no arc",
    ),
    (KALDI[: KALDI.index("2 0.25")], "utterance u1: the file is truncated"),
    (KALDI.replace("2,21", "-inf,21"), "utterance u1: a cost is not a finite number"),
    (KALDI.replace("\n", "\r"), "utterance u1: its lines end in CR alone"),
    (SLF.replace("t=0.40", "t=1e300"), "in:7: utterance u1: a time is not finite"),
    (KALDI + KALDI, "in:7: duplicate id 'u1'"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_faults_are_named(rescore, write, content, message):
    if "nested" in message:
        gc.collect()  # or another test's finaliser may run at the recursion limit, and fail there
    assert message in rescore.fails("convert", write("in", content), "-o", "out")
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_a_missing_file(rescore, write):
    assert "absent.jsonl: No such file" in rescore.fails("run", "absent.jsonl")


def test_beams_with_bad_scores_are_not_taken_for_another_format(rescore, write):
    beams = write("beams.tsv", "good day\t-5,5\nwood day\t-6,5\n")
    assert "beams.tsv:1: expected a number" in rescore.fails("convert", beams, "--list-size", 2)


def test_a_spoken_number_is_not_taken_for_a_missing_score(rescore, write):
    beams = write("beams.tsv", "room 5\t-1.5\nroom 9\t\nroom 4\t-3.5\n")
    assert "beams.tsv:2: expected a number" in rescore.fails("convert", beams, "--list-size", 3)


def test_a_lost_or_stale_job_is_refused(rescore, write):
    for name in ("1best_recog/text", "1best_recog/score"):
        write(f"espnet/logdir/output.1/{name}", "u -1.0\n")
    write("espnet/logdir/keys.2.scp", "v v.wav\n")
    assert "output.2 is missing" in rescore.fails("convert", "espnet")
    for job in (1, 2):
        write(f"decode/lat.{job}.gz", gzip.compress(KALDI.replace("u1", f"u{job}").encode()))
    write("decode/num_jobs", "1\n")
    assert "num_jobs says 1, but there are 2" in rescore.fails("convert", "decode")


def test_an_empty_file_among_others(rescore, write):
    result = rescore("convert", write("job1", GOOD), write("job2", ""), write("b.nbest", ""))
    assert result.stdout == "a x\nb\n"
    assert "Warning: job2: there are no utterances" in result.stderr


def test_keep_going_passes_a_malformed_text_entry(rescore, write):
    bad = KALDI.replace("u1", "bad").replace("2,21", "nan,21")
    result = rescore("convert", write("in", bad + KALDI), "--keep-going", "--to", "kaldi-text")
    assert result.stdout.startswith(f"{bad}u1 ")
    assert "unchanged in kaldi output, and is empty in any other" in result.stderr


def test_standard_input_is_named_as_such(rescore):
    assert "Error: -:2:" in rescore.fails("convert", "-", stdin=GOOD + GOOD)
    assert "Error: -:2:" in rescore.fails("convert", "-", stdin=GOOD + "{")


def test_an_endless_line_is_refused(rescore, write, monkeypatch):
    monkeypatch.setattr("rescore.utils.reading.MAX_LINE_LENGTH", 100)
    assert "in:2: the line has over 100" in rescore.fails(
        "convert", write("in", GOOD + " " * 200 + GOOD)
    )


@pytest.fixture
def binary(rescore, write):
    return rescore("convert", write("lat.txt", KALDI), "--to", "kaldi").stdout_bytes


def test_a_binary_archive_cut_anywhere(rescore, write, binary):
    for size in range(1, len(binary)):
        assert "cut: " in rescore.fails("convert", f"ark:{write('cut', binary[:size])}").replace(
            ":1:", ":"
        )
    assert "cut: utterance u1: the file is truncated" in rescore.fails("convert", "cut")


@pytest.mark.parametrize("offset", [-16, 12], ids=["states", "arcs"])
def test_an_absurd_declared_size(rescore, write, binary, offset):
    place = binary.index(b"compactlattice44") + 16 + 40 + offset
    archive = write("huge", binary[:place] + struct.pack("<q", 2**40) + binary[place + 8 :])
    assert "huge: utterance u1: it declares" in rescore.fails("convert", archive)


def test_kaldi_lattices_need_their_table(rescore, write, toy):
    command = "run", write("lat.txt", KALDI), "--lm", toy / "lm.bin"
    assert "--words" in rescore.fails(*command)
    assert "utterance u1: word id 2 is not in words.txt" in rescore.fails(
        *command, "--words", write("words.txt", "<eps> 0\ncat 1\n")
    )


def test_keep_going_passes_bad_lattices_through(rescore, write, toy):
    stranger = "stranger\n0 1 9\n1\n\n"
    archive, words = (
        write("lat.txt", CYCLE + KALDI + stranger + "empty\n\n"),
        write("words.txt", "<eps> 0\nthe 1\ncat 2\n"),
    )
    command = "run", archive, "--words", words, "--lm", toy / "lm.bin", "--keep-going"
    assert rescore.json(*command)["passed_through"] == ["loop", "stranger"]
    assert rescore(*command).stdout == "loop\nu1 the\nstranger\nempty\n"
    written = rescore(*command, "--to", "kaldi-text")
    assert all(entry.replace("\n", " \n", 1) in written.stdout for entry in (CYCLE, stranger))
    assert "the old LM stays" in written.stderr
