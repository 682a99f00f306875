"""How many cores there are to use, and keeping the libraries to their share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rescore.parallel.launch import has_torchruns_threads

# A command may fork, take every core and set the threads for good. A library call may not.
IS_COMMAND = ContextVar("is_command", default=False)
_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def allowed_cores(*, is_rank: bool = False) -> int:
    """Within the affinity mask, a container's quota and the user's OMP_NUM_THREADS."""
    from joblib import cpu_count

    asked = "" if is_rank and has_torchruns_threads() else os.environ.get("OMP_NUM_THREADS", "")
    cores: int = cpu_count(only_physical_cores=True)
    return min(cores, max(int(asked), 1)) if asked.isdecimal() else cores


def limit_threads(threads: int) -> None:
    """A library that is not loaded yet reads the environment, as does any child process."""
    os.environ.update(dict.fromkeys(_VARIABLES, str(threads)))
    if "numpy" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads, "blas")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


@contextmanager
def limited_threads(threads: int | None) -> Iterator[None]:
    """Outside a command, the caller's own settings come back after the block."""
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
