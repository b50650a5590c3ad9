"""A graph to a v2 document."""

import numpy as np

from cntk import graph
from cntk.formats.dictionary import DTYPE_CODES, Shape
from cntk.formats.v2 import attributes, document
from cntk.formats.v2.document import Document, Entry
from cntk.graph import Node, Variable
from cntk.graph.operations.common import listed

_FUNCTION_VERSION = 24
_CODES = {name: code for code, name in enumerate(document.OPERATIONS)}
#: CNTK lets only these take a sequence together with a value that has just a batch axis.
_MIXING_AXES = {
    *("Combine", "FutureValue", "GatherPacked", "PackedIndex", "PastValue"),
    *("ReconcileDynamicAxis", "ScatterPacked", "ToSequenceLikeOp"),
}


def to_document(root: Node, name: str) -> tuple[Document, dict[str, Node | Variable]]:
    """The document, whose arrays are views of the graph's, and the part of the graph that each uid stands for."""
    writer = _Writer()
    for node in graph.nodes_under(root, into_blocks=True):
        writer.add(node)
    model = {
        **writer.composite(root, name),
        "inputs": list(writer.variables.values()),
        "primitive_functions": writer.functions,
    }
    return Document(model), {uid: part for part, uid in writer.uids.given.items()}


def _entry(type: str, version: int, uid: str, name: str) -> Entry:
    return {"version": version, "type": type, "uid": uid, **({"name": name} if name else {})}


def spread_operands(node: Node) -> dict[int, int]:
    """The operands with only a batch axis that CNTK must be told to spread, and an operand with the sequence axis."""
    ranks = [len(x.dynamic_axes) for x in node.stored_inputs]
    if 2 not in ranks or node.op_name in _MIXING_AXES:
        return {}
    return {index: ranks.index(2) for index, rank in enumerate(ranks) if rank == 1}


def _steps(node: Node) -> list[tuple[str, Entry]]:
    """The chain of operations that stands for a node. CNTK miscomputes a reduction that does several things at once."""
    stored = attributes.stored(node)
    axes = listed(node, "axis") if node.op_name == "ReduceElements" else []
    static, dynamic = [axis for axis in axes if axis.is_static_axis], [axis for axis in axes if axis.is_dynamic_axis]
    keep = stored.get("reductionKeepDimensions", True)
    if not static or (keep and not dynamic):
        return [(node.op_name, stored)]
    kind = {"reductionOpName": stored["reductionOpName"], "reductionKeepDimensions": True}
    steps = [("ReduceElements", {**kind, "axisVec": part}) for part in (static, dynamic) if part]
    return steps if keep else [*steps, ("Squeeze", {"axisVec": static})]


class Uids:
    """Makes uids unique. Parts of a graph share one if they were loaded from files, or made in another process."""

    def __init__(self) -> None:
        self.given: dict[Node | Variable, str] = {}
        self.taken: set[str] = set()

    def fresh(self, wanted: str) -> str:
        uid = wanted
        while uid in self.taken:
            uid = f"{uid}_{len(self.taken)}"
        self.taken.add(uid)
        return uid

    def of(self, part: Node | Variable) -> str:
        if isinstance(part, Variable) and part.node:
            return document.output_uid(self.of(part.node), part.node.outputs.index(part))
        if part not in self.given:
            self.given[part] = self.fresh(part.uid)
        return self.given[part]


class _Writer:
    def __init__(self) -> None:
        self.variables: dict[str, Entry] = {}
        self.functions: list[Entry] = []
        self.added: set[Node] = set()
        self.uids = Uids()

    def composite(self, root: Node, name: str) -> Entry:
        uid = self.uids.of(root)
        return {**_entry("CompositeFunction", 3, self.uids.fresh(f"Composite{uid}"), name), "root": uid}

    def operand(self, x: Variable) -> str:
        """Lists a variable unless an earlier function computes it. An output from further on is a placeholder."""
        uid = self.uids.of(x)
        if x.node not in self.added and uid not in self.variables:
            self.variables[uid] = {
                **_entry("Variable", 1, uid, x.name),
                "kind": document.KINDS.index("Placeholder" if x.node else x.kind),
                "data_type": DTYPE_CODES[np.dtype(x.dtype)] if x.dtype else 0,
                "shape": Shape(x.shape),
                "dynamic_axis": list(reversed(x.dynamic_axes)),
                "is_sparse": bool(x.is_sparse),
                "needs_gradient": bool(x.needs_gradient),
                **({"value": x.view()} if isinstance(x, graph.Stored) else {}),
            }
        return uid

    def primitive(self, operation: str, uid: str, name: str, inputs: list[str], stored: Entry) -> Entry:
        entry = _entry("PrimitiveFunction", _FUNCTION_VERSION, uid, name)
        entry.update(op=_CODES[operation], inputs=inputs, attributes=stored)
        self.functions.append(entry)
        return entry

    def helper(self, operation: str, served: str, inputs: list[str], stored: Entry) -> str:
        """The output of a function that the file needs on behalf of another, and that the graph does not have."""
        uid = self.uids.fresh(operation + served)
        self.primitive(operation, uid, "", inputs, stored)
        return document.output_uid(uid, 0)

    def add(self, node: Node) -> None:
        uid, inputs = self.uids.of(node), [self.operand(x) for x in node.stored_inputs]
        if isinstance(node, graph.UserNode):
            entry = _entry(document.USER_FUNCTION, 0, uid, node.name)
            self.functions.append({**entry, "inputs": inputs, "native": False, "user_defined_state": node.serialize()})
        elif isinstance(node, graph.Block):
            # CNTK crashes on an argument that the body does not use.
            used = set(graph.leaves(node.body))
            mapping = [pair for pair in zip(node.arguments, node.actuals) if pair[0] in used]
            self.primitive("Block", uid, node.name, inputs, attributes.stored(node)).update(
                {
                    document.BODY: self.composite(node.body, node.body.name),
                    document.BLOCK_NAME: node.op_name,
                    document.ARGUMENTS: [self.uids.of(argument) for argument, _ in mapping],
                    document.ACTUALS: [self.uids.of(actual) for _, actual in mapping],
                }
            )
        elif node.op_name in _CODES:
            for index, sequence in spread_operands(node).items():
                inputs[index] = self.helper("ReconcileDynamicAxis", uid, [inputs[index], inputs[sequence]], {})
            *earlier, (operation, stored) = _steps(node)
            for step, settings in earlier:
                inputs = [self.helper(step, uid, inputs, settings)]
            self.primitive(operation, uid, node.name, inputs, stored)
        else:
            raise ValueError(f"cannot save the {node.label}: CNTK's files have no such operation")
        self.added.add(node)
