"""The processes of an MPI job, and the few ways in which they talk."""

import atexit
import functools
import os
import pickle
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from reknit import settings
from reknit.extras import needing
from reknit.ir import Array

_FINISHED = "has finished"
#: A worker that has waited this many seconds starts to sleep, because MPI's own waiting keeps a core busy.
_PATIENCE = 0.0002
#: The bytes that each worker brings to a meeting. If a note needs more, a second exchange follows.
_SLOT = 512


def launched_size() -> int:
    """How many processes `mpiexec` or `srun` says that it has started. Asking needs no MPI."""
    names = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


@functools.cache
def world() -> World:
    """Joins the job, on the first call."""
    with needing("mpi", "Distributed training"):
        from mpi4py import MPI
    return World(MPI)


def abort() -> None:
    """Ends the whole job with a failure, if there are other workers that would wait for this one."""
    if world.cache_info().currsize:
        world().abort()
    elif launched_size() > 1:  # MPICH overlooks the exit status of a worker that has not joined, but not a signal
        _say_farewell("A worker")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _say_farewell(who: str) -> None:
    print(f"{who} failed, which ends the job.", file=sys.stderr, flush=True)
    sys.stdout.flush()
    time.sleep(0.1)  # mpiexec drops output that it has not yet passed on


def _abort_on_exceptions() -> None:
    def hook(*error: Any) -> None:
        try:
            report(*error)
        finally:
            abort()

    report, sys.excepthook = sys.excepthook, hook


class World:
    """All workers must make the same calls in the same order.

    Each exchange begins with `gather`, which checks that they do, so that a slip is an error and not a hang.
    """

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._comm = mpi, mpi.COMM_WORLD.Dup()
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        if self.size == 1 < launched_size():
            raise RuntimeError("the workers cannot see each other: start them with the mpiexec of mpi4py's own MPI")
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        places = self._comm.allgather((mpi.Get_processor_name(), cores))
        self.hosts: list[str] = [host for host, _ in places]
        settings.share_cores(places.count(places[self.rank]))
        if self.size > 1:
            _abort_on_exceptions()  # again, since the script may have replaced the hook
            atexit.register(self.finish)

    def gather[T](self, activity: str, note: T) -> list[T]:
        """Waits for all workers, and gives each one's note. `activity` completes the words "worker 0"."""
        activities, notes = self._meet(activity, note)
        for rank, other in enumerate(activities):
            if other != activity:
                raise RuntimeError(
                    f"worker {self.rank} {activity}, but worker {rank} {other}. All workers must make the same calls; "
                    "one that runs out of data calls train_minibatch({}) until that returns False"
                )
        return list(notes)

    def collect[T](self, activity: str, note: T) -> list[T]:
        """Like `gather`, for large notes: only worker 0 gets them."""
        self.wait(activity)
        return self._comm.gather(note) or []

    def wait(self, activity: str) -> None:
        self.gather(activity, None)

    def _meet[T](self, activity: str, note: T) -> tuple[Sequence[str], Sequence[T]]:
        if self.size == 1:
            return [activity], [note]
        if self._mpi.Is_finalized():
            raise RuntimeError(f"worker {self.rank} {activity} after Communicator.finalize()")
        message, slots = pickle.dumps((activity, note)), bytearray(_SLOT * self.size)
        slot = (message if len(message) <= _SLOT else b"").ljust(_SLOT, b"\0")
        arrival, start = self._comm.Iallgather(slot, slots), time.perf_counter()
        while not arrival.Test():
            if (waited := time.perf_counter() - start) > _PATIENCE:
                time.sleep(min(waited / 100, 0.01))
        if all(slots[::_SLOT]):  # no pickle starts with a zero
            messages = [slots[offset : offset + _SLOT] for offset in range(0, len(slots), _SLOT)]
        else:
            messages = self._comm.allgather(message)
        activities, notes = zip(*map(pickle.loads, messages))
        return activities, notes

    # Contiguous arrays, whose sizes the workers have agreed on

    def add(self, array: Array) -> None:
        """Replaces an array by its sum over all workers."""
        self._comm.Allreduce(self._mpi.IN_PLACE, array)

    def broadcast(self, array: Array) -> None:
        """Replaces an array by that of worker 0."""
        self._comm.Bcast(array)

    def concatenate(self, rows: Array, counts: Sequence[int]) -> Array:
        """The rows of all workers, of which each has as many as `counts` says."""
        joined = np.empty((sum(counts), rows.shape[1]), rows.dtype)
        self._comm.Allgatherv(rows, (joined, [count * rows.shape[1] for count in counts]))
        return joined

    def transpose(self, parts: Array) -> Array:
        """Sends `parts[i]` to worker i, and gives what each worker has sent to this one."""
        received = np.empty_like(parts)
        self._comm.Alltoall(parts, received)
        return received

    # The end

    def finish(self) -> None:
        """Leaves the job once all workers do. Any that still expects an exchange gets an error."""
        if self.size > 1 and not self._mpi.Is_finalized():
            while set(self._meet(_FINISHED, None)[0]) != {_FINISHED}:
                pass
            self._mpi.Finalize()

    def abort(self) -> None:
        if self.size > 1 and not self._mpi.Is_finalized():
            _say_farewell(f"Worker {self.rank} of {self.size}")
            self._mpi.COMM_WORLD.Abort(1)


if launched_size() > 1:
    _abort_on_exceptions()
