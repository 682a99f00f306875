"""No output destroys anything."""

import subprocess
import sys
from pathlib import Path

from rescore.writing import write_text

_WRITE_AND_WAIT = """
from pathlib import Path
from rescore.writing import write_text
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
