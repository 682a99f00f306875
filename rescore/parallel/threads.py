"""How many cores there are to use, and keeping the libraries to their share."""

import os
import sys


def allowed_cores() -> int:
    """Within the affinity mask, a container's quota and OMP_NUM_THREADS."""
    from joblib import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores: int = cpu_count(only_physical_cores=True)
    return min(cores, max(int(asked), 1)) if asked.isdecimal() else cores


def limit_threads(threads: int) -> None:
    """A library that is not loaded yet reads the environment, as does any child process."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = str(threads)
    if "numpy" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads, "blas")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
