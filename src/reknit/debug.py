"""`REKNIT_DEBUG=1` prints each program's IR, kernels and machine code and, at exit, the time of each kernel."""

import atexit
import os
import sys
from collections import defaultdict

printing = os.environ.get("REKNIT_DEBUG", "0") not in ("", "0")
#: Native programs that are compiled while this is on add to `seconds`.
timing = printing
#: The time spent, by the origin of a kernel and its description.
seconds: dict[tuple[str, str], float] = defaultdict(float)


def show(*texts: str) -> None:
    print(*texts, sep="\n\n", file=sys.stderr)


def times() -> str:
    total = sum(seconds.values()) or 1
    rows = sorted(seconds.items(), key=lambda row: -row[1])
    return "\n".join(
        f"{spent * 1e3:10.3f} ms {spent / total:6.1%}  {kernel}  {origin}" for (origin, kernel), spent in rows
    )


if printing:
    atexit.register(lambda: show(times()))
