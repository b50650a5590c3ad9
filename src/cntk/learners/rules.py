"""The update of one parameter by each learner, as a formula in the IR.

The formulas are CNTK's, and so are the meaning and order of each rule's state, which checkpoints hold.
"""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar

from reknit import ir
from reknit.ir import Node

sqrt = functools.partial(ir.elementwise, "sqrt")
absolute = functools.partial(ir.elementwise, "abs")
less = functools.partial(ir.elementwise, "lt")
power = functools.partial(ir.elementwise, "pow")
maximum = functools.partial(ir.elementwise, "maximum")
minimum = functools.partial(ir.elementwise, "minimum")


def total(x: Node) -> Node:
    """The sum of all elements and rows, as a scalar."""
    return ir.reshape(ir.reduce_rows("sum", ir.reduce("sum", x, range(len(x.shape))), None), ())


@dataclass(frozen=True)
class Step:
    """The float64 scalars of one update, already scaled for the size of the minibatch."""

    samples: Node
    #: The rate for a summed gradient.
    rate: Node
    #: `samples` for a learner that works on mean gradients, otherwise 1.
    divisor: Node
    momentum: Node
    #: What multiplies the gradient as it joins the momentum: `1 - momentum` for unit gain, otherwise 1.
    gain: Node
    variance_momentum: Node
    #: What the rule counts, if anything.
    count: Node

    def scaled(self, g: Node) -> tuple[Node, Node]:
        """The rate and the gradient that go together, whether that is a sum or a mean."""
        return ir.cast(self.rate * self.divisor, g.dtype), g * ir.cast(1 / self.divisor, g.dtype)


class Rule:
    """Turns a weight, its gradient and its state into the next weight and state."""

    #: How many arrays of the weight's shape the state has.
    slots: ClassVar[int] = 0
    keeps_count: ClassVar[bool] = False
    #: Whether progress writers hear of each new momentum.
    reports_momentum: ClassVar[bool] = False

    def advance(self, step: Step) -> Step:
        """The work that all parameters share, such as counting."""
        return step

    def apply(self, step: Step, w: Node, g: Node, state: list[Node], touched: Node | None) -> list[Node]:
        """`[w, *state]` after this step. `touched` masks the rows of a sparse gradient, which is zero elsewhere."""
        raise NotImplementedError


def _like(w: Node, *scalars: Node) -> list[Node]:
    return [ir.cast(scalar, w.dtype) for scalar in scalars]


def _only(touched: Node | None, new: list[Node], old: list[Node]) -> list[Node]:
    """`new`; but for a sparse gradient only in the rows that it has, so that the others cost nothing."""
    return new if touched is None else [ir.select(touched, *pair) for pair in zip(new, old, strict=True)]


def _blend(keep: Node, old: Node, g: Node) -> Node:
    """A moving average of squares."""
    return keep * old + (1 - keep) * g * g


def _mean(x: Node, touched: Node | None = None) -> Node:
    if touched is None:
        return total(x) / ir.size_value(ir.product(x.shape), x.dtype)
    rows = total(touched)
    width = ir.size_value(ir.product(n for n, own in zip(x.shape, touched.shape) if own == 1), x.dtype)
    return ir.select(rows, total(ir.select(touched, x, 0)) / (rows * width), 1)


class Sgd(Rule):
    def apply(self, step: Step, w: Node, g: Node, state: list[Node], touched: Node | None) -> list[Node]:
        # The divisor cancels. With nothing else around it, a backend can fuse this into the product that makes `g`.
        return _only(touched, [w - ir.cast(step.rate, w.dtype) * g], [w])


class Momentum(Rule):
    slots = 1
    reports_momentum = True

    def apply(self, step: Step, w: Node, g: Node, state: list[Node], touched: Node | None) -> list[Node]:
        momentum = ir.cast(step.momentum, w.dtype)
        if touched is None:
            push = ir.cast(step.gain * step.rate, w.dtype) * g
            velocity = momentum * state[0] + push
            return [w - self.move(momentum, velocity, push), velocity]
        # For a sparse gradient the velocity leaves out the rate, and a momentum of 0 leaves the velocity alone.
        rate, g = step.scaled(g)
        push = ir.cast(step.gain, w.dtype) * g
        velocity = momentum * state[0] + push
        new = [w - rate * self.move(momentum, velocity, push), ir.select(momentum, velocity, state[0])]
        return _only(touched, new, [w, *state])

    def move(self, momentum: Node, velocity: Node, push: Node) -> Node:
        return velocity


class Nesterov(Momentum):
    reports_momentum = False

    def move(self, momentum: Node, velocity: Node, push: Node) -> Node:
        return momentum * velocity + push


@dataclass(frozen=True)
class AdaGrad(Rule):
    normalize: bool
    slots = 1

    def apply(self, step: Step, w: Node, g: Node, state: list[Node], touched: Node | None) -> list[Node]:
        rate, g = step.scaled(g)
        squares = state[0] + g * g
        size = sqrt(squares + 1e-16)
        if self.normalize:
            rate = rate / _mean(1 / size, touched)
        return _only(touched, [w - rate * (g / size), squares], [w, *state])


@dataclass(frozen=True)
class AdaDelta(Rule):
    rho: float
    epsilon: float
    slots = 2

    def __post_init__(self) -> None:
        if not (0 <= self.rho <= 1 and self.epsilon >= 0):
            raise ValueError("adadelta needs 0 <= rho <= 1 and epsilon >= 0")

    def apply(self, step: Step, w: Node, g: Node, state: list[Node], touched: Node | None) -> list[Node]:
        rate, g = step.scaled(g)
        rho = ir.full(self.rho, ir.Type(w.dtype, ()))
        squares = _blend(rho, state[0], g)
        move = sqrt((state[1] + self.epsilon) / (squares + self.epsilon)) * g
        return [w - rate * move, squares, _blend(rho, state[1], move)]


class FsAdaGrad(Rule):
    slots = 2
    keeps_count = True

    def advance(self, step: Step) -> Step:
        return replace(step, count=step.variance_momentum * step.count + (1 - step.variance_momentum) * step.samples)

    def apply(self, step: Step, w: Node, g: Node, state: list[Node], touched: Node | None) -> list[Node]:
        rate, g = step.scaled(g)
        momentum, gain, keep, spread = _like(w, step.momentum, step.gain, step.variance_momentum, sqrt(step.count))
        squares = _blend(keep, state[0], g)
        scale = minimum(spread / sqrt(squares), 10)
        velocity = momentum * state[1] + gain * ir.select(squares, g * scale, g)
        return [w - rate * velocity, squares, ir.select(momentum, velocity, state[1])]


@dataclass(frozen=True)
class Adam(Rule):
    epsilon: float
    adamax: bool
    slots = 2
    keeps_count = True

    def __post_init__(self) -> None:
        if not self.epsilon >= 0:
            raise ValueError(f"epsilon must not be negative, but is {self.epsilon}")

    def advance(self, step: Step) -> Step:
        count = step.count + 1
        rate = step.rate / (1 - power(step.momentum, count))
        if not self.adamax:
            rate = rate * sqrt(1 - power(step.variance_momentum, count))
        return replace(step, count=count, rate=rate)

    def apply(self, step: Step, w: Node, g: Node, state: list[Node], touched: Node | None) -> list[Node]:
        rate, g = step.scaled(g)
        momentum, gain, keep = _like(w, step.momentum, step.gain, step.variance_momentum)
        spread = maximum(keep * state[0], absolute(g)) if self.adamax else _blend(keep, state[0], g)
        size = spread if self.adamax else sqrt(spread)
        velocity = momentum * state[1] + gain * g
        return [w - rate * velocity / (size + self.epsilon), spread, velocity]


@dataclass(frozen=True)
class RmsProp(Rule):
    gamma: float
    inc: float
    dec: float
    max: float
    min: float
    normalize: bool
    slots = 3
    keeps_count = True

    def __post_init__(self) -> None:
        if not (0 < self.gamma < 1 and 0 < self.dec < 1 < self.inc and 0 < self.min < self.max):
            raise ValueError("rmsprop needs 0 < gamma < 1, 0 < dec < 1 < inc and 0 < min < max")

    def advance(self, step: Step) -> Step:
        return replace(step, count=step.count + 1)

    def apply(self, step: Step, w: Node, g: Node, state: list[Node], touched: Node | None) -> list[Node]:
        rate, g = step.scaled(g)
        started = ir.cast(less(1, step.count), w.dtype)
        squares = _blend(ir.full(self.gamma, ir.Type(w.dtype, ())), ir.select(started, state[0], g * g), g)
        sign = less(0, g) - less(g, 0)
        stride = ir.select(started, state[2], 0.02)
        longest = min(self.max, 1e30)  # an infinite stride would make the weights NaN
        longer, shorter = minimum(stride * self.inc, longest), maximum(stride * self.dec, self.min)
        stride = ir.select(less(0, sign * state[1]), longer, shorter)
        scale = stride / sqrt(squares + 1e-6)
        if self.normalize:
            rate = rate / _mean(scale)
        return [w - rate * (g * scale), squares, sign, stride]
