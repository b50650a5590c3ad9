"""The counters of a process: uids, random seeds and edits."""

import itertools

_uids = itertools.count()


def new_uid(prefix: str) -> str:
    return f"{prefix}{next(_uids)}"


class Seeds:
    """The source of the seeds that users leave open."""

    def __init__(self) -> None:
        self.reset(0)

    def reset(self, seed: int, fixed: bool = False) -> None:
        """Counts from `seed` or, if `fixed`, gives it every time."""
        self.upcoming, self.fixed = seed, fixed

    def take(self) -> int:
        seed = self.upcoming
        self.upcoming += not self.fixed
        return seed


class Edits:
    """Counts changes to existing graphs, so that what was derived from one can tell that it is out of date."""

    #: Replaced placeholders. No compiled plan has a placeholder, so none is affected.
    wiring = 0
    #: Changed attributes, and folded constants that became writable.
    meaning = 0


seeds = Seeds()
edits = Edits()
next_seed = seeds.take
