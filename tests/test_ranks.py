import json
import os
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from rescore.config import Config
from rescore.parallel.collectives import decode, encode
from rescore.parallel.resources import allowed_cores
from rescore.pipeline.pipeline import Wanted

# Both ranks are forked from one import of torch. The leader is busy for longer than the limit.
FALLS_SILENT = """
import datetime, os, signal, time
from rescore.parallel import collectives, ranks
from rescore.parallel.executor import Layout

ranks._LONGEST_SILENCE = datetime.timedelta(seconds=3)
ranks._SECONDS_BETWEEN_BEATS = ranks._SECONDS_TO_NOTICE = 0.1
follower = os.fork()
os.environ["RANK"] = "0" if follower else "1"
with ranks.launched(Layout(ranks=2)):
    time.sleep(3.5)
    print("still here", flush=True)
    os.kill(follower, signal.SIGSTOP)
    collectives.received(1)
"""


def test_a_message_comes_back_as_it_was():
    config = Config(models=(Path("caf\udce9.bin"),), lm_scale=0.1, beam=float("inf"))
    plain = [config, Wanted.BEST_PATH, {(1, "é"): frozenset({None})}, range(2, 9), ["path"], Config]
    arrays = np.arange(6, dtype=np.int16).reshape(2, 3).T, np.empty((0, 2)), torch.tensor(0.1)
    same, copies = decode(memoryview(encode((plain, arrays))))
    assert same == plain
    for copy, array in zip(copies, arrays, strict=True):
        assert (copy.dtype, copy.shape, copy.tolist()) == (array.dtype, array.shape, array.tolist())


@pytest.mark.parametrize(
    "name", ["json:loads", "rescore.utils.spool:pickle.loads", "rescore.utils.reading:Path"]
)
def test_a_message_names_nothing_outside_the_package(name):
    text = json.dumps(["name", name]).encode()
    with pytest.raises(TypeError, match="cannot exchange"):
        decode(memoryview(struct.pack("<Q", len(text)) + text))
    with pytest.raises(TypeError, match="cannot exchange"):
        encode(json.loads)


@pytest.mark.parametrize(("threads", "local_ranks", "cores"), [(1, 2, 8), (1, 1, 1), (4, 2, 4)])
def test_the_threads_that_torchrun_sets_are_no_limit(monkeypatch, threads, local_ranks, cores):
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 8)
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(local_ranks))
    assert (allowed_cores(is_rank=True), allowed_cores()) == (cores, threads)


def test_a_silent_rank_ends_the_run_and_a_busy_one_does_not(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    with (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-c", FALLS_SILENT]
        leader = subprocess.Popen(
            command, env=os.environ | meeting, stdout=log, stderr=log, process_group=0
        )
    try:
        assert leader.wait(90) == 1
    finally:
        with suppress(ProcessLookupError):
            os.killpg(leader.pid, 9)
    log = (tmp_path / "log").read_text()
    assert "still here\nError: another rank has failed" in log
    assert "[Gloo]" not in log
