"""Ranks of `torch.distributed`. The leader announces each task, and all do it in step."""

import logging
import os
import socket
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from rescore.parallel.collectives import LostRankError, connecting, received, send
from rescore.parallel.executor import Alone, Factory, Layout, Result, Shards, State, Task, Work
from rescore.parallel.pool import Children
from rescore.utils.errors import InputError

# A rank that dies closes its sockets, which the others notice at once. One that lives may wait
# long, while the leader reads its input or validates. The heartbeat finds a silent host.
_LONGEST_WAIT = timedelta(hours=12)
_SECONDS_BETWEEN_CHECKS, _SECONDS_FOR_THE_LEADER = 0.02, 2.0
_LONGEST_SILENCE = timedelta(seconds=150)
_SECONDS_BETWEEN_BEATS, _SECONDS_TO_NOTICE = 1.0, 30.0


class Ranks(Alone[State]):
    """The executor whose leader sends each task to the other ranks, and then does it with them."""

    def share(self, work: Work[State, Task, Result], tasks: Iterable[Task]) -> Iterator[Result]:
        for task in tasks:
            _announce((work, task))
            yield from work(self.state, task)


@contextmanager
def open_ranks(
    layout: Layout, factory_for: Callable[[Shards], Factory[State]]
) -> Iterator[Ranks[State]]:
    """Gives each rank its state, and starts the ranks unless `launched` has joined them already."""
    with ExitStack() as stack:
        if not distributed.is_initialized():
            stack.enter_context(_local_ranks(layout))
        for rank in range(1, layout.ranks):
            send(factory_for(Shards(rank, layout.ranks)), rank)
        yield Ranks(factory_for(Shards(0, layout.ranks))())
        _announce(None)


@contextmanager
def launched(layout: Layout) -> Iterator[None]:
    """Joins the ranks that a launcher started. Only the leader enters the block."""
    _join(layout, int(os.environ["RANK"]), int(os.environ.get("LOCAL_RANK", 0)))
    try:
        with heartbeat():
            if distributed.get_rank():
                _follow()
                sys.exit(0)
            yield
            _announce(None)
    finally:
        distributed.destroy_process_group()


@contextmanager
def _local_ranks(layout: Layout) -> Iterator[None]:
    _check_gpus(layout.device, layout.ranks)
    _, loopback = socket.if_nameindex()[0]
    os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
    os.environ.setdefault("NCCL_SOCKET_IFNAME", loopback)
    with tempfile.TemporaryDirectory() as folder, Children(layout) as children:
        meeting = Path(folder, "ranks")
        followers = [
            children.start(_follow_locally, layout, rank, meeting)
            for rank in range(1, layout.ranks)
        ]
        # Joining waits for every rank, even one that has died.
        joining = threading.Thread(target=_join, args=(layout, 0, 0, meeting), daemon=True)
        joining.start()
        while joining.is_alive():
            joining.join(_SECONDS_BETWEEN_CHECKS)
            children.check()
        if not distributed.is_initialized():
            raise InputError("the ranks cannot reach one another")
        has_ended = threading.Event()
        if layout.device != "cpu":
            threading.Thread(target=_end_with, args=(followers, has_ended), daemon=True).start()
        try:
            yield
        finally:
            distributed.destroy_process_group()
            has_ended.set()


def _end_with(followers: list[BaseProcess], has_ended: threading.Event) -> None:
    """NCCL may never notice that a rank has died, and its wait cannot be interrupted."""
    wait([follower.sentinel for follower in followers])
    _exit_unless(has_ended)


def _follow_locally(layout: Layout, rank: int, meeting: Path) -> None:
    try:
        _join(layout, rank, rank, meeting)
        _follow()
    except (InputError, MemoryError) as error:
        if not isinstance(error, LostRankError):
            time.sleep(_SECONDS_FOR_THE_LEADER)  # which is likely to meet it too, and end us
            print(f"rank {rank}: {str(error) or 'there is not enough memory'}", file=sys.stderr)
        sys.exit(1)


def _follow() -> None:
    """Serves one executor after another, until the leader has no more."""
    logging.getLogger("rescore").setLevel(logging.ERROR)
    while factory := received(0):
        state = factory()
        del factory
        while order := received(0):
            work, task = order
            deque(work(state, task), maxlen=0)


def _join(layout: Layout, rank: int, local_rank: int, meeting: Path | None = None) -> None:
    on_gpus = layout.device != "cpu"
    if on_gpus:
        _check_gpus(layout.device, local_rank + 1)
        torch.cuda.set_device(local_rank)
    with connecting():
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if on_gpus else "gloo",
            init_method=f"file://{meeting}" if meeting else "env://",
            rank=rank,
            world_size=layout.ranks,
            timeout=_LONGEST_WAIT,
        )


def _check_gpus(device: str, needed: int) -> None:
    if device not in ("cpu", "cuda"):
        raise InputError("each rank takes its own GPU, so give --device cuda without a number")
    if device == "cuda" and (found := torch.cuda.device_count()) < needed:
        raise InputError(f"each rank needs its own GPU, and this torch sees {found}")


def _announce(value: Any) -> None:
    send(value, *range(1, distributed.get_world_size()))


@contextmanager
def heartbeat() -> Iterator[None]:
    """Ends this process if a host falls silent. A thread of each rank meets the others."""
    with connecting():
        group = distributed.new_group(backend="gloo", timeout=_LONGEST_SILENCE)
    has_ended = threading.Event()
    beating = threading.Thread(target=_beat, args=(group, has_ended), daemon=True)
    beating.start()
    try:
        yield
    finally:
        has_ended.set()
        beating.join()


def _beat(group: Any, has_ended: threading.Event) -> None:
    """Until any rank says that it is leaving."""
    leaving = torch.zeros(1)
    try:
        while not leaving:
            leaving.fill_(has_ended.wait(_SECONDS_BETWEEN_BEATS))
            distributed.all_reduce(leaving, group=group)
    except RuntimeError:
        _exit_unless(has_ended)


def _exit_unless(has_ended: threading.Event) -> None:
    """A wait for a lost rank cannot be interrupted, so the process ends if it does not return."""
    if not has_ended.wait(_SECONDS_TO_NOTICE):
        print("Error: another rank has failed, or cannot be reached", file=sys.stderr, flush=True)
        os._exit(1)
