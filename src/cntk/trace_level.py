"""How much the library says about its own work. `cntk.logging` exports these names."""

from enum import IntEnum


class TraceLevel(IntEnum):
    """Verbosity, from the least to the most."""

    Error = 0
    Warning = 1
    Info = 2


_level = TraceLevel.Warning


def set_trace_level(value: TraceLevel | int) -> None:
    """Sets the verbosity of readers that are not given one of their own."""
    global _level
    _level = TraceLevel(value)


def get_trace_level() -> TraceLevel:
    """The verbosity that `set_trace_level` set; at first, `Warning`."""
    return _level
