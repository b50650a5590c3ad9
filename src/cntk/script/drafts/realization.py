"""Vertices to the variables of a graph."""

import math
from collections.abc import Iterable

import numpy as np

from cntk import graph
from cntk.formats.v1 import nodes, table
from cntk.graph import Constant, DType, Variable
from cntk.ops import sequence
from cntk.script.drafts import parameters
from cntk.script.drafts.draft import under
from cntk.script.drafts.vertices import DELAYS, INPUTS, PARAMETER, STATISTICS, Vertex
from cntk.script.source import ScriptError
from reknit import ir
from reknit.passes.loops import components

#: The type of a vertex that holds one of the graph's own operations, from a model that was not made by a script.
PRIMITIVE = "Primitive"
_ONE_FRAME = "OneFrameAxis."
_MOST_PASSES = 50
_BROADCASTING = ("Plus", "Minus", "ElementTimes", "DiagTimes", "LogPlus", "If", "Select")
#: Nodes whose operands may be sequences of different lengths.
_MIXING = ("GatherPacked", "ScatterPacked", "PackedIndex", "EditDistanceError", PRIMITIVE)


def realize(roots: Iterable[Vertex], dtype: DType) -> dict[Vertex, Variable]:
    """The variables of all that `roots` depend on, operands first."""
    builder = _Builder(dtype)
    for part in components(under(roots), lambda vertex: vertex.operands):
        if len(part) > 1 or part[0] in part[0].operands:
            builder.cycle(part)
        else:
            builder.variables[part[0]] = builder.make(part[0], [builder.variables[x] for x in part[0].operands])
    if builder.cuts:
        try:
            graph.replace_placeholders(graph.Combine(builder.variables.values()), builder.cuts)
        except (ValueError, RuntimeError) as error:
            raise ScriptError(f"a recurrence cannot be closed: {error}") from None
    return builder.variables


def _is_sequence(x: Variable) -> bool:
    return len(x.dynamic_axes) == 2


def _is_one_frame(x: Variable) -> bool:
    """Whether it was made by taking the first or last frame of each sequence."""
    return _is_sequence(x) and x.dynamic_axes[1].name.startswith(_ONE_FRAME)


def _on_axes_of(x: Variable, like: Variable) -> Variable:
    if _is_one_frame(x) and not _is_one_frame(like):
        x = sequence.first(x).output
    return table.op("ReconcileDynamicAxis", x, like)


def _reconciled(inputs: list[Variable], like: Variable | None) -> list[Variable]:
    """Scripts may mix sequence axes of different origin. That their lengths agree is checked in each call."""
    sequences = sorted(filter(_is_sequence, inputs), key=_is_one_frame)
    if not sequences:
        return inputs
    like = like or sequences[0]
    return [_on_axes_of(x, like) if _is_sequence(x) and x.dynamic_axes != like.dynamic_axes else x for x in inputs]


def _estimate(vertex: Vertex, inputs: list[Variable | None]) -> graph.Shape | None:
    """A shape for a node that cannot be built yet, from those of its operands that are known."""
    shapes = [x.shape for x in inputs if x and graph.INFERRED not in x.shape]
    if vertex.attrs.get("op", vertex.type) in _BROADCASTING and shapes:
        return max(shapes, key=lambda shape: (math.prod(shape), len(shape)))
    if vertex.type == "Times" and inputs and inputs[0]:
        return inputs[0].shape[len(inputs[0].shape) - vertex.attrs.get("outputRank", 1) :]
    return None


class _Builder:
    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.variables: dict[Vertex, Variable] = {}
        #: The placeholders on which the delays of cycles were built, and what they stand for.
        self.cuts: dict[Variable, Variable] = {}

    def make(self, vertex: Vertex, inputs: list[Variable], like: Variable | None = None) -> Variable:
        """The variable of one vertex. Within a cycle, `like` has the dynamic axes of the cycle."""
        try:
            return self._make(vertex, inputs, like)
        except (ValueError, RuntimeError, TypeError, LookupError, ArithmeticError) as error:
            shapes = " and ".join(parameters.describe(x.shape[::-1]) for x in inputs)
            subject = f"the {vertex.type} node '{vertex.name}'" + (f" of {shapes}" if inputs else "")
            reason = error.__context__ or error  # without the graph's own description of the node
            order = "in Python's reversed order, " if any(len(x.shape) > 1 for x in inputs) else ""
            raise ScriptError(f"cannot build {subject}: {order}{reason}", vertex.position) from None

    def _make(self, vertex: Vertex, inputs: list[Variable], like: Variable | None) -> Variable:
        kind, attrs, name = vertex.type, vertex.attrs, vertex.name
        if kind == PARAMETER:
            return parameters.stored(vertex, self.dtype)
        if kind in INPUTS:
            axes = attrs["axes"] if "axes" in attrs else table.dynamic_axes(attrs.get("dynamicAxis") or "*")
            shape, learned = tuple(reversed(attrs["shape"])), bool(attrs.get("learningRateMultiplier"))
            return Variable.make("Input", shape, self.dtype, axes, learned, kind == "SparseInputValue", name)
        if kind in STATISTICS:
            value = attrs["value"].reshape(inputs[0].shape) if attrs.get("hasComputed") else float(kind == "InvStdDev")
            return Constant(value, inputs[0].shape, self.dtype, name=name)
        if kind == PRIMITIVE:
            return graph.build(attrs["op"], inputs, attrs["attributes"], name).outputs[int(attrs["output"])]
        if kind == "Where":
            attrs = {"dynamicAxis": (_ONE_FRAME if attrs.get("oneFrame") else "WhereNodeAxis.") + name}
        elif kind == "ReconcileDynamicAxis":
            kind, inputs = "Pass", [_on_axes_of(inputs[0], like or inputs[1])]
        elif kind in DELAYS:
            inputs = [inputs[0], *(sequence.first(x).output if _is_sequence(x) else x for x in inputs[1:])]
        elif kind == "BatchNormalization":
            for x in (x for x in inputs[1:] if isinstance(x, graph.Stored) and graph.INFERRED in x.shape):
                x.shape = (graph.INFERRED,)  # scripts declare these vectors as matrices of one column
        elif kind not in _MIXING:
            inputs = _reconciled(inputs, like)
        return nodes.build(kind, attrs, inputs, name)

    def cycle(self, members: list[Vertex]) -> None:
        """Builds a recurrence on guesses of the shapes of its delays, again and again until they prove right."""
        inside = set(members)
        delays = [x for x in members if x.type in DELAYS and x.operands[0] in inside]
        order = _one_step(members, set(delays))
        outside = [self.variables[x] for vertex in order for x in vertex.operands if x not in inside]
        feeding = [self.variables.get(x) for vertex in order if vertex not in delays for x in vertex.operands]
        like = min((x for x in feeding if x and _is_sequence(x)), key=_is_one_frame, default=None)
        if like is None:
            raise ScriptError(f"no sequence feeds the recurrence through '{delays[0].name}'", delays[0].position)
        declared = {x: x.shape for x in outside}
        guesses = {x: tuple(reversed(x.attrs["shape"])) for x in delays if all(x.attrs.get("shape") or [0])}
        for _ in range(_MOST_PASSES):
            for x, shape in declared.items():  # forgets what parameters have inferred from earlier guesses
                x.shape = shape
            cuts = {x: self._stand_in(shape, like) for x, shape in guesses.items()}
            built, errors = self._attempt(order, cuts, like)
            found = guesses | {x: built[x.operands[0]].shape for x in delays if x.operands[0] in built}
            if found != guesses:
                guesses = found
            elif len(guesses) < len(delays):  # nothing tells their shapes, so they are scalars
                guesses = dict.fromkeys(delays, (1,)) | guesses
            elif errors:
                raise errors[0]
            else:
                self.variables.update(built)
                self.cuts.update({cut: built[x.operands[0]] for x, cut in cuts.items()})
                return
        raise ScriptError(f"the shape of the recurrence through '{delays[0].name}' keeps changing", delays[0].position)

    def _stand_in(self, shape: graph.Shape, like: Variable) -> Variable:
        return Variable.make("Placeholder", shape, self.dtype, like.dynamic_axes)

    def _attempt(
        self, order: list[Vertex], cuts: dict[Vertex, Variable], like: Variable
    ) -> tuple[dict[Vertex, Variable], list[ScriptError]]:
        built: dict[Vertex, Variable] = {}
        errors = []
        for vertex in order:
            inputs = [built.get(x) or self.variables.get(x) for x in vertex.operands]
            if vertex in cuts:
                inputs[0] = cuts[vertex]
            try:
                if all(inputs):
                    built[vertex] = self.make(vertex, [x for x in inputs if x], like)
            except ScriptError as error:
                errors.append(error)
            if vertex not in built and (shape := _estimate(vertex, inputs)) is not None:
                built[vertex] = self._stand_in(shape, like)
        return built, errors


def _one_step(members: list[Vertex], delays: set[Vertex]) -> list[Vertex]:
    """The members of a cycle in the order of one time step."""
    inside = set(members)
    needs = {vertex: [x for x in vertex.operands[vertex in delays :] if x in inside] for vertex in members}
    order = ir.postorder(members, needs.__getitem__)
    places = {vertex: index for index, vertex in enumerate(order)}
    for vertex in order:
        if any(places[x] >= places[vertex] for x in needs[vertex]):
            message = f"the node '{vertex.name}' depends on itself without a PastValue or FutureValue"
            raise ScriptError(message, vertex.position)
    return order


def shape_of(vertex: Vertex) -> tuple[int, ...]:
    """The column-major shape of a vertex, which is found by building all that it depends on."""
    return tuple(max(size, 0) for size in reversed(realize([vertex], np.float32)[vertex].shape))


def size_of(vertex: Vertex) -> int:
    return math.prod(shape_of(vertex))
