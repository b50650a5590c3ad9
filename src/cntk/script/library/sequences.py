"""Delays, and the selection of frames."""

from __future__ import annotations

from typing import Any

from cntk.script.drafts.vertices import Vertex, constant, late, node
from cntk.script.library import layers, nodes
from cntk.script.library.exports import Dims, export
from cntk.script.values import Function, Place, Thunk

PAST, FUTURE = "PastValue", "FutureValue"
MAX_WINDOW = 10_000


@export("BS.Loop.Next", type=FUTURE)
@export("BS.Loop.Previous", type=PAST)
def delay(
    x: Vertex,
    *,
    type: str = PAST,
    timeStep: int = 1,
    initialState: Vertex | None = None,
    defaultHiddenActivation: float = 0.1,
) -> Vertex:
    operands = [x, initialState] if initialState else [x]
    return node(type, *operands, timeStep=timeStep, initialState=defaultHiddenActivation)


@export("FutureValue", options_of=delay, type=FUTURE)
@export("PastValue", "Delay", options_of=delay, type=PAST)
def shaped_delay(dims: Dims, input: Vertex, **options: Any) -> Vertex:
    made = delay(input, **options)
    made.attrs["shape"] = dims
    return made


@export("CNTK2.FutureValue", options_of=delay, type=FUTURE)
@export("CNTK2.PastValue", options_of=delay, type=PAST)
def operand_first_delay(_: Vertex, shape: Dims, **options: Any) -> Vertex:
    return shaped_delay(shape, _, **options)


@export("BS.Loop.NextOrDefault", type=FUTURE)
@export("BS.Loop.PreviousOrDefault", type=PAST)
def delay_from(x: Vertex, *, type: str, defaultValue: Vertex | None = None) -> Vertex:
    return delay(x, type=type, initialState=defaultValue, defaultHiddenActivation=0.0)


@export("DelayLayer")
def delay_layer(*, T: int = 1, defaultHiddenActivation: float = 0.0) -> Function:
    settings: dict[str, Any] = {"timeStep": abs(T), "defaultHiddenActivation": defaultHiddenActivation}
    return layers.layer(lambda x: delay(x, type=PAST if T > 0 else FUTURE, **settings) if T else x)


# Values for each frame


@export("CastAs", "BS.Sequences.BroadcastSequenceAs")
def broadcast_as(type: Vertex, data: Vertex) -> Vertex:
    return node("ReconcileDynamicAxis", data, type)


@export("BS.Constants.OnesLike", value=1.0)
@export("BS.Constants.ZeroesLike", "BS.Constants.ZeroSequenceLike", value=0.0)
def scalars_like(x: Vertex, *, value: float) -> Vertex:
    return broadcast_as(x, constant(value))


@export("BS.Constants.ZeroesLike1")
def zeros_like(x: Vertex) -> Vertex:
    return x * 0


@export("BS.Loop.IsLastN", type=FUTURE)
@export("BS.Loop.IsFirstN", type=PAST)
def is_near_end(N: int, x: Vertex, *, type: str) -> Vertex:
    """1 where a delay by `N` finds no frame."""
    return delay(scalars_like(x, value=0.0), type=type, timeStep=N, defaultHiddenActivation=1.0)


@export("BS.Loop.IsLast", type=FUTURE)
@export("BS.Loop.IsFirst", type=PAST)
def is_end(x: Vertex, *, type: str) -> Vertex:
    return is_near_end(1, x, type=type)


@export("BS.Loop.Iteration")
def iteration(x: Vertex) -> Vertex:
    """Counts frames from 1."""
    number: Vertex = scalars_like(x, value=1.0) + delay_from(late(lambda: number), type=PAST)
    return number


@export("BS.Boolean.Toggle")
def toggle(clk: Vertex, *, initialValue: Vertex | None = None) -> Vertex:
    state: Vertex = nodes.differ(delay_from(late(lambda: state), type=PAST, defaultValue=initialValue), clk)
    return state


# Selecting frames


def _index(condition: Vertex, one_frame: bool) -> Vertex:
    return node("PackedIndex", condition, node("Where", condition, oneFrame=one_frame))


@export("BS.Sequences.Gather")
def gather(cond: Vertex, x: Vertex) -> Vertex:
    return node("GatherPacked", node("PackedIndex", x, node("Where", cond)), x)


@export("BS.Sequences.Scatter")
def scatter(cond: Vertex, y: Vertex) -> Vertex:
    return node("ScatterPacked", cond, _index(cond, False), y)


@export("BS.Sequences.Last", type=FUTURE)
@export("BS.Sequences.First", type=PAST)
def end_frame(x: Vertex, *, type: str) -> Vertex:
    """A sequence of one frame."""
    return node("GatherPacked", _index(is_end(x, type=type), True), x)


@export("BS.Loop.Count")
def count(x: Vertex) -> Vertex:
    return end_frame(iteration(x), type=FUTURE)


@export("Slice")
def sliced(beginIndex: int, endIndex: int, input: Vertex, *, axis: int = 1) -> Vertex:
    """A negative index counts from the end, and an end of 0 is the end. Axis -1 is time."""
    if axis >= 0:
        return node("Slice", input, ranges=[(axis, beginIndex, endIndex, 1)])
    if (beginIndex, endIndex) in ((0, 1), (-1, 0)):
        return end_frame(input, type=FUTURE if beginIndex else PAST)

    def before(index: int) -> Vertex:
        return is_near_end(index, input, type=PAST) if index > 0 else 1 - is_near_end(-index, input, type=FUTURE)

    kept = before(endIndex) if endIndex else scalars_like(input, value=1.0)
    return gather(kept * (1 - before(beginIndex)) if beginIndex else kept, input)


@export("CNTK2.Slice")
def operand_first_slice(_: Vertex, beginIndex: int, endIndex: int, *, axis: int = 1) -> Vertex:
    return sliced(beginIndex, endIndex, _, axis=axis)


@export("BS.Sequences.PastValueWindow")
def last_frames(N: int, x: Vertex, *, axis: int = 2) -> dict[str, Vertex]:
    """The last `N` frames of each sequence, latest first along `axis`, and which of them exist."""
    if axis < 2 or not 0 < N <= MAX_WINDOW:
        raise ValueError(f"a window has from 1 to {MAX_WINDOW:,} frames, along an axis from 2 on")
    last = _index(is_end(x, type=FUTURE), True)

    def window(sequence: Vertex) -> Vertex:
        earlier = [delay(sequence, timeStep=age, defaultHiddenActivation=0.0) for age in range(1, N)]
        return nodes.splice([node("GatherPacked", last, frames) for frames in (sequence, *earlier)], axis=axis)

    return {"value": window(x), "valid": window(scalars_like(x, value=1.0))}


@export("BS.Sequences.FoldR", type=FUTURE)
@export("BS.Sequences.FoldL", type=PAST)
def fold(at: Place, binaryOp: Function, x0: Vertex, x: Vertex, *, type: str) -> Vertex:
    """The last result of `binaryOp(frame, result so far)`."""
    so_far = delay(late(lambda: result.vertex()), type=type, initialState=x0)
    result: Thunk = Thunk.of(binaryOp(at / "acc", x, so_far), at / "acc")
    return end_frame(result.vertex(), type=FUTURE if type == PAST else PAST)


@export("BS.Sequences.Map")
def mapped(at: Place, function: Function, x: Thunk) -> Any:
    return function(at, x)
