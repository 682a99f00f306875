"""Seeded damage to every kind of file: the result is sound, or the error is a clear one.

RESCORE_FUZZ_ROUNDS makes the run longer.
"""

import gzip
import json
import math
import os
import random
import re
import struct
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from rescore.cli import main
from rescore.formats.kaldi.grammar import CONST_ARPA_MAGIC
from rescore.formats.kaldi.openfst import FstHeader
from rescore.formats.scanning import parse_number
from rescore.lattice.nbest import totals
from rescore.research.recipes.recipe import read_recipe
from rescore.utils.errors import InputError
from tests.test_formats import EXAMPLES, KALDI, SLF, read
from tests.toys import check_invariants, jsonl

ROUNDS = int(os.environ.get("RESCORE_FUZZ_ROUNDS", 15))
STORED = Path(__file__).resolve().parent / "stored"

_CHANGES = ["byte", "bit", "digit", "value", "value", "value", "cell", "line", "cut"]
_BYTES = [b"", *(bytes([byte]) for byte in b"\0\xff\n\r\t -9\"'\\=,([{"), "\u2028".encode()]
_VALUES = [
    *b"0 1 -1 7 0.5 1e-320 1e29 -1e29 1e300 1e999 nan inf -inf 2147483647 4294967296".split(),
    *b'99999999999 null true "" [] {} [[]] 1_0 </s>'.split(),
    *(b"9" * 5000, b"0x" + b"f" * 5000, b"0." + b"1" * 400, "\u0663".encode(), "\u00b2".encode()),
]
_CELLS = [struct.pack("<i", n) for n in (0, 1, 3, -1, -3, 2**31 - 1, -(2**31))] + [
    struct.pack("<f", x) for x in (math.nan, math.inf, -math.inf, 3e38, -3e38)
]


def damaged(content, generator):
    """One or two changes: to a byte, a digit, a value, a 32-bit cell, a line or the length."""
    for _ in range(generator.choice([1, 1, 2])):
        at, lines = generator.randrange(len(content) + 1), content.splitlines(True) or [b""]
        values = list(re.finditer(rb'"[^"]*"(?!:)|[-\w.]+', content))
        digits = list(re.finditer(rb"[0-9]", content))
        match generator.choice(_CHANGES):
            case "digit" if digits:
                at = generator.choice(digits).start()
                content = content[:at] + b"%d" % generator.randrange(10) + content[at + 1 :]
            case "byte":
                rest = content[at + generator.choice([0, 1, 4]) :]
                content = content[:at] + generator.choice(_BYTES) + rest
            case "bit" if at < len(content):
                flipped = content[at] ^ 1 << generator.randrange(8)
                content = content[:at] + bytes([flipped]) + content[at + 1 :]
            case "value" if values and b"\0" not in content:
                start, end = generator.choice(values).span()
                content = content[:start] + generator.choice(_VALUES) + content[end:]
            case "value" | "cell":
                content = content[:at] + generator.choice(_CELLS) + content[at + 4 :]
            case "line":
                lines[generator.randrange(len(lines))] = generator.choice([b"", *lines])
                content = b"".join(lines)
            case _:
                content = content[:at]
    return content


def damaging(path, rounds):
    """Rewrites the file for each round. A failure leaves it in the test's folder."""
    content, generator = path.read_bytes(), random.Random(f"{path.name} {path.stat().st_size}")
    for _ in range(rounds):
        path.unlink()  # a model may still have the old one mapped
        path.write_bytes(damaged(content, generator))
        yield


def is_read(name):
    try:
        utterances = read(name)
    except InputError as error:
        assert error.path
        return False
    for lattice in (each.lattice for each in utterances):
        check_invariants(lattice)
        assert abs(lattice.scores()).max() < 1e100
        assert lattice.times is None or np.isfinite(lattice.times).all()
        assert totals(lattice)
    return not any(each.damage for each in utterances)


def succeeds(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    if result.exit_code:
        assert (result.stdout, result.stderr.count("Error:")) == ("", 1)
        assert re.search(r"Error: \S+: .{,500}\n\Z", result.stderr)
    else:
        assert not re.search(r": -?(NaN|Infinity)\b", result.stdout)
    return not result.exit_code


def assert_some_are_refused(check, argument, path, rounds):
    assert check(argument)
    assert Counter(check(argument) for _ in damaging(Path(path), rounds))[False]


@pytest.mark.parametrize("example", EXAMPLES)
def test_lists_and_lattices(write, example):
    path = write(*EXAMPLES[example][:2])
    assert_some_are_refused(is_read, path, path, 10 * ROUNDS)


def test_a_binary_archive(rescore, write):
    rescore("convert", write("lat.txt", KALDI), "--to", "kaldi", "-o", "ark")
    assert_some_are_refused(is_read, "ark", "ark", 20 * ROUNDS)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_files(rescore, write, suffix):
    rescore("convert", write("a.slf", SLF), "--to", "slf", "-o", name := f"b.slf.{suffix}")
    if suffix == "gz":  # without the time of day
        write(name, gzip.compress(SLF.encode(), mtime=0))
    assert_some_are_refused(is_read, name, name, 5 * ROUNDS)


def grammar_fst(container):
    """State 0 reads `the` or backs off to state 1, which reads `the` and `cat`."""
    arcs = [[(3, 0, 0.5, 1), (1, 1, 0.2, 1)], [(1, 1, 0.7, 1), (2, 2, 0.9, 0)]]
    packed = [b"".join(struct.pack("<iifi", *arc) for arc in each) for each in arcs]
    if container == "vector":
        body = b"".join(struct.pack("<fq", 0.1, 2) + each for each in packed)
    else:
        body = b"".join([*(struct.pack("<f4i", 0.1, 2 * n, 2, 0, 0) for n in (0, 1)), *packed])
    return FstHeader(container, "standard", 0, 2, 4).encode() + body


def const_arpa():
    """Unigrams for `the`, `cat`, `<s>` and `</s>`, and the bigram `<s> the`."""
    leaf = struct.pack("<ffi", -0.1, 0, 0)
    cells = 2 * leaf + struct.pack("<ffiif", -9, -0.1, 1, 1, -0.25) + leaf
    return b"".join(
        [
            CONST_ARPA_MAGIC + b"<LmInfo> ",
            *(struct.pack("<bi", 4, number) for number in (4, 5, -1, 2)),
            b"</LmInfo> <LmStates> " + struct.pack("<bq", 8, len(cells) // 4) + cells,
            b"</LmStates> <LmUnigram> " + struct.pack("<bi6q", 4, 6, 0, 1, 4, 0, 7, 12),
            b"</LmUnigram> <LmOverflow> " + struct.pack("<bi", 4, 0),
            b"</LmOverflow> </ConstArpaLm> ",
        ]
    )


@pytest.fixture
def files(rescore, write):
    lists = {"u1": [("the cat", -1), ("the", -2)], "u2": [("cat", -1)]}
    for name, content in {
        "lat": KALDI,
        "in": jsonl(lists),
        "ref": "the { cat / @ } (u1)\ncat (u2)\n",
        "segments": "u1 a 0.5 1.5\nu2 a 2 3 B\n",
        "words": "<eps> 0\nthe 1\ncat 2\n#0 3\n<s> 4\n</s> 5\n",
        "beams": "the cat\t-1.5\nthe\t-2\n",
        "manifest": json.dumps({"audio_filepath": "x/a.wav", "offset": 1.5, "text": "the cat"}),
        "vector.fst": grammar_fst("vector"),
        "const.fst": grammar_fst("const"),
        "G.carpa": const_arpa(),
        **{path.name: path.read_bytes() for path in STORED.iterdir() if path.is_file()},
    }.items():
        write(name, content)
    rescore("convert", "lat", "-o", "ark,scp:ark,scp")
    rescore("convert", "lat", "--words", "words", "--to", "kaldi-nbest", "-o", "nbest")
    rescore("convert", "in", "--to", "espnet", "-o", "espnet")


_MODELS = [
    *("ngram-1.arpa", "ngram-2.arpa", "ngram-1.bin", "ngram-2.bin"),
    *("network-1.rnn", "network-2.rnn", "network-3.rnn", "feedforward-3.rnn"),
    *("classes-1.counts", "interpolated-1.counts"),
]
_TAKE_OUT = "run lat --words words --lm ngram-1.bin --to jsonl --old-lm"
COMMANDS = {
    "ref": "wer ref ref --json",
    "segments": "convert in --recordings segments --to jsonl",
    "words": f"{_TAKE_OUT} vector.fst",
    "scp": "convert scp:scp --to jsonl",
    **dict.fromkeys(["beams", "manifest"], "convert beams --manifest manifest --to jsonl"),
    **{f"nbest/{name}": "convert nbest --to jsonl" for name in ("acwt", "ali", "words_text")},
    **{f"espnet/2best_recog/{name}": "convert espnet --to jsonl" for name in ("text", "score")},
    **{name: f"{_TAKE_OUT} {name}" for name in ("vector.fst", "const.fst", "G.carpa")},
    **{name: f"run in --lm {name} --to jsonl" for name in _MODELS},
    "config-1.toml": "run in --config config-1.toml --to jsonl",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_tables_models_and_configs(files, name):
    assert_some_are_refused(succeeds, COMMANDS[name], name, ROUNDS)


def test_a_recipe(files):
    def is_sound(name):
        try:
            return bool(read_recipe(Path(name)))
        except InputError:
            return False

    assert_some_are_refused(is_sound, "recipe-1.toml", "recipe-1.toml", 5 * ROUNDS)


def test_damaged_progress_never_changes_a_result(files, rescore, write, monkeypatch):
    command = "run in --lm ngram-1.bin --ref ref --to jsonl --resume -o out"
    with monkeypatch.context() as keeping:
        keeping.setattr(Path, "unlink", lambda *_, **__: None)
        rescore(*command.split())
    expected, progress = Path("out").read_text(), Path("out.progress").rename("progress")

    def resumes():
        Path("out").unlink(missing_ok=True)
        write("out.progress", progress.read_bytes())
        return succeeds(command)

    header, first, second = progress.read_text().splitlines(True)
    write("progress", header + first.replace('"cat"', '"dog"') + second)
    assert '"dog"' in progress.read_text() and resumes() and Path("out").read_text() == expected
    # Damage to the header is refused. Damage to a result must only cost the time to redo it.
    results = write("results", first + second)
    for _ in damaging(results, ROUNDS):
        write("progress", header.encode() + results.read_bytes())
        assert resumes() and Path("out").read_text() == expected
    for _ in damaging(heading := write("header", header), ROUNDS):
        write("progress", heading.read_bytes() + (first + second).encode())
        assert Path("out").read_text() == expected if resumes() else not Path("out").exists()


def test_numbers_are_read_as_python_reads_them():
    generator = random.Random(0)
    parts = ["-", "+", ".", ".", "e", "E-", "0", "7", "31", "inf", "x", "0" * 350, "142857" * 60]
    for _ in range(200 * ROUNDS):
        text = "".join(generator.choices(parts, k=generator.randint(1, 5)))
        if re.search(r"[eE][-+]?0*[1-9]\d{9}", text):  # such an exponent is refused
            continue
        try:
            expected = float(text)
        except ValueError:
            expected = math.nan
        found = parse_number(np.frombuffer(text.encode(), np.uint8), 0, len(text))
        # Past these bounds, a score is refused or counts for nothing.
        assert np.clip(found, -1e99, 1e99) == pytest.approx(
            np.clip(expected, -1e99, 1e99), rel=1e-13, abs=1e-99, nan_ok=True
        ), text
