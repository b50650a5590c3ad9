"""The records of a v1 file to a graph."""

import math
import re
from collections import defaultdict

import numpy as np

from cntk import graph
from cntk.formats.files import FormatError
from cntk.formats.v1 import nodes, table
from cntk.formats.v1.parser import Network, Record
from cntk.graph import Constant, Node, Parameter, Variable
from reknit import ir
from reknit.passes.loops import components

#: How the v2 library names the nodes of the v1 files that it writes.
MANGLED = "__v2libuid__{}__v2libname__{}"
_INPUTS = ("InputValue", "SparseInputValue")
_DELAYS = ("PastValue", "FutureValue")


def to_graph(network: Network) -> Node:
    """The tuple of the network's criteria, outputs and unused nodes, ordered by name as in CNTK."""
    records = network.nodes
    upgrade(network)
    used = {name for record in records.values() for name in record.inputs}
    tagged = {name for group in ("Criterion", "Eval", "Output") for name in network.groups[group]}
    tagged |= {name for name, record in records.items() if "hasComputed" in record.attrs}
    roots = sorted(name for name, record in records.items() if record.inputs and (name in tagged or name not in used))
    if not roots:
        raise FormatError("it computes nothing")

    # A delay on a cycle is built first, on a placeholder of the shape that the file gives it.
    cycle = {name: part[0] for part in components(roots, lambda name: records[name].inputs) for name in part}

    def is_cut(record: Record) -> bool:
        return record.type in _DELAYS and cycle[record.inputs[0]] == cycle[record.name]

    variables: dict[str, Variable] = {}
    cuts: dict[Variable, str] = {}
    for name in ir.postorder(cycle, lambda name: records[name].inputs[is_cut(records[name]) :]):
        record = records[name]
        inputs = [variables.get(operand) for operand in record.inputs]
        if is_cut(record):
            shape = record.attrs["shape"][::-1]
            inputs[0] = cut = Variable.make(
                "Placeholder", shape if all(shape) else graph.UNKNOWN_SHAPE, record.dtype.type
            )
            cuts[cut] = record.inputs[0]
        if None in inputs:
            raise FormatError(f"the node '{name}' is on a cycle without a delay")
        try:
            variables[name] = _variable(record, [x for x in inputs if x])
        except (ValueError, RuntimeError) as error:
            raise FormatError(f"in the {record.type} node '{name}': {error}") from error

    root = graph.Combine(variables[name] for name in roots)
    graph.replace_placeholders(root, {cut: variables[name] for cut, name in cuts.items()})
    _absorb_reshapes(root)
    for name, x in variables.items():
        if isinstance(x, graph.Stored) and records[name].type == "LearnableParameter":
            x.value = records[name].attrs["value"].reshape(x.shape)
    return root


def _variable(record: Record, inputs: list[Variable]) -> Variable:
    mangled = re.fullmatch(MANGLED.format("(.*?)", "(.*)"), record.name, re.DOTALL)
    uid, name = mangled.groups() if mangled else (None, record.name)
    if record.type == "ReduceElements" and record.attrs["axes"] == (0,):  # CNTK's loader keeps the reduced axes
        return nodes.build(record.type, {**record.attrs, "keepDimensions": True}, inputs, name)
    if record.type not in (*_INPUTS, "LearnableParameter"):
        return nodes.build(record.type, record.attrs, inputs, name)

    shape, dtype = record.attrs["shape"][::-1], record.dtype.type
    learned = bool(record.attrs.get("learningRateMultiplier"))
    if record.type in _INPUTS:
        axes = table.dynamic_axes(record.attrs.get("dynamicAxis", ""))
        return Variable.make("Input", shape, dtype, axes, learned, record.type == "SparseInputValue", name, uid)
    value = record.attrs["value"]
    if value.size != math.prod(shape):
        raise ValueError(f"it has {value.size} values for the shape {shape}")
    if value.size == 1 and not learned:  # some operations read such a constant as they are built
        return Constant.holding(value.reshape(shape), name, uid)
    # The value follows once the shape is final.
    cls = Parameter if learned else Constant
    return cls.make("Parameter" if learned else "Constant", shape, dtype, (), learned, name=name, uid=uid)


def _absorb_reshapes(root: Node) -> None:
    """Gives weights that are stored as flat matrices the shape in which all their users take them, as CNTK does."""
    users: dict[Variable, list[Node]] = defaultdict(list)
    for node in graph.nodes_under(root):
        for x in node.inputs:
            users[x].append(node)
    for x, reshapes in list(users.items()):
        if not isinstance(x, graph.Stored) or math.prod(x.shape) == 1 or not x.name:
            continue
        shapes = {node.outputs[0].shape for node in reshapes}
        if len(shapes) == 1 and all(node.op_name == "Reshape" and not node.name for node in reshapes):
            x.shape = shapes.pop()
            for output in (node.outputs[0] for node in reshapes):
                for user in users[output]:
                    user.inputs = [x if operand is output else operand for operand in user.inputs]


def upgrade(network: Network) -> None:
    """Brings the inputs of nodes from early versions up to date."""
    for record in list(network.nodes.values()):
        if record.type == "OptimizedRNNStack" and network.version < 14:
            record.inputs.reverse()
        if record.type != "BatchNormalization":
            continue
        if network.version < 13:  # it kept the inverse standard deviation, and not the variance
            statistic = network.nodes[record.inputs[4]].attrs
            with np.errstate(all="ignore"):
                statistic["value"] = 1 / statistic["value"] ** 2 + record.attrs.get("epsilon", 1e-5)
        if len(record.inputs) == 5:
            # Early versions count minibatches, which CNTK takes to be of 16 samples.
            count = record.attrs.get("sampleCount", 16 * record.attrs.get("minibatchCount", 0))
            name, attrs = f"{record.name}.run_sample_count", {"shape": (1,), "value": np.full(1, count, record.dtype)}
            network.nodes[name] = Record("LearnableParameter", name, record.dtype, attrs)
            record.inputs.append(name)
