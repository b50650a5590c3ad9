"""LSTMs and GRUs. A state is a record of the output `h`, the cell `c` and their size `dim`.

A *hook* for the previous state takes the current state and delays it. A hook for augmenting takes the input and the
previous state, and gives a second input or `None`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cntk.script.drafts import parameters
from cntk.script.drafts.vertices import Vertex, late, node
from cntk.script.library import layers, leaves, nodes
from cntk.script.library.exports import EXPORTS, Builtin, Dims, export, read
from cntk.script.library.sequences import FUTURE, PAST, delay
from cntk.script.values import Function, Place, Record, Thunk

type State = dict[str, Any]

MAX_LAYERS = 1_000


def member(record: Thunk, name: str) -> Thunk:
    return record.expect(Record).lookup(name, record.at.position)


def part(state: Thunk, name: str) -> Vertex:
    """A node of a state that need not exist yet."""
    return late(lambda: member(state, name).vertex())


@export("BS.RNNs.NextHC", type=FUTURE)
@export("BS.RNNs.PreviousHC", type=PAST)
def delayed_state(
    at: Place, lstmState: Thunk, *, type: str, initialState: Record | None = None, layerIndex: int = 0
) -> State:
    initial = {name: initialState.lookup(name, at.position).vertex() if initialState else None for name in "hc"}
    delayed = {name: delay(part(lstmState, name), type=type, initialState=initial[name]) for name in "hc"}
    return {**delayed, "dim": Thunk(lambda: member(lstmState, "dim").force(), at / "dim")}


@export("BS.RNNs.NextHCWithTrainedInitialState", type=FUTURE)
@export("BS.RNNs.PreviousHCWithTrainedInitialState", type=PAST)
def learned_start(at: Place, *, type: str, shape: Dims = (0,)) -> Function:
    start = Record({name: Thunk.of(parameters.filled(shape, 0.0), at / f"initial{name.upper()}") for name in "hc"})
    return Builtin(delayed_state, "the hook", type=type, initialState=start)


@export("BS.RNNs.NoAuxInputHook")
def no_second_input(input: Thunk, lstmState: Thunk) -> None:
    return None


_PREVIOUS: Function = EXPORTS["BS.RNNs.PreviousHC"]
_NEXT: Function = EXPORTS["BS.RNNs.NextHC"]
_NO_SECOND_INPUT: Function = EXPORTS["BS.RNNs.NoAuxInputHook"]


def _lstm_update(
    gate: Callable[[int], Vertex], peep: Callable[[int, Vertex], Vertex | None], cell: Vertex, seen: Vertex
) -> tuple[Vertex, Vertex]:
    """The new output and cell. The gates are input, candidate, forget and output; they peep at `seen`, the old cell."""

    def opening(index: int, visible: Vertex) -> Vertex:
        total, peeped = gate(index), peep(index, visible)
        return node("Sigmoid", total + peeped if peeped else total)

    cell = opening(2, seen) * cell + opening(0, seen) * node("Tanh", gate(1))
    return opening(3, cell) * node("Tanh", cell), cell


# The layers


@export("BS.RNNs.LSTMBlock")
def lstm_block(
    at: Place,
    outputDim: int,
    *,
    cellShape: int | None = None,
    usePeepholes: bool = False,
    init: str = "glorotUniform",
    initValueScale: float = 1.0,
    enableSelfStabilization: bool = False,
) -> Function:
    """One step, with one matrix for all four gates. A cell of another size than the output is projected."""
    size = cellShape or outputDim

    def weights(name: str, *shape: int) -> Vertex:
        return at.name(name, parameters.drawn(shape, init, initValueScale))

    bias = at.name("B", parameters.filled((4 * size,), 0.0))
    of_input, of_second, of_output = (
        weights("W", 4 * size, 0),
        weights("A", 4 * size, 0),
        weights("H", 4 * size, outputDim),
    )
    peepholes = {0: weights("Ci", size), 2: weights("Cf", size), 3: weights("Co", size)}
    projection = weights("Wmr", outputDim, size)
    factors = {name: at.name(name, layers.stabilizing_factor()) for name in ("Sdh", "Sdc", "Sct", "Sht")}

    def steady(name: str, x: Vertex) -> Vertex:
        return factors[name] * x if enableSelfStabilization else x

    def peep(index: int, cell: Vertex) -> Vertex | None:
        return peepholes[index] * (steady("Sct", cell) if index == 3 else cell) if usePeepholes else None

    def apply(x: Vertex, prevState: Thunk, *, aux: Vertex | None = None) -> State:
        gates = bias + of_input @ x + of_output @ steady("Sdh", part(prevState, "h"))
        gates = gates + of_second @ aux if aux else gates
        before = part(prevState, "c")
        h, c = _lstm_update(lambda i: nodes.row_slice(i * size, size, gates), peep, before, steady("Sdc", before))
        return {"h": h if size == outputDim else projection @ steady("Sht", h), "c": c, "dim": outputDim}

    return Builtin(apply)


@export("RecurrentLSTMLayer", options_of=lstm_block)
def lstm_layer(
    at: Place,
    outputDim: int,
    *,
    goBackwards: bool = False,
    trainInitialState: bool = False,
    allowOptimizedEngine: bool = False,
    **options: Any,
) -> Function:
    """Every LSTM is as fast as an optimized one, so `allowOptimizedEngine` changes nothing."""
    step = lstm_block(at / "lstm", outputDim, **options)
    hook = _NEXT if goBackwards else _PREVIOUS
    if trainInitialState:
        hook = learned_start(at / "previousHook", type=FUTURE if goBackwards else PAST)

    def apply(at: Place, x: Thunk) -> Thunk:
        state: Thunk = Thunk(lambda: step(at / "lstmState", x, hook(at / "prevState", state)), at / "lstmState")
        return member(state, "h")

    return Builtin(apply)


@export("RecurrentLSTMLayerStack", options_of=(lstm_layer, lstm_block))
def lstm_layer_stack(
    at: Place, layerDims: list[int], *, cellShapes: list[int] | None = None, **options: Any
) -> Function:
    sizes = enumerate(_paired(layerDims, cellShapes))
    stack = at / "arrayOfFunctions"
    return layers.sequential([lstm_layer(stack.item(i), h, **{**options, "cellShape": c}) for i, (h, c) in sizes])


def _paired(outputs: list[int], cells: list[int] | None) -> list[tuple[int, int]]:
    if len(outputs) > MAX_LAYERS:
        raise ValueError(f"a stack can have at most {MAX_LAYERS:,} layers")
    if cells and len(cells) < len(outputs):
        raise ValueError(f"there are {len(outputs)} layers, but only {len(cells)} sizes of cells")
    return list(zip(outputs, cells or outputs))


@export("OptimizedRNNStack")
def rnn_stack(
    weights: Vertex,
    input: Vertex,
    hiddenDims: int,
    *,
    numLayers: int = 1,
    bidirectional: bool = False,
    recurrentOp: str = "lstm",
    axis: int = -1,
) -> Vertex:
    settings = {"numLayers": numLayers, "bidirectional": bidirectional, "recurrentOp": recurrentOp, "axis": axis}
    return node("OptimizedRNNStack", weights, input, hiddenSize=hiddenDims, **settings)


@export("RNNStack", options_of=rnn_stack)
def early_rnn_stack(x: Vertex, W: Vertex, *, hiddenSize: int = 10, rnnMode: str = "lstm", **options: Any) -> Vertex:
    return rnn_stack(W, x, hiddenSize, **{"recurrentOp": rnnMode, **options})


# The older functions, in which each gate has its own weights. The sizes of inputs are only hints: they are inferred.


def _gate(size: int, x: Vertex, second: Vertex | None, h: Vertex, h_size: int) -> Vertex:
    total = leaves.bias((size,)) + leaves.weight((size,), (0,)) @ x
    total = total + leaves.weight((size,), (0,)) @ second if second else total
    return total + leaves.weight((size,), (h_size,)) @ h


def _lstm_step(output_size: int, size: int, x: Vertex, second: Vertex | None, before: Thunk, steady: bool) -> State:
    last_h, last_c = layers.stabilize(part(before, "h"), enabled=steady), part(before, "c")
    h, c = _lstm_update(
        lambda index: _gate(size, x, second, last_h, output_size),
        lambda index, cell: leaves.diagonal_weight((size,)) * layers.stabilize(cell, enabled=steady and index == 3),
        last_c,
        layers.stabilize(last_c, enabled=steady),
    )
    if output_size != size:
        h = leaves.weight((output_size,), (size,)) @ layers.stabilize(h, enabled=steady)
    return {"h": h, "c": c, "dim": output_size}


def _gru_step(size: int, _: int, x: Vertex, second: Vertex | None, before: Thunk, steady: bool) -> State:
    """A GRU has no cell of its own size; `c` is its candidate."""
    h = layers.stabilize(part(before, "h"), enabled=steady)
    update, reset = (node("Sigmoid", _gate(size, x, second, h, size)) for _ in range(2))
    candidate = node("Tanh", _gate(size, x, second, h * reset, size))
    return {"h": (1 - update) * candidate + update * h, "c": candidate, "dim": size}


type Step = Callable[[int, int, Vertex, Vertex | None, Thunk, bool], State]


@export("BS.RNNs.GRU", step=_gru_step)
@export("BS.RNNs.LSTMP", step=_lstm_step)
def one_step(
    outputDim: int,
    x: Vertex,
    prevState: Thunk,
    *,
    step: Step,
    cellDim: int | None = None,
    aux: Vertex | None = None,
    inputDim: Thunk | None = None,
    auxDim: Thunk | None = None,
    enableSelfStabilization: bool = False,
) -> State:
    return step(outputDim, cellDim or outputDim, x, aux, prevState, enableSelfStabilization)


@export("BS.RNNs.RecurrentGRU", step=_gru_step)
@export("BS.RNNs.RecurrentLSTMP", step=_lstm_step)
def recurrence(
    at: Place,
    outputDim: int,
    x: Vertex,
    *,
    step: Step,
    cellDim: int | None = None,
    previousHook: Function = _PREVIOUS,
    augmentInputHook: Function = _NO_SECOND_INPUT,
    layerIndex: int = 0,
    inputDim: Thunk | None = None,
    augmentInputDim: Thunk | None = None,
    enableSelfStabilization: bool = False,
) -> Thunk:
    # The hooks get the state before its nodes exist.
    state = Thunk.of({"h": late(lambda: made["h"]), "c": late(lambda: made["c"]), "dim": outputDim}, at / "lstmState")
    options = {"layerIndex": layerIndex} if "layerIndex" in previousHook.options else {}
    before = Thunk(lambda: previousHook(at / "prevState", state, **options), at / "prevState")
    second = read("Vertex | None", Thunk(lambda: augmentInputHook(at / "auxInput", x, before), at / "auxInput"))
    made: State = step(outputDim, cellDim or outputDim, x, second, before, enableSelfStabilization)
    return state


@export("BS.RNNs.RecurrentGRUStack", options_of=recurrence, step=_gru_step)
@export("BS.RNNs.RecurrentLSTMPStack", options_of=recurrence, step=_lstm_step)
def recurrence_stack(
    at: Place, layerDims: list[int], input: Vertex, *, cellDims: list[int] | None = None, **options: Any
) -> list[Thunk]:
    """The states of all layers. Only the first has a second input."""
    states = []
    for index, (size, cell) in enumerate(_paired(layerDims, cellDims)):
        settings = {**options, "cellDim": cell, "layerIndex": index}
        states.append(recurrence((at / "layers").item(index), size, input, **settings))
        input = layers.stabilize(part(states[-1], "h"), enabled=options.get("enableSelfStabilization", False))
        options.pop("augmentInputHook", None)
    return states


@export("BS.RNNs.RecurrentBidirectionalGRUStack", options_of=recurrence, step=_gru_step)
@export("BS.RNNs.RecurrentBidirectionalLSTMPStack", options_of=recurrence, step=_lstm_step)
def bidirectional_stack(
    at: Place,
    layerDims: list[int],
    input: Vertex,
    *,
    cellDims: list[int] | None = None,
    nextHook: Function = _NEXT,
    **options: Any,
) -> list[State]:
    states: list[State] = []
    for index, (size, cell) in enumerate(_paired(layerDims, cellDims)):
        place, settings = (at / "layers").item(index), {**options, "cellDim": cell, "layerIndex": index}
        forward = recurrence(place / "fwd", size, input, **settings)
        backward = recurrence(place / "bwd", size, input, **{**settings, "previousHook": nextHook})
        both = {name: place.name(name, nodes.splice([part(forward, name), part(backward, name)])) for name in "hc"}
        states.append({**both, "fwd": forward, "bwd": backward, "dim": 2 * size})
        input = layers.stabilize(both["h"], enabled=options.get("enableSelfStabilization", False))
    return states
