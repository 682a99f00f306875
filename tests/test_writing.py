"""No output destroys anything."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rescore.utils.writing import write_text
from tests.toys import jsonl

_WRITE_AND_WAIT = """
from pathlib import Path
from rescore.utils.writing import write_text
with write_text(Path("out")) as file:
    print("theirs", file=file)
    print(flush=True)
    input()
"""


def test_a_replaced_file_keeps_its_mode(write):
    write("out", "old").chmod(0o640)
    with write_text(Path("out")) as file:
        file.write("new")
    assert (Path("out").read_text(), Path("out").stat().st_mode & 0o777) == ("new", 0o640)


def test_a_killed_runs_leftovers_are_cleared_and_a_live_runs_are_not(write):
    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", _WRITE_AND_WAIT], **pipes)
        process.stdout.readline()
        return process

    live, killed = start(), start()
    killed.kill()
    killed.communicate()
    assert len(list(Path().iterdir())) == 2
    with write_text(Path("out")) as file:
        file.write("ours")
    assert len(list(Path().glob(".partial-*"))) == 1
    live.communicate(b"\n")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out", "theirs\n")]


@pytest.mark.parametrize(
    "command",
    [
        "run in.jsonl --lm lm.bin --ref ref -o link",
        "run in.jsonl --lm lm.bin -o hard",
        "run in.jsonl --lm lm.bin --recordings ref -o lists/../ref",
        "run in.jsonl --config c.toml -o lm.bin",
        "run in.jsonl --config c.toml -o text",
        "run lists --lm lm.bin -o lists/a.jsonl",
        "run decode --lm lm.bin -o decode/1best_recog/text",
        "tune in.jsonl --ref ref --config c.toml -o c.toml",
        "convert scp:lat.scp -o ark:lat.ark",
        "convert ark:lat.ark -o ark,scp:new.ark,lat.ark",
        "convert 'ark:cat lat.ark|' -o 'ark:|gzip >lat.ark'",
        "ppl text --lm lm.bin --per word -o text",
        "mix text --lm lm.bin --lm lm.bin -o lm.bin",
        "classify ref --class a=c.toml --class b=c.toml -o lm.bin",
        "train interpolated text --valid ref -o ref",
        "train classes text -o text",
        "train rnn text --valid ref --init lm.bin -o lm.bin",
        "wer ref ref --report link.html",
    ],
)
def test_no_output_replaces_an_input(rescore, write, command):
    lists = write("in.jsonl", jsonl({"u1": [("a cat", 0)]}))
    for name in ("ref", "text", "lm.bin", "lat.ark", "decode/1best_recog/text", "lists/a.jsonl"):
        write(name, "u1 a cat\n")
    write("lat.scp", "u1 lat.ark:3\n")
    write("c.toml", 'boost = "text"\n[[models]]\npath = "lm.bin"\n')
    Path("hard").hardlink_to(lists)
    for name in ("link", "link.html"):
        Path(name).symlink_to("ref")
    assert "would replace this" in rescore.fails(*shlex.split(command))


def test_two_outputs_do_not_share_a_file(rescore, write):
    command = "convert", write("in", "u1 a\n"), "--to", "kaldi"
    assert "a file of its own" in rescore.fails(*command, "-o", "x", "--write-words", "./x")
    assert "a file of its own" in rescore.fails(*command, "-o", "ark,scp:x,x")


def test_an_earlier_output_beside_the_input_may_be_replaced(rescore, write):
    write("decode/1best_recog/text", "u1 a cat\n"), write("decode/1best_recog/score", "u1 -1\n")
    rescore("convert", "decode", "-o", write("decode/best.txt", "old"))
    assert Path("decode/best.txt").read_text() == "u1 a cat\n"


def test_what_would_fail_late_is_refused_before_a_model_is_loaded(rescore, write):
    write("text", "a cat\n")
    Path("link").symlink_to("absent/out")
    assert "absent does not exist" in rescore.fails("mix", "text", "--lm", "none", "-o", "link")
    classify = "classify", "--class", "a=none", "--class", "b=none", "text"
    assert "lost: No such file" in rescore.fails(*classify, "lost")
    assert "bad:2: this is not UTF-8" in rescore.fails(*classify, write("bad", b"a\n\xff"))
