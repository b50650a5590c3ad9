"""What `new` makes, and the members that nodes and networks have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cntk.script.drafts.draft import GROUPS, Draft
from cntk.script.drafts.realization import shape_of, size_of
from cntk.script.drafts.vertices import Vertex, late, node
from cntk.script.library import EXPORTS, networks, nodes
from cntk.script.library.exports import Builtin, Dims, export, read
from cntk.script.source import warn
from cntk.script.values import Array, Place, Record, Thunk

_OF_NODES: dict[str, Callable[[Vertex], Any]] = {
    "name": lambda vertex: vertex.name,
    "operation": lambda vertex: vertex.type,
    "inputs": lambda vertex: vertex.operands,
    "dim": size_of,
    "dims": shape_of,
}
#: The functions that make the nodes of these operations, where their names differ.
_FUNCTIONS = {
    "InputValue": "Input",
    "SparseInputValue": "SparseInput",
    "LearnableParameter": "ParameterTensor",
    "Reshape": "NewReshape",
    "LegacyReshape": "Reshape",
    "RandomSample": "CNTK2.GetRandomSample",
    "RandomSampleInclusionFrequency": "CNTK2.GetInclusionFrequency",
}
#: The members of a node's record that stand for these arguments, where their names differ.
_MEMBERS = {
    "dims": "shape", "kernelDims": "kernelShape", "mapDims": "mapCount", "stride": "strideShape", "poolKind": "pool",
    "sharing": "dimSharing", "autoPadding": "dimPadding", "lowerPad": "dimPadLower", "upperPad": "dimPadUpper",
    "dilation": "dimDilation", "outputShape": "dimOutputShape", "ceilOutDim": "ceilOut", "includePad": "poolIncludePad",
    "numSamples": "sizeOfSampledSet", "sampleWithReplacement": "allowDuplicates", "shape": "roiOutputShape",
    "spatialScale": "featureScale",
}  # fmt: skip


def member(owner: Thunk, name: str, at: Place) -> Any:
    value = owner.force()
    if isinstance(value, Draft):
        return networks.node_named(value, name, at.position)
    if isinstance(value, Vertex):
        if name not in _OF_NODES:
            raise at.error(f"'{value.name[-100:]}' is a node, which has no member '{name}'", name, _OF_NODES)
        return Thunk.of(_OF_NODES[name](value), at).force()
    return owner.expect(Record).lookup(name, at.position).force()


def network(record: Record, at: Place) -> Draft:
    """Every member that is a node joins the network, under the member's name."""
    groups = {group: record.members.get(f"{group}Nodes") for group in GROUPS}
    listed = {group: [x.expect(Vertex) for x in given.flattened()] for group, given in sorted(groups.items()) if given}
    roots = [x for members in listed.values() for x in members]
    for name, given in sorted(record.members.items()):
        if given not in groups.values() and isinstance(vertex := given.force(), Vertex):
            vertex.name = name
            roots.append(vertex)
    for name in ("evalNodes", "criteriaNodes"):
        if name in record.members:
            known = [f"{group}Nodes" for group in GROUPS]
            warn(f"'{name}' is no group of nodes in BrainScript", record.members[name].at.position, name, known)
    draft = Draft.of(roots, listed)
    draft.warn_of_slips({name: given.at.position for name, given in record.members.items() if name != "criteriaNodes"})
    return draft


def _setting(record: Record, name: str) -> Thunk | None:
    return record.find(_MEMBERS.get(name, name)) or record.find(name)


def _node(record: Record, at: Place) -> Any:
    """A node from its `operation`, `inputs` and settings. These may also be the arguments of a function around it."""
    operation = record.lookup("operation", at.position).expect(str)
    if operation == "Convolution" and (flag := record.find("transpose")) and flag.force():
        operation = "ConvolutionTranspose"
    known = {name: function for name, function in (EXPORTS | _OPERATIONS).items() if isinstance(function, Builtin)}
    function = known.get(_FUNCTIONS.get(operation, operation))
    if not function:
        raise at.error(f"there is no operation '{operation}'", operation, known)
    given = record.find("inputs")
    if operation in ("PastValue", "FutureValue") and given:  # its input may be waiting for this very node
        inputs = [Thunk(lambda: node("Pass", late(lambda: given.flattened()[0].vertex())), at / "input")]
    else:
        inputs = given.flattened() if given and {"Vertex", "list[Vertex]"} & set(function.annotations) else []
    arguments = []
    for name, annotation in zip(function.parameters, function.annotations):
        if annotation == "list[Vertex]":
            arguments.append(Thunk.of(Array(inputs), at))
            inputs = []
        elif annotation != "Vertex":
            arguments.append(_setting(record, name) or record.lookup(name, at.position))
        elif inputs:
            arguments.append(inputs.pop(0))
    options = {name: found for name in function.options if (found := _setting(record, name))}
    if operation == "BatchNormalization" and inputs:
        options["runCount"] = inputs.pop()
    function.check(at, len(arguments) + len(inputs), options)
    return function.apply(at, arguments, options)


def _crop(inputs: list[Vertex], *, xOffset: int | None = None, yOffset: int = 0) -> Vertex:
    return node("Crop", *inputs) if xOffset is None else node("Crop", *inputs, offsetX=xOffset, offsetY=yOffset)


def _reduce(x: Vertex, reductionOp: str, *, axis: int = 0) -> Vertex:
    return nodes.reduced(reductionOp, x, axis)


def _accumulate(at: Place, x: Vertex) -> Vertex:
    warn("EpochAccumulator takes the mean over each minibatch here, and not over the epoch", at.position)
    return node("ReduceElements", x, axes=(-2, -3), reductionOp="Mean", keepDimensions=False)


#: Operations that the library has no function for.
_OPERATIONS = {
    "Crop": Builtin(_crop, "Crop"),
    "ReduceElements": Builtin(_reduce, "ReduceElements"),
    "EpochAccumulator": Builtin(_accumulate, "EpochAccumulator"),
}


def _by_function(name: str) -> Callable[[Record, Place], Any]:
    """A class whose members are the arguments of a function."""

    def construct(record: Record, at: Place) -> Any:
        function = EXPORTS[name]
        arguments = [record.lookup(parameter, at.position) for parameter in function.parameters]
        return function.apply(at, arguments, {key: found for key in function.kinds if (found := record.find(key))})

    return construct


def _shape(record: Record, at: Place) -> Dims:
    dims: Dims = read("Dims", record.lookup("dims", at.position))
    return dims


CLASSES: dict[str, Callable[[Record, Place], Any]] = {
    "ComputationNetwork": network,
    "ComputationNode": _node,
    "TensorShape": _shape,
    "BoolVector": lambda record, at: record.lookup("items", at.position).force(),
    "ComputationNetworkFromFile": _by_function("BS.Network.Load"),
    "ComputationNetworkWithEdits": _by_function("BS.Network.Edit"),
    "CloneFunctionConfigLambda": _by_function("BS.Network.CloneFunction"),
    "FailAction": _by_function("Fail"),
}


@export("_AsNodes")
def _as_nodes(inputs: Thunk) -> Thunk:
    """Numbers become constants wherever nodes are expected, so there is nothing to do."""
    return inputs
