"""The cores and memory that a process may use, and what `torchrun` tells it."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A command may fork, take every core and set the threads for good. A library call may not.
IS_COMMAND = ContextVar("is_command", default=False)
_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8


def allowed_cores(*, is_rank: bool = False) -> int:
    """The cores to use, within the affinity mask, a container's quota and OMP_NUM_THREADS."""
    from joblib import cpu_count

    asked = "" if is_rank and _has_torchruns_threads() else os.environ.get("OMP_NUM_THREADS", "")
    cores: int = cpu_count(only_physical_cores=True)
    return min(cores, max(int(asked), 1)) if asked.isdecimal() else cores


def limit_threads(threads: int) -> None:
    """Sets the threads of BLAS and torch for good, also for libraries and children yet to start."""
    os.environ.update(dict.fromkeys(_VARIABLES, str(threads)))
    if "numpy" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads, "blas")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


@contextmanager
def limited_threads(threads: int | None) -> Iterator[None]:
    """Sets the threads for the block. Outside a command, the caller's own come back after it."""
    if not threads or IS_COMMAND.get():
        if threads:
            limit_threads(threads)
        yield
        return
    from threadpoolctl import threadpool_limits

    variables = {name: os.environ.get(name) for name in _VARIABLES}
    torch = sys.modules.get("torch")
    usual = torch.get_num_threads() if torch else allowed_cores()
    try:
        with threadpool_limits(threads, "blas"):
            limit_threads(threads)
            yield
    finally:
        for name, value in variables.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(usual)


def reuse_freed_memory(*, of_any_size: bool = False) -> None:
    """Makes glibc keep freed memory, or each step's arrays would cost new page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        if of_any_size:
            libc.mallopt(_M_MMAP_MAX, 0)


def share_freed_memory() -> None:
    """Makes threads share one heap. glibc gives each its own, and their peaks add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def launched_ranks() -> int:
    """How many ranks a launcher such as `torchrun` started, or 1 if none did."""
    size = os.environ.get("WORLD_SIZE", "")
    is_launched = size.isdecimal() and {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return int(size) if is_launched else 1


def ranks_on_this_host() -> int:
    """How many of the launcher's ranks share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _has_torchruns_threads() -> bool:
    """It sets OMP_NUM_THREADS to 1 when it starts several ranks on a host, unasked."""
    is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ and ranks_on_this_host() > 1
    return is_torchrun and os.environ.get("OMP_NUM_THREADS") == "1"
