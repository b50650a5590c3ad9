"""The symbolic graph: variables, nodes, inference, cloning and the table of operations."""

from cntk.graph import operations
from cntk.graph.axes import BATCH, SEQUENCE, UNKNOWN_AXES, Axes, Axis, as_axes
from cntk.graph.counters import edits, new_uid, next_seed, seeds
from cntk.graph.editing import clone, placeholders, refresh, replace_placeholders
from cntk.graph.inference import settle
from cntk.graph.initializers import Initializer
from cntk.graph.nodes import Node, edit, leaves, nodes_under
from cntk.graph.operand import Operand, OperandLike
from cntk.graph.operations.structural import Block, Combine, UserNode
from cntk.graph.search import search
from cntk.graph.table import OPERATIONS, Context, Operation, Primitive, build, define
from cntk.graph.types import FREE, INFERRED, UNKNOWN_SHAPE, DType, Shape, ShapeLike, as_dtype, as_shape
from cntk.graph.variables import Constant, Parameter, Stored, Variable, as_variable, common_dtype

__all__ = [
    "BATCH", "FREE", "INFERRED", "OPERATIONS", "SEQUENCE", "UNKNOWN_AXES", "UNKNOWN_SHAPE", "Axes", "Axis", "Block",
    "Combine", "Constant", "Context", "DType", "Initializer", "Node", "Operand", "OperandLike", "Operation",
    "Parameter", "Primitive", "Shape", "ShapeLike", "Stored", "UserNode", "Variable", "as_axes", "as_dtype",
    "as_shape", "as_variable", "build", "clone", "common_dtype", "define", "edit", "edits", "leaves", "new_uid",
    "next_seed", "nodes_under", "operations", "placeholders",
    "refresh", "replace_placeholders", "search", "seeds", "settle",
]  # fmt: skip
