"""Layers that run along a sequence."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from cntk import ops
from cntk.functions import BlockFunction, Function
from cntk.layers.common import (
    ZERO,
    Layer,
    Operand,
    as_function,
    named,
    option,
    takes_options,
)
from cntk.ops import sequence
from cntk.variables import Constant, Variable

__all__ = ["Delay", "Fold", "PastValueWindow", "Recurrence", "RecurrenceFrom", "UnfoldFrom"]

type State = Operand | ArrayLike | None
#: Takes the previous states and a frame, and gives the new states.
type Step = Callable[..., Operand | tuple[Operand, ...]]

#: The names of `RecurrenceFrom`'s arguments, one for each state that a step may have.
_STATE_NAMES = "hcabdefgij"


def _as_operand(state: State) -> Operand:
    if isinstance(state, Function | Variable):
        if ops.combine([state]).signature:
            raise TypeError("initial_state depends on an input, so pass it to a RecurrenceFrom or to sequence.delay")
        return state
    if state is None:
        return Constant(0)
    return Constant(state, shape=(1,)) if np.isscalar(state) else Constant(np.asarray(state))


def _checked_step(step_function: Step) -> Function:
    step = as_function(step_function)
    states = len(step.signature) - 1
    if len(step.outputs) != states:
        raise TypeError(
            f"a step function takes its states and then the input, and returns as many states; "
            f"this one takes {states} and returns {len(step.outputs)}"
        )
    if states > len(_STATE_NAMES):
        raise ValueError(f"a step function may have {len(_STATE_NAMES)} states, not {states}; splice some together")
    return step


def _scan(step: Function, initial: Sequence[Operand], x: Operand, go_backwards: bool, full_state: bool) -> Function:
    """Applies `step` to its own delayed results."""
    declared = [ops.placeholder(name=state.name) for state in step.signature[:-1]]
    previous = (sequence.delay(state, start, -1 if go_backwards else 1) for state, start in zip(declared, initial))
    states = step(*previous, x)
    states.replace_placeholders(dict(zip(declared, states.outputs)))
    return states if full_state else ops.combine(states.outputs[:1])


@takes_options
def Delay(T: int = 1, initial_state: State = ZERO, name: str = "") -> Function:
    """The frame `T` steps earlier, or later if `T` is negative. Beyond the sequence's ends it is `initial_state`."""
    outside = _as_operand(initial_state)
    return BlockFunction("Delay", name)(lambda x: sequence.delay(x, outside, T))


@takes_options
def PastValueWindow(window_size: int, axis: int, go_backwards: bool = option(False), name: str = "") -> Function:
    """Stacks a sequence's last `window_size` frames along the static `axis`, latest first; or its first frames.

    Gives `(value, valid)`. Where the sequence is too short, both are 0.
    """
    end, direction = (sequence.first, -1) if go_backwards else (sequence.last, 1)

    def stack(frames: Operand, name: str) -> Function:
        return ops.splice(*(end(Delay(direction * age)(frames)) for age in range(window_size)), axis=axis, name=name)

    return BlockFunction("PastValueWindow", name)(
        lambda x: (stack(x, "value"), stack(sequence.broadcast_as(1, x), "valid"))
    )


@takes_options
def Recurrence(
    step_function: Step,
    go_backwards: bool = option(False),
    initial_state: State | tuple[State, ...] = ZERO,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """Runs `step_function(*states, frame) -> states` along a sequence, and gives the sequence of its first state.

    `initial_state` is one value for all states, or a tuple of one for each. `return_full_state` gives all states.
    """
    step = _checked_step(step_function)
    count = len(step.outputs)
    initial = [_as_operand(state) for state in (initial_state if isinstance(initial_state, tuple) else [initial_state])]
    if len(initial) not in (1, count):
        raise TypeError(f"the step function has {count} states, but initial_state has {len(initial)}")
    initial *= count // len(initial)
    return named(Function(lambda x: _scan(step, initial, x, go_backwards, return_full_state)), name)


@takes_options
def RecurrenceFrom(
    step_function: Step, go_backwards: bool = option(False), return_full_state: bool = False, name: str = ""
) -> Function:
    """Like `Recurrence`, but the layer takes the initial states as arguments: `(*states, sequence)`."""
    step = _checked_step(step_function)

    def recurrence_from(*arguments: Variable) -> Function:
        return _scan(step, arguments[:-1], arguments[-1], go_backwards, return_full_state)

    names = _STATE_NAMES[: len(step.outputs)] + "x"
    parameters = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD) for key in names]
    vars(recurrence_from)["__signature__"] = inspect.Signature(parameters)
    return named(Function(recurrence_from), name)


@takes_options
def Fold(
    folder_function: Step,
    go_backwards: bool = option(False),
    initial_state: State | tuple[State, ...] = ZERO,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """Like `Recurrence`, but gives only the final state, so the result is no sequence."""
    states = Recurrence(folder_function, go_backwards, initial_state, return_full_state)
    final = sequence.first if go_backwards else sequence.last
    return named(ops.combine([final(state) for state in states.outputs]), name)


def UnfoldFrom(
    generator_function: Step, until_predicate: Layer | None = None, length_increase: float = 1, name: str = ""
) -> Function:
    """Generates a sequence from a state: `(initial_state, dynamic_axes_like) -> outputs`.

    `generator_function(state)` gives `(output, next state)`, or one value that is both. The result is
    `length_increase` times as long as `dynamic_axes_like`, or ends with the first output where `until_predicate` is 1.
    """
    generate = as_function(generator_function)
    if len(generate.signature) != 1 or len(generate.outputs) > 2:
        raise TypeError("generator_function must take one state, and return an output or (output, next state)")
    is_last = None if until_predicate is None else as_function(until_predicate)

    def unfold_from(initial_state: Variable, dynamic_axes_like: Variable) -> Function:
        frames: Operand = dynamic_axes_like
        if length_increase != 1:
            frames = sequence.where(sequence.broadcast_as(length_increase, frames))
        declared = ops.placeholder(name="unfold_state_fwd")
        results = generate(sequence.delay(declared, initial_state, name="unfold_prev_state")).outputs
        state = ops.reconcile_dynamic_axes(results[-1], frames)
        state.replace_placeholders({declared: state.output})
        outputs = ops.combine(results[:1], name="unfold_output")
        if is_last is None:
            return outputs
        running = Recurrence(lambda alive, last: alive * (1 - sequence.past_value(last)), False, 1, name="valid_frames")
        return sequence.gather(outputs, running(is_last(outputs)), name="valid_output")

    return named(Function(unfold_from), name)
