"""Real processes, killed on the way, and disks that fill."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.toys import slf, toy_speech

_PATIENCE = 100  # seconds; only a hang takes this long
_RESCORE = sys.executable, "-m", "rescore"
# Each task waits after its first results, so that the run is still going when the test strikes.
_STALLING = """
import itertools, time
from rescore.cli import main
from rescore.batch.run import Worker

def results(worker, task, whole=Worker.results):
    for number, result in enumerate(whole(worker, task)):
        time.sleep(0.2 if number > 200 else 0)
        yield result

results.__module__, results.__qualname__ = Worker.__module__, "Worker.results"
Worker.results = results
main()
"""


def wait_until(condition):
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def command(toy, write):
    """It rescores one long recording."""
    lists, references = toy_speech(random.Random(0), [800])
    inputs = write("lists.jsonl", lists), "--ref", write("ref.txt", references)
    return "run", *inputs, "--lm", toy / "lm.bin", "--dynamic", "--to", "jsonl", "-o", "out"


@pytest.fixture
def start(command):
    """Starts the command, and returns it with its children once it has finished a block."""
    started = []

    def start_command(*flags):
        process = subprocess.Popen(
            [sys.executable, "-c", _STALLING, *map(str, (*command, *flags))],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        started.append(process)
        progress = Path("out.progress")
        wait_until(lambda: progress.exists() and progress.read_bytes().count(b"\n") > 201)
        return process, psutil.Process(process.pid).children()

    yield start_command
    for process in started:
        process.kill()
        process.communicate()


def assert_ends_cleanly(process, children):
    """Returns what it said."""
    said = process.communicate(timeout=_PATIENCE)[1]
    assert process.returncode != 0
    assert "Traceback" not in said
    assert children
    wait_until(lambda: all(map(is_gone, children)))
    assert not Path("out").exists()
    assert not list(Path().glob(".partial*"))
    return said


def test_a_killed_worker_is_an_error(start):
    process, workers = start("--jobs", 2)
    workers[0].kill()
    assert f"process {workers[0].pid} was killed" in assert_ends_cleanly(process, workers)


@pytest.mark.parametrize("spread", ["--jobs", "--softmax-shards"])
def test_ctrl_c_leaves_nothing(start, spread):
    process, children = start(spread, 2)
    os.killpg(process.pid, signal.SIGINT)
    assert_ends_cleanly(process, children)
    assert sorted(path.name for path in Path().iterdir()) == ["lists.jsonl", "ref.txt"]


def test_a_killed_rank_is_an_error(toy, write):
    text = write("text.txt", (toy / "train.txt").read_text())
    arguments = "train", "rnn", text, "--valid", text, "-o", "out", "--softmax-shards", 3
    endless = "--hidden", 8, "--embedding", 8, "--epochs", 10_000
    with subprocess.Popen(
        [*_RESCORE, *map(str, (*arguments, *endless))], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_until(Path("out.checkpoint").exists)
            ranks = psutil.Process(process.pid).children()
            ranks[-1].kill()
            assert "another rank has failed" in assert_ends_cleanly(process, ranks)
        finally:
            process.kill()


def test_a_killed_run_resumes_without_redoing_its_blocks(rescore, command, start):
    process, workers = start("--jobs", 2)
    process.kill()
    assert_ends_cleanly(process, workers)
    with Path("out.progress").open("a") as file:
        file.write('{"verdict": {"ind')  # as a crash would tear it

    assert "differs in lm_scale" in rescore.fails(*command, "--resume", "--lm-scale", 3)
    assert "No such file" in rescore.fails(*command, "--lm", "mistyped.bin")
    resumed = rescore(*command, "--resume", "--json")
    assert "00 of 800 utterances are done" in resumed.stderr
    assert not Path("out.progress").exists()
    assert json.loads(resumed.stdout) == rescore.json(*command[:-1], "unbroken")
    assert Path("out").read_text() == Path("unbroken").read_text()


@pytest.mark.parametrize("form", ["slf", "text"])
def test_a_failed_write_keeps_the_results(rescore, toy, write, monkeypatch, form):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    write("a-1.slf", slf([("the", -1), ("a", -2)], [("cat", -1), ("sat", -0.5)]))
    command = "run", "a-1.slf", "--lm", toy / "lm.bin", "--to", form, "--resume", "-o"
    with monkeypatch.context() as full:
        full.setattr(Path, "replace", refuse)
        assert "out.lat: cannot write: No space left" in rescore.fails(*command, "out.lat")
    rescore(*command, "unbroken.lat")

    with monkeypatch.context() as idle:
        idle.delattr("rescore.pipeline.pipeline.Pipeline.score")
        rescore(*command, "out.lat")
    assert Path("out.lat").read_text() == Path("unbroken.lat").read_text()


def test_another_file_is_not_taken_for_progress(rescore, command, write):
    notes = write("out.progress", "half done\n")
    assert "move it" in rescore.fails(*command)
    assert notes.read_text() == "half done\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run lists.jsonl --lm {toy}/lm.bin -o out", "out.progress: cannot write"),
        ("train ngram {toy}/train.txt -o out.bin", "set TMPDIR"),
        ("convert lists.jsonl --to jsonl -o out", "out: cannot write"),
    ],
)
def test_a_full_disk_is_a_clear_error(toy, command, arguments, message):
    result = subprocess.run(
        [*_RESCORE, *arguments.format(toy=toy).split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert sorted(path.name for path in Path().iterdir()) == ["lists.jsonl", "ref.txt"]
