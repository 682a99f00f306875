"""Noticing a host that falls silent, which closes no socket."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from rescore.parallel.collectives import connecting

_LONGEST_SILENCE = timedelta(seconds=150)
_SECONDS_BETWEEN_BEATS, _SECONDS_TO_NOTICE = 1.0, 30.0


@contextmanager
def heartbeat() -> Iterator[None]:
    """A thread of each rank meets the others every second, however long their work takes."""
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


def exit_unless(has_ended: threading.Event) -> None:
    """A wait for a lost rank cannot be interrupted, so the process ends if it does not return."""
    if not has_ended.wait(_SECONDS_TO_NOTICE):
        print("Error: another rank has failed, or cannot be reached", file=sys.stderr, flush=True)
        os._exit(1)


def _beat(group: Any, has_ended: threading.Event) -> None:
    """Until any rank says that it is leaving."""
    leaving = torch.zeros(1)
    try:
        while not leaving:
            leaving.fill_(has_ended.wait(_SECONDS_BETWEEN_BEATS))
            distributed.all_reduce(leaving, group=group)
    except RuntimeError:
        exit_unless(has_ended)
