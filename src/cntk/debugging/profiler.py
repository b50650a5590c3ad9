"""A profile of where a script's time goes, between reading, compiling, native steps and its own code."""

import cProfile
import os
import pstats
import time
from pathlib import Path

__all__ = ["disable_profiler", "enable_profiler", "start_profiler", "stop_profiler"]

_running: tuple[cProfile.Profile, Path] | None = None


def start_profiler(dir: str | os.PathLike[str] = "profiler", sync_gpu: bool = True, reserve_mem: int = 2**25) -> None:
    """Prepares a profile that `stop_profiler` writes to `dir`. Nothing is measured before `enable_profiler`.

    `sync_gpu` and `reserve_mem` are hints, of no use on a CPU.
    """
    global _running
    if _running:
        raise RuntimeError("the profiler is already started; call stop_profiler first")
    folder = Path(dir).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    _running = cProfile.Profile(), folder


def enable_profiler() -> None:
    """Starts measuring, if the profiler is started. A training session does this after its first checkpoint."""
    if _running:
        _running[0].disable()  # enabling twice is an error
        _running[0].enable()


def disable_profiler() -> None:
    """Pauses measuring."""
    if _running:
        _running[0].disable()


def stop_profiler() -> None:
    """Writes `<time>_summary.txt` for reading and `<time>_detail.prof` for `pstats`, if anything was measured."""
    global _running
    if not _running:
        return
    (profile, folder), _running = _running, None
    profile.disable()
    if profile.getstats():
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        profile.dump_stats(folder / f"{stamp}_detail.prof")
        with open(folder / f"{stamp}_summary.txt", "w", encoding="utf-8") as summary:
            pstats.Stats(profile, stream=summary).sort_stats(pstats.SortKey.CUMULATIVE).print_stats(50)
