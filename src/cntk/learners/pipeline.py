"""What the built-in learners do around their rule: clip, L2, the rule, noise, L1."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk import runtime
from cntk.graph import Parameter, next_seed
from cntk.graph.operations.normalization import UNREGULARIZED
from cntk.learners.base import scalar_storage
from cntk.learners.learner import Learner
from cntk.learners.options import Options
from cntk.learners.rules import Adam, Rule, Step, less, maximum, minimum, power, sqrt, total
from cntk.learners.schedules import Schedule, ScheduleLike, learning_parameter_schedule, whole_number
from reknit import ir
from reknit.ir import Node
from reknit.passes.gradients import touched_rows

#: Keys of random numbers start below this, and so stay whole as they count up.
_KEYS = 2**52
#: In `Lowering.shared`, `(TOUCHED, gradient)` gives the rows of a sparse gradient that another program computed.
TOUCHED = "touched rows"


class RuleLearner(Learner):
    def __init__(
        self,
        parameters: Iterable[Parameter],
        rule: Rule,
        rate: ScheduleLike,
        options: Options,
        unit_gain: bool = False,
        **momenta: ScheduleLike,
    ) -> None:
        """`momenta` are the rule's `momentum` and `variance_momentum`, if it has them."""
        self._rule, self._options, self._unit_gain = rule, options, unit_gain
        self._noise = learning_parameter_schedule(options.noise)
        self._momenta = {name: options.momentum(value, name) for name, value in momenta.items()}
        if isinstance(rule, Adam) and 1 in self._momenta["momentum"].values:
            raise ValueError("adam's momentum must be less than 1, or its correction of the bias divides by zero")
        super().__init__(parameters, options.rate(rate), options.minibatch_size)
        self._rate_size, self._averages, self._count = scalar_storage(), scalar_storage(), scalar_storage()
        # Seeds are consecutive, so they are spread out, or two learners would draw the same noise a step apart.
        self._noise_key = scalar_storage((next_seed() << 36) % _KEYS)
        self._states: dict[Parameter, list[ir.Storage]] = {}

    def _state(self, parameter: Parameter) -> list[ir.Storage]:
        """Made on first use, since a parameter's shape may be inferred after its learner is made."""
        if parameter not in self._states:
            weight = parameter.storage
            self._states[parameter] = [ir.Storage(weight.shape, weight.dtype) for _ in range(self._rule.slots)]
        return self._states[parameter]

    def _schedules(self) -> dict[str, Schedule]:
        return {**super()._schedules(), **self._momenta, "noise": self._noise}

    def _write_settings(self) -> None:
        super()._write_settings()
        self._rate_size.write(self._learning_rate_schedule.minibatch_size)
        self._averages.write(self.is_compatible_mode())
        if self._rule.reports_momentum:
            self._report("Momentum", self._momenta["momentum"])

    # The formula

    def _add_formula(self, cx: runtime.Lowering, gradients: Sequence[Node], samples: Node) -> None:
        plain = self._step(samples)
        step = self._rule.advance(plain)
        if self._rule.keeps_count:
            cx.updates[self._count] = step.count
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            # An `assign` in the model lands before the update.
            weight = cx.updates.get(parameter.storage) or cx.value(parameter)
            state = [ir.read(storage) for storage in self._state(parameter)]
            l1, l2 = (0, 0) if parameter in UNREGULARIZED else (self._options.l1, self._options.l2)
            touched = None if l2 else cx.shared.get((TOUCHED, gradient)) or touched_rows(gradient)
            gradient = self._clip(gradient, samples, touched)
            if l2:
                gradient += ir.cast(l2 * samples, weight.dtype) * weight
            weight, *state = self._rule.apply(step, weight, gradient, state, touched)
            if any(self._noise.values):
                weight += self._draw_noise(cx, weight.type)
            if l1:
                pull = ir.cast(l1 * plain.rate * samples, weight.dtype)
                weight -= _clamp(weight, pull)
            cx.updates[parameter.storage] = weight
            cx.updates.update(zip(self._state(parameter), state, strict=True))

    def _step(self, samples: Node) -> Step:
        rate_size, momentum = ir.read(self._rate_size), self._momentum("momentum", samples)
        return Step(
            samples=samples,
            rate=ir.read(self._settings["rate"]) / ir.select(rate_size, rate_size, samples),
            divisor=ir.select(ir.read(self._averages), samples, 1),
            momentum=momentum,
            gain=1 - momentum if self._unit_gain else ir.full(1, samples.type),
            variance_momentum=self._momentum("variance_momentum", samples),
            count=ir.read(self._count),
        )

    def _momentum(self, name: str, samples: Node) -> Node:
        if name not in self._momenta:
            return ir.full(0, samples.type)
        value, size = ir.read(self._settings[name]), self._momenta[name].minibatch_size
        return power(value, samples / size) if size else value

    def _clip(self, gradient: Node, samples: Node, touched: Node | None) -> Node:
        if self._options.clipping_threshold == math.inf:
            return gradient
        limit = ir.cast(self._options.clipping_threshold * samples, gradient.dtype)
        if self._options.truncate:
            return _clamp(gradient, limit)
        squares = gradient * gradient
        norm = sqrt(total(ir.select(touched, squares, 0) if touched else squares))
        return gradient * ir.select(less(limit, norm), limit / norm, 1)

    def _draw_noise(self, cx: runtime.Lowering, type: ir.Type) -> Node:
        """Normal values, by the Box-Muller transform."""
        key = cx.updates.get(self._noise_key) or ir.read(self._noise_key)
        cx.updates[self._noise_key] = key + 2
        radius = sqrt(-2 * ir.elementwise("log", ir.random(key, type)))
        direction = ir.elementwise("cos", math.tau * ir.random(key + 1, type))
        return ir.cast(ir.read(self._settings["noise"]), type.dtype) * radius * direction

    # State

    def reset_smoothed_gradients(self) -> None:
        self._count.write(0)
        for state in self._states.values():
            for storage in state:
                storage.write(0)

    def _saved(self, parameter: Parameter) -> list[ir.Storage]:
        """A float16 parameter trains in float32, and that copy is saved with the state."""
        return self._state(parameter) + [parameter.storage] * (parameter.dtype == np.float16)

    def create_checkpoint(self) -> dict[str, Any]:
        checkpoint = super().create_checkpoint()
        checkpoint["noise_injection_seed"] = int(self._noise_key.item())
        checkpoint["smoothed_gradients"] = [_stack(self._saved(p), p.storage.dtype) for p in self._parameters]
        if self._rule.keeps_count:
            checkpoint["smoothed_count"] = self._count.item()
        return checkpoint

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Goes back to a state from `create_checkpoint`, or raises and changes nothing."""
        if checkpoint["version"] == 1:
            arrays = [checkpoint[parameter.uid] for parameter in self._parameters]
        else:
            arrays = checkpoint["smoothed_gradients"]
        if len(arrays) != len(self._parameters):
            raise ValueError(f"the saved learner has {len(arrays)} parameters, and not {len(self._parameters)}")
        values = [pair for p, array in zip(self._parameters, arrays) for pair in _unstack(array, self._saved(p), p)]
        key = whole_number(checkpoint.get("noise_injection_seed", self._noise_key.item()), "a seed") % _KEYS
        count = float(checkpoint["smoothed_count"]) if self._rule.keeps_count else 0
        super().restore_from_checkpoint(checkpoint)
        for storage, value in [*values, (self._noise_key, key), (self._count, count)]:
            storage.write(value)


def _clamp(x: Node, limit: Node) -> Node:
    return minimum(maximum(x, -limit), limit)


def _stacked_shape(storages: list[ir.Storage]) -> tuple[int, ...]:
    """CNTK saves one array as it is, and several as the rows of one matrix."""
    if len(storages) < 2:
        return storages[0].shape if storages else ()
    *rows, width = storages[0].shape or (1,)
    return len(storages) * math.prod(rows), width


def _stack(storages: list[ir.Storage], dtype: ir.DType) -> ir.Array:
    return np.array([storage.read() for storage in storages] or 0, dtype).reshape(_stacked_shape(storages))


def _unstack(saved: Any, storages: list[ir.Storage], parameter: Parameter) -> list[tuple[ir.Storage, Any]]:
    array, shape = np.asarray(saved, parameter.storage.dtype), _stacked_shape(storages)
    if array.shape != shape:
        raise ValueError(f"the saved state of the {parameter.label} has the shape {array.shape}, and not {shape}")
    return list(zip(storages, array.reshape(len(storages), *parameter.shape))) if storages else []
