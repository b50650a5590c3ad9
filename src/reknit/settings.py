"""How many threads native code may use."""

import os

import numpy as np

MOST_THREADS = 64
#: Native code reads this at each call.
threads = np.ones(1, np.int64)


def set_threads(count: int) -> None:
    """Results do not depend on it."""
    if count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    threads[0] = min(count, MOST_THREADS)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share_cores(processes: int) -> None:
    """Leaves cores to the other processes that use them, unless the number of threads has been chosen."""
    if not os.environ.get("REKNIT_THREADS") and threads[0] == min(usable_cores(), MOST_THREADS):
        set_threads(max(1, usable_cores() // processes))


set_threads(int(os.environ.get("REKNIT_THREADS") or usable_cores()))
