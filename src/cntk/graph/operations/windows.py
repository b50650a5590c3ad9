"""The geometry of a window that slides over an array, as convolution and pooling use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from reknit import ir


@dataclass(frozen=True)
class Slide:
    """Along one axis of `size`: `count` windows, the first of which starts `before` elements ahead of the axis."""

    steps: Steps
    size: ir.Dim
    count: ir.Dim
    before: int
    after: int


class Steps(NamedTuple):
    """How the attributes of a node move a window along one axis."""

    window: int
    stride: int
    dilation: int
    auto_pad: bool
    lower_pad: int
    upper_pad: int

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def padding(self) -> int:
        return self.span - 1 if self.auto_pad else self.lower_pad + self.upper_pad

    def over(self, size: ir.Dim, round_up: bool = False) -> Slide:
        padding = self.padding + round_up * (self.stride - 1)
        count = ir.at_least_zero(size + padding - self.span + self.stride) // self.stride
        before = (self.span - 1) // 2 if self.auto_pad else self.lower_pad
        if not isinstance(size, int) or not isinstance(count, int):
            # No centring here: a run-time size is the longest sequence, which must not affect the others.
            return Slide(self, size, count, before, padding - before)
        if size + self.padding < self.span:
            raise ValueError(f"a window of {self.span} does not fit an axis of size {size}")
        covered = (count - 1) * self.stride + 1
        if self.auto_pad:
            before -= int((size - covered) / 2)
        after = max(covered + self.span - 1 - before - size, 0)
        return Slide(self, size, count, before, after)

    def smallest_size(self, count: ir.Dim) -> ir.Dim:
        """The smallest axis that has `count` windows."""
        return (count - 1) * self.stride + self.span - self.padding


def spread[T](values: Sequence[T], window_rank: int, defaults: Sequence[T]) -> list[T]:
    """One entry per axis. `values` are for the last axes; the first repeats over the window, and then come defaults."""
    if not 0 < len(values) <= len(defaults):
        raise ValueError(f"the operand has {len(defaults)} axes, but a setting of the window is {tuple(values)}")
    repeated = [values[0]] * (window_rank - len(values)) + list(values)
    return [*defaults[: len(defaults) - len(repeated)], *repeated]


def steps(attributes: Mapping[str, Any], window: Sequence[int], rank: int, window_rank: int) -> list[Steps]:
    """One for each of `rank` axes."""

    def setting(key: str, default: int) -> list[Any]:
        values = attributes.get(key, (default,))
        return spread(values[::-1] if key == "autoPadding" else values, window_rank, [default] * rank)

    moves = [spread(window, 0, [1] * rank), setting("strides", 1), setting("dilation", 1)]
    if any(n < 1 for values in moves for n in values):
        raise ValueError("windows, strides and dilations must be positive")
    pads = [setting(key, False) for key in ("autoPadding", "lowerPad", "upperPad")]
    return [Steps(*values) for values in zip(*moves, *pads)]


def padded(x: ir.Node, slides: Sequence[Slide], fill: float = 0.0) -> ir.Node:
    """`x`, with its leading axes padded or cut so that the first window starts at 0 and the last one fits."""
    for axis, slide in enumerate(slides):
        if slide.before < 0:
            x = ir.slice_axis(x, axis, -slide.before, slide.size + slide.before)
    rest = x.shape[len(slides) :]
    starts = [*(max(slide.before, 0) for slide in slides), *(0 for _ in rest)]
    return ir.pad(x, starts, [*(slide.before + slide.size + slide.after for slide in slides), *rest], fill=fill)
