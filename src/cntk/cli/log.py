"""The log, whose lines keep CNTK's format because people parse them."""

import contextlib
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

from cntk.script.config import Config
from cntk.script.source import ScriptWarning, native_path


@dataclass
class Log:
    stream: IO[str]
    timestamps: bool = False
    _bar: Any = None

    def __call__(self, message: str = "") -> None:
        """Writes a line. Blank lines before it get no time stamp."""
        text = message.lstrip("\n")
        stamp = time.strftime("%m/%d/%Y %H:%M:%S: ") if self.timestamps and text else ""
        with contextlib.nullcontext() if self._bar is None else self._bar.external_write_mode(self.stream):
            print(message.removesuffix(text) + stamp + text, file=self.stream, flush=True)

    @contextlib.contextmanager
    def progress(self, title: str, samples: int) -> Iterator[Callable[[int], object]]:
        """Shows a bar on a terminal, and gives the function that moves it on. `samples` is 0 if unknown."""
        if not sys.stderr.isatty():
            yield lambda done: None
            return
        from tqdm import tqdm

        with tqdm(desc=title, total=samples or None, unit=" samples", leave=False) as self._bar:
            try:
                yield self._bar.update
            finally:
                self._bar = None


@contextlib.contextmanager
def open_log(config: Config, rank: int) -> Iterator[Log]:
    """The log, on standard error or in the file that `stderr` names. It gets all warnings too.

    Only the main worker of a job logs to standard error. The others add their rank to the name of the file.
    """
    log = Log(sys.stderr, config.boolean("timestamping", False))
    with contextlib.ExitStack() as stack:
        path = config.string("stderr", "")
        if path not in ("", "-"):
            if log.timestamps:
                path = "_".join([path, *config.strings("command", ["train"])]) + ".log"
            path += f".rank{rank}" if rank else ""
            log(f"Redirecting stderr to file {path}")
            native_path(path).parent.mkdir(parents=True, exist_ok=True)
            mode = "a" if config.boolean("appendLogFile", False) else "w"
            log.stream = stack.enter_context(native_path(path).open(mode, encoding="utf-8", errors="replace"))
        elif rank:
            log.stream = stack.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))
        stack.enter_context(warnings.catch_warnings(action="default", category=ScriptWarning))
        warnings.showwarning = lambda message, *origin, **more: log(f"WARNING: {message}")
        try:
            yield log
        except Exception as error:
            if log.stream is not sys.stderr:
                log(f"\nEXCEPTION occurred: {error}")
            raise


def fixed(value: float, digits: int, width: int = 0) -> str:
    """`value` with `digits` decimals, and an exponent wherever C's `%g` would use one."""
    style = "e" if "e" in f"{value:.{digits}g}" else "f"
    return f"{value:{width or ''}.{digits}{style}}"


class Tally:
    """The running sums of some criteria, each with its own count of samples."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.sums, self.counts = [0.0] * len(names), [0] * len(names)

    def add(self, totals: Sequence[tuple[float, int]]) -> None:
        for index, (total, count) in enumerate(totals):
            self.sums[index] += total
            self.counts[index] += count

    @property
    def averages(self) -> list[float]:
        return [total / count if count else 0.0 for total, count in zip(self.sums, self.counts)]

    def entries(self) -> list[str]:
        """Such as `ce = 0.12345678 * 500`. A name that ends in s is taken to count errors, and gets a percentage."""
        return [
            f"{name} = {fixed(100 * average, 3, 2) + '%' if name.endswith('s') else fixed(average, 8)} * {count}"
            for name, average, count in zip(self.names, self.averages, self.counts)
        ]

    def __str__(self) -> str:
        return "; ".join(self.entries())


@dataclass(frozen=True)
class Cadence:
    """After which minibatches a line is due: each of the `first`, and then `every` so many."""

    first: int
    every: int

    def is_due(self, minibatch: int) -> bool:
        return minibatch <= self.first or (self.every > 0 and minibatch % self.every == 0)
