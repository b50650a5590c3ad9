"""Static and dynamic axes."""

from cntk.graph import Axis

__all__ = ["Axis"]
