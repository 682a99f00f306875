"""The stated limits at their real sizes, in a process with capped memory and processor time."""

import bz2
import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_bad_input import GOOD
from tests.test_formats import KALDI, SLF

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

# The caps count from a warm start. Each line of standard input is a command.
_CAPPED = """
import os, resource, sys, time, psutil
from click.testing import CliRunner
from rescore.cli import main

def answer(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    return (result.stderr if result.exit_code else result.stdout).splitlines()[-1][:200]

answer("convert a.slf lat")
for command in sys.stdin:
    if os.fork():
        os.wait()
        print(flush=True)
        continue
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (400 << 20),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    try:
        print(answer(command), end="", flush=True)
    finally:
        os._exit(0)
"""
MANY = 300_000


@pytest.fixture(scope="module")
def capped(rescore, tmp_path_factory):
    """Writes a file, and returns the last line that a command about it prints."""
    folder = tmp_path_factory.mktemp("limits")
    (folder / "a.slf").write_text(SLF.replace("u1", "a"))
    (folder / "lat").write_text(KALDI)
    rescore("convert", folder / "a.slf", folder / "lat")  # this caches the compiled readers
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _CAPPED], cwd=folder, **pipes) as process:

        def run(command, content):
            (folder / "in").write_bytes(content.encode() if isinstance(content, str) else content)
            print(command, file=process.stdin, flush=True)
            answer = process.stdout.readline().strip()
            (folder / "in").unlink()
            return answer

        yield run


def bomb(head, filler, compress=gzip.compress):
    """About 4 GB, as many members of 1 MB."""
    return compress(head.encode()) + compress(filler.encode() * (2**20 // len(filler))) * 4000


def nested(levels):
    return GOOD.replace("{", f'{{"x": {"[" * levels}{"]" * levels}, ', 1)


_PADDING = " " * 10_000 + "\n"
PAST_A_LIMIT = {
    "line": (lambda: GOOD + "x" * 20_000_000, "in:2: the line has over 16,777,216 characters"),
    "jsonl": (lambda: bomb(GOOD, _PADDING, bz2.compress), "in: the file expands over 200 times"),
    "json": (lambda: bomb('{"utts": ', " ", bz2.compress), "in: the file expands over 200 times"),
    "slf": (lambda: bomb(SLF, "#", bz2.compress), "in: the file expands over 200 times"),
    "kaldi": (lambda: bomb("u\n0 1 1\n", " ", bz2.compress), "the file expands over 200 times"),
    "nesting": (lambda: nested(MANY), "in:1: the JSON is nested too deeply"),
    "header": (lambda: "VERSION=1.0\n" * MANY, "in:1: utterance in: the header has over 1,048,576"),
    "links": (lambda: SLF.replace("L=3", "L=20000001"), "not a whole number below 20,000,001"),
    "arcs": (lambda: "u\n0 1 1\n" + "1\n" * 20_000_000, "the lattice has over 20,000,000 arcs"),
}


@pytest.mark.parametrize(("content", "message"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_input_past_a_limit_is_refused(capped, content, message):
    assert message in capped("convert in", content())


AWKWARD = {
    "nesting": (lambda: nested(200), "a x"),
    "blank lines": (lambda: "\n" * MANY + "#\n" + SLF, "u1 hi"),
    "header fields": (lambda: SLF.replace("N=3", "x=1 " * 200_000 + "N=3"), "u1 hi"),
    "open quotes": (lambda: SLF.replace("I=0", "I=0" + " x='a" * MANY), "u1 hi"),
    "long number": (lambda: SLF.replace("-310.5", "-310.5" + "0" * MANY), "u1 hi"),
}


@pytest.mark.parametrize(("content", "transcript"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_input_within_the_limits_is_read(capped, content, transcript):
    assert (
        capped("convert in --from " + ("jsonl" if transcript == "a x" else "slf"), content())
        == transcript
    )


@pytest.mark.parametrize("word", ["[" + "]" * MANY + "a", "a" + "\u0301\u0316" * MANY], ids=len)
def test_an_awkward_word_is_compared(capped, word):
    assert capped("wer in in --json", f"u {word}\n").startswith('{"wer": 0.0,')


@pytest.mark.parametrize("parts", [30_000, MANY])
def test_a_deep_config_is_refused(capped, parts):
    assert "at most 65,536" in capped("run a.slf --config in", "a." * parts + "a = 1")


def test_the_limit_of_a_whole_document(rescore, write, monkeypatch):
    """Its real size, a gigabyte, is too costly to test."""
    monkeypatch.setattr("rescore.formats.kaldi.openfst._BLOCK", 1000)
    monkeypatch.setattr("rescore.utils.reading.MAX_LINE_LENGTH", 10)
    for module in ("utils.reading", "formats.slf.reader", "formats.kaldi.openfst"):
        monkeypatch.setattr(f"rescore.{module}.MAX_DOCUMENT_LENGTH", 1500)
    for content in (SLF + "#" * 2000, "u\n" + "0 1 1\n" * 2000, '{"utts": {}}' + " " * 2000):
        assert "has over 1,500" in rescore.fails("convert", write("in", content))


def test_an_scp_file_may_jump_about_in_a_compressed_archive(rescore, write):
    entries = [KALDI.replace("u1", f"u{n}").replace("0 1 1", f"0 1 {n}") for n in range(1, 4)]
    rescore("convert", write("lat", "".join(entries)), "-o", "ark,scp:a.ark,a.scp")
    gap = 1 << 22
    write("a.ark", gzip.compress(bytes(gap) + Path("a.ark").read_bytes()))
    places = [line.rsplit(":", 1) for line in Path("a.scp").read_text().splitlines()]
    write("a.scp", "".join(f"{key}:{int(at) + gap}\n" for key, at in reversed(places)))
    assert rescore("convert", "a.scp").stdout == "u3 3\nu2 2\nu1 1\n"
