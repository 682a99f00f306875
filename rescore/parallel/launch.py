"""What `torchrun` tells the processes that it starts."""

import os


def launched_ranks() -> int:
    """1, unless this process is one of several that were started together."""
    size = os.environ.get("WORLD_SIZE", "")
    is_launched = size.isdecimal() and {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return int(size) if is_launched else 1


def ranks_on_this_host() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def has_torchruns_threads() -> bool:
    """It sets OMP_NUM_THREADS to 1 when it starts several ranks on a host, unasked."""
    is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ and ranks_on_this_host() > 1
    return is_torchrun and os.environ.get("OMP_NUM_THREADS") == "1"
