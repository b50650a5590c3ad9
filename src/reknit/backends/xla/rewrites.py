"""Puts a program into the form that XLA computes best."""

from reknit import ir
from reknit.ir import Node
from reknit.passes.rewrite import rewrite
from reknit.passes.simplify import simplify


def _exact_floor(node: Node) -> Node | None:
    """A GPU's float32 division may be a bit off, which `floor` would make a whole 1."""
    if node.op == "floor" and node.args[0].op == "div" and node.dtype == ir.FLOAT32:
        a, b = (ir.cast(x, ir.FLOAT64) for x in node.args[0].args)
        return ir.elementwise("floor", ir.cast(a / b, node.dtype))
    return None


def _margins(grid: Node) -> ir.Shape | None:
    """For a padding or a slice that only adds or removes a fixed border in space: its width before each axis."""
    (x,), starts = grid.args, grid.attrs["starts"]
    fixed = all(isinstance(n, int) and n for n in (*grid.shape, *x.shape)) and all(isinstance(n, int) for n in starts)
    plain = set(grid.attrs["steps"]) == {1} and grid.attrs.get("fill", 0) == 0 and grid.shape[-1] == x.shape[-1]
    return tuple(starts[:-1]) if fixed and plain else None


def _padded_convolution(node: Node) -> Node | None:
    """Gives a convolution `margins` of zeros, so that its operand need not be copied to be padded."""
    if node.op in ("conv", "conv_kernel") and node.args[0].op == "pad":
        convolution, grid, args = node, node.args[0], (*node.args[0].args, node.args[1])
    elif node.op == "slice" and node.args[0].op == "conv_transpose":
        convolution, grid, args = node.args[0], node, node.args[0].args
    else:
        return None
    if "margins" in convolution.attrs or not (margins := _margins(grid)):
        return None
    return Node(convolution.op, args, node.type, **convolution.attrs, margins=margins)


def prepared(program: ir.Program) -> ir.Program:
    return rewrite(simplify(program), lambda node: _exact_floor(node) or _padded_convolution(node))
