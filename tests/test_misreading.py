"""An input is read as it was meant, or refused, or comes with a warning."""

import gzip
import io
import json
import math
import pickle
import random
import re
import zipfile
from pathlib import Path

import pytest

from rescore.formats.json_values import json_line
from rescore.formats.output import Output
from rescore.lattice.nbest import totals
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError
from rescore.utils.reading import read_lines
from tests.test_formats import LN10, SLF, assert_hypotheses, read
from tests.toys import jsonl, random_lattice

RECORDS = [{"id": f"a-{n}", "hypotheses": [{"text": f"word {n}", "score": -1}]} for n in (1, 2)]


@pytest.mark.parametrize(
    ("scores", "lists", "warning"),
    [
        ((1.5, 4, 9), 1, "seem reversed"),
        ((-9, -4, -1), 10, "seem reversed"),
        ((0.7, 0.2, 0.1), 1, "probabilities"),
        ((-9, -4, -1), 2, None),
        ((228, 227, 200), 10, None),
        ((0, 0, 0), 10, None),
    ],
)
def test_scores_that_are_no_log_probabilities(rescore, write, scores, lists, warning):
    content = jsonl({f"u{n}": list(zip("abc", scores, strict=True)) for n in range(lists)})
    said = rescore("convert", write("in", content)).stderr
    assert warning in said if warning else "Warning" not in said


def test_a_file_that_expands_too_far_is_refused_early(write):
    lines = 0
    with pytest.raises(InputError, match="expands over"):
        for _ in read_lines(write("x.gz", gzip.compress((b" " * 99 + b"\n") * 300_000))):
            lines += 1
    assert lines < 20_000
    assert sum(1 for _ in read_lines(write("y.gz", gzip.compress(b"a" * 2**21 + b"\nb")))) == 2


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "\n".join(json.dumps(record, indent=4) for record in RECORDS).replace("\n", "\r\n"),
        "\n".join(json.dumps(record).replace(", ", ",\n") for record in RECORDS),
    ],
)
def test_records_in_an_array_or_indented(rescore, write, content):
    assert rescore("convert", write("in", content)).stdout == "a-1 word 1\na-2 word 2\n"


def test_an_id_with_a_space_goes_where_it_can(rescore, write):
    lists = write("in", jsonl({"my talk.wav": [("a", -1)]}))
    assert json.loads(rescore("convert", lists, "--to", "jsonl").stdout)["id"] == "my talk.wav"
    assert "must be one word" in rescore.fails("convert", lists, "--to", "trn")


@pytest.mark.parametrize(
    ("key", "flags", "message"),
    [
        ("a/b", "srilm", "name of a file"),
        ("é" * 130, "slf", "name of a file"),
        ("a(1)", "trn", "parentheses"),
        ("b", "kaldi", "need word ids"),
        ("b", "kaldi-nbest --words words", "'cat' is not in words"),
    ],
)
def test_what_a_writer_refuses_is_refused_before_a_model_loads(rescore, write, key, flags, message):
    write("words", "<eps> 0\n"), write("lm.arpa", "no model")
    lists = write("in", jsonl({key: [("cat", -1)]}))
    assert message in rescore.fails(
        "run", lists, "--lm", "lm.arpa", "-o", "out", "--to", *flags.split()
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("u1 \n0 1 go 1,10,1_1\n1 2 2 1,10,1\n2 3 home\n3 0,0,\n\n", "hold words, and not ids"),
        ("u1\n0 1 7 go 1,10\n1 2 8 <eps> 1,10\n2\n\n", "hold words, and not ids"),
        ("id,text\nu1,go home\nu2,stay here\n", "CSV"),
        ("the cat sat\nthe dog ran\n", "without ids; if it is not, give --from mikolov"),
        ("-10 -2 2 go home\n-11 -3 3 go to", "in:2: the file is truncated"),
        (SLF[: SLF.index("!NULL")], "in:11: utterance u1: the lattice is truncated"),
        (SLF.replace("I=1", "I=1 L=inner"), "sub-lattices"),
        ('[{"input1": "a.", "input2": "b. c."}]', "joins its hypotheses"),
        ('[{"input1": "is it?", "input2": "is he? is she?"}]', "joins its hypotheses"),
        ('[{"input": ["a", "b"], "score": [-1]}]', "1 scores for 2"),
    ],
)
def test_refusals_name_the_cause(rescore, write, content, message):
    assert message in rescore.fails("convert", write("in", content))


def test_a_terminals_colours_are_no_part_of_the_words(rescore, write):
    for content in ("u1 \x1b[32mup\x1b[0m\n", "00:01,000 --> 00:02,000\n\x1b[38;5;71mup\x1b[0m\n"):
        assert rescore("convert", write("u1", content)).stdout == "u1 up\n"


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "words")
    return buffer.getvalue()


BINARY_FILES = {
    "logits.pt": (zipped("logits/data.pkl"), "PyTorch"),
    "lists": (pickle.dumps({"u1": [0.0]}), "pickle"),
    "talk.docx": (zipped("word/document.xml"), "a document (.docx)"),
    "talk.xlsx": (zipped("xl/workbook.xml"), "a spreadsheet (.xlsx)"),
    "talk.txt": (b"%PDF-1.7\n%\xe2\xe3\n", "a document (.pdf)"),
    "talks": (zipped("a.srt"), "an archive (.zip)"),
    "talk.srt": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "image/png"),
    "noise": (bytes(range(256)), "a binary file"),
    "latin": (b"BMW caf\xe9\n", "save the file as UTF-8"),
    "wide": ("u1 up\n".encode("utf-16-le"), "save the file as UTF-8"),
}


@pytest.mark.parametrize("name", BINARY_FILES)
def test_a_binary_file_is_named_for_what_it_is(rescore, write, name):
    content, message = BINARY_FILES[name]
    path, text = write(name, content), write("in", "u1 up\n")
    for command in (("convert", path), ("wer", path, text), ("run", text, "--text", path)):
        error = rescore.fails(*command)
        assert message in error and ("UTF-8" in error) == ("UTF-8" in message)


def test_a_lone_second_hypothesis_needs_no_list(rescore, write):
    lists = write("in", '[{"input1": "mr. li.", "input2": "mr. lee. "}]')
    assert rescore("convert", lists, "--to", "mikolov").stdout == "in-1 mr. li.\nin-1 mr. lee.\n"


def test_a_format_that_is_not_written_asks_for_nothing(rescore, write):
    flags = "--lm", "bundled:english.bin", "--to", "kaldi-text"
    summary = rescore.json("run", write("in", "u1 hi\n"), *flags)
    assert summary["utterances"] == 1


def test_a_named_format_is_believed(rescore, write):
    assert rescore("convert", write("in", "he said\n"), "--from", "text").stdout == "he said\n"


@pytest.mark.parametrize(
    ("scores", "sizes"),
    [
        ((-2, -1, -3, -4), [1, 3]),
        ((-1, -2, -3, -1, -2), [3, 2]),
        ((-1, -2, -3, -4), [2, 2]),
        ((-4, -3, -2, -1), [2, 2]),
        ((-1, -2, -3), None),
        ((-2, -1, -3, -4, -5, -6), None),
    ],
)
def test_nemo_beams_of_unequal_size(write, scores, sizes):
    names = "abc" if len(scores) == 6 else "ab"
    manifest = write("m", "".join(f'{{"audio_filepath": "{name}.wav"}}\n' for name in names))
    beams = write("beams", "".join(f"w{n}\t{score}\n" for n, score in enumerate(scores)))
    if sizes:
        assert [len(totals(each.lattice)) for each in read(beams, manifest=manifest)] == sizes
    else:
        with pytest.raises(InputError, match="equal size"):
            read(beams, manifest=manifest)


@pytest.mark.parametrize("last", [["good night\t-9", "good knight\t-10"], ["good night\t-1"]])
def test_nemo_sorts_by_the_score_for_each_token(write, last):
    manifest = write("m", '{"audio_filepath": "a.wav"}\n{"audio_filepath": "b.wav"}\n')
    beams = write("beams", "\n".join(["Well, come in.\t-2.2", "Well come in\t-2.1", *last]))
    first, second = read(beams, manifest=manifest)
    assert (len(totals(first.lattice)), len(totals(second.lattice))) == (2, len(last))
    assert first.warning is None or len(last) == 1


def test_slf_without_a_scale(rescore, write):
    bare = SLF.replace("lmscale=12 wdpenalty=-2\n", "")
    plain = rescore("convert", write("a.slf", bare))
    assert plain.stdout == "u1 high\n" and "no lmscale, so it is taken as 1;" in plain.stderr
    kaldi = rescore("convert", write("b.slf", bare.replace(" a=", "\tv=0.000000\ta=")))
    assert kaldi.stdout == "u1 hi\n" and "taken as 10;" in kaldi.stderr
    assert "Warning" not in rescore("convert", write("c.slf", SLF)).stderr


def test_slf_cut_in_a_word(rescore, write):
    assert "is the file cut?" in rescore("convert", write("a", SLF[: SLF.index("ULL")])).stderr


def test_srilm_dialects(write):
    (utterance,) = read(
        write(
            "a.slf",
            "base=10\nx1scale=2\nN=3 L=3\nI=0\nI=1 W=no a=-5 l=-1\nI=2 W=yes a=-2\n"
            "J=0 S=0 E=1 s=:a-b+c[2],0.1: x1=3\nJ=1 S=0 E=2 l=-0.5\nJ=2 S=1 E=2 a=-1\n",
        )
    )
    assert_hypotheses(utterance.lattice, [("yes", -2.5 * LN10), ("no yes", -7 * LN10)])
    assert "x1=" in utterance.warning
    (utterance,) = read(write("b.nbest", "-9 -inf 1 no\n-10 -50 1 yes\n"))
    assert [text for text, _ in totals(utterance.lattice)] == ["yes", "no"]


def test_one_word_enters_each_node_of_our_slf(write):
    generator = random.Random(0)
    for _ in range(20):
        lattice = random_lattice(generator, ["a", "b", "c"])
        Output("out.slf", "slf").write([Utterance("u", lattice)])
        entering = set(re.findall(r"E=(\d+) W=(\S+)", Path("out.slf").read_text()))
        assert len(entering) == len(dict(entering)) > 0


def test_vosk_with_decimal_commas(write):
    word = '{"word": "a", "start" : 0,500000, "end" : 1,250000}'
    content = f'{{"alternatives": [{{"confidence" : -8,5, "result": [{word}], "text": "a"}}]}}'
    (utterance,) = read(write("talk.json", content))
    assert totals(utterance.lattice) == [("a", -8.5)]
    assert utterance.lattice.times[0].tolist() == [0.5, 1.25]


def test_what_passes_through_stays_valid_json():
    line = json_line([math.inf, -math.inf, math.nan, 'a "NaN" Infinity', "\ud800"])
    assert line == r'[1e999, -1e999, null, "a \"NaN\" Infinity", "\ud800"]'


def test_a_ctm_may_have_nists_further_columns(rescore, write):
    text = "talk 1 0.5 0.2 go NA lex ann\ntalk 1 0.8 0.2 home 0.9 lex ann\n"
    assert rescore("convert", write("in", text)).stdout == "talk go home\n"


def test_a_key_of_whispers_does_not_make_a_list_whispers(rescore, write):
    text = '[{"input": ["go", "no"], "transcription": "go"}]'
    assert rescore("convert", write("in", text)).stdout == "in-1 go\n"
