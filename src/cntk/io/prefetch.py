"""Work done on background threads before it is needed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Future


#: More would take the cores from training, and hold more chunks.
MOST_THREADS = 4


class Prefetcher[Key: Hashable, Result]:
    """A job's error is raised only when its result is asked for, so looking ahead never changes what a caller sees."""

    def __init__(self, concurrent: bool) -> None:
        self.threads = min(os.cpu_count() or 1, MOST_THREADS) if concurrent else 1
        self._process = 0
        self._jobs: dict[Key, Future[Result]] = {}

    def get(self, work: Callable[[Key], Result], keys: Sequence[Key], upcoming: Sequence[Key]) -> list[Result]:
        """`work` of each key. Starts on the `upcoming` ones too, and forgets all others."""
        # No job can be submitted once the main thread has ended, though other threads may still be reading.
        with contextlib.suppress(RuntimeError):
            self._schedule(work, dict.fromkeys([*keys, *upcoming]))
        return [self._jobs.pop(key).result() if key in self._jobs else work(key) for key in keys]

    def _schedule(self, work: Callable[[Key], Result], keys: Collection[Key]) -> None:
        if self._process != os.getpid():  # a fork inherits no threads
            from concurrent.futures import ThreadPoolExecutor  # slow to import

            self._pool = ThreadPoolExecutor(self.threads, "cntk.io")
            self._process, self._jobs = os.getpid(), {}
        for key in self._jobs.keys() - keys:
            self._jobs.pop(key).cancel()
        for key in keys:
            if key not in self._jobs:
                self._jobs[key] = self._pool.submit(work, key)
