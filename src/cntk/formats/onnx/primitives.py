"""Each primitive of the IR as ONNX operators."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from cntk.formats.onnx.builder import live, type_number
from cntk.formats.onnx.padded import Padded
from reknit import ir
from reknit.backends.executable import IDENTITIES
from reknit.ir import Node
from reknit.passes.loops import Loop

_NAMES = {"maximum": "Max", "minimum": "Min", "eq": "Equal", "lt": "Less", "le": "LessOrEqual"}
#: ONNX Runtime has these only in single precision.
_SINGLE = {"tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh"}
_BEFORE_START = -(2**63)


def _operands(out: Padded, node: Node) -> list[str]:
    return [out.operand(x, len(node.shape), node.layout) for x in node.args]


def _elementwise(out: Padded, node: Node, *args: Node) -> str:
    if any(x in out.rows for x in args) and all(x.layout in (None, node.layout) for x in args):
        shapes = [(1,) * (len(node.shape) - len(x.shape)) + x.shape for x in args]
        rows = [out.as_rows(x, shape) if x.layout else out.value(x) for x, shape in zip(args, shapes)]
        return out.from_rows(node, _formula(out, node, rows))
    return _formula(out, node, _operands(out, node))


def _formula(out: Padded, node: Node, operands: list[str]) -> str:
    op_type, args = _NAMES.get(node.op, node.op.capitalize()), node.args
    if node.op == "maximum" and args[1].op == "full" and args[1].attrs["value"] == 0 and args[0].type == node.type:
        return out.op("Relu", operands[0])
    if node.op in _SINGLE and node.dtype == ir.FLOAT64:
        return out.cast(out.op(op_type, out.cast(operands[0], ir.FLOAT32)), node.dtype)
    result = out.op(op_type, *operands)
    return out.number(result, node.dtype) if node.op in ir.COMPARISONS else result


def _copy(out: Padded, node: Node, x: Node) -> str:
    (name,) = _operands(out, node)
    name = name if x.dtype == node.dtype else out.cast(name, node.dtype)
    return name if (x.shape, x.layout) == (node.shape, node.layout) else out.expand(name, node.shape, node.layout)


def _select(out: Padded, node: Node, *args: Node) -> str:
    condition, yes, no = _operands(out, node)
    return out.op("Where", out.cast(condition, bool), yes, no)


def _check(out: Padded, node: Node, *args: Node) -> str:
    """ONNX has no assertion, but an index out of range fails, and runtimes then report the node's name."""
    (x, ok), one = _operands(out, node), out.name("checked")
    failed = out.masked(out.cast(out.op("Not", out.cast(ok, bool)), node.dtype), node.type, 0)
    out.add("Gather", [out.constant([1], node.dtype), out.cast(failed, np.int64)], [one], node.attrs["message"])
    return out.op("Mul", x, one)


def _full(out: Padded, node: Node) -> str:
    return out.expand(out.constant(node.attrs["value"], node.dtype), node.shape, node.layout)


def _position(out: Padded, node: Node) -> str:
    assert node.layout
    return out.expand(out.cast(out.range(node.layout.extent), node.dtype), (), node.layout)


def _random(out: Padded, node: Node, key: Node, start: Node) -> str:
    name, like = out.name("random"), out.expand(out.constant(0, node.dtype), node.shape, node.layout)
    out.add("RandomUniformLike", [like], [name], low=2.0**-24, high=1 - 2.0**-24)
    return name


def _transpose(out: Padded, node: Node, x: Node) -> str:
    lead = len(out.axes(node.layout))
    return out.transpose(out.value(x), [*range(lead), *(lead + axis for axis in node.attrs["order"])])


def _slice(out: Padded, node: Node, x: Node) -> str:
    name, ranges = out.value(x), zip(node.attrs["starts"], node.attrs["steps"], node.shape, x.shape)
    for axis, (start, step, count, size) in enumerate(ranges, len(out.axes(node.layout))):
        span = (count - 1) * abs(step) + 1
        low = start if step > 0 else start - span + 1
        if count != size:
            name = out.op("Slice", name, *(out.sizes([n]) for n in (low, low + span, axis, abs(step))))
        if step < 0:
            name = out.op("Slice", name, *(out.sizes([n]) for n in (-1, _BEFORE_START, axis, -1)))
    return name


def _pad(out: Padded, node: Node, x: Node) -> str:
    if set(node.attrs["steps"]) != {1}:
        raise ValueError("ONNX cannot pad between elements")
    none, starts = [0] * len(out.axes(node.layout)), node.attrs["starts"]
    ends = [n - start - own for n, start, own in zip(node.shape, starts, x.shape)]
    fill = out.constant(node.attrs["fill"], node.dtype)
    return out.op("Pad", out.value(x), out.sizes([*none, *starts, *none, *ends]), fill)


def _concat(out: Padded, node: Node, *parts: Node) -> str:
    return out.op("Concat", *map(out.value, parts), axis=len(out.axes(node.layout)) + node.attrs["axis"])


def _in_range(out: Padded, index: str, dtype: ir.DType, size: ir.Dim) -> tuple[str, str]:
    """Which indices lie in [0, size), and all of them as integers, with 0 for the others."""
    zero, end = out.constant(0, dtype), out.cast(out.scalar(size), dtype)
    valid = out.op("And", out.op("LessOrEqual", zero, index), out.op("Less", index, end))
    return valid, out.cast(out.op("Where", valid, index, zero), np.int64)


def _trailing(out: Padded, x: str, count: int) -> str:
    return out.op("Unsqueeze", x, out.constant(range(-count, 0))) if count else x


def _take(out: Padded, node: Node, table: Node, index: Node) -> str:
    lead, indices = len(out.axes(table.layout)), out.operand(index, len(index.shape), node.layout)
    if index.layout and index.layout is not node.layout:
        indices = out.expand(indices, index.shape, node.layout)
    valid, places = _in_range(out, indices, index.dtype, table.shape[0])
    if table.layout and index.layout:
        found = out.op("GatherND", out.value(table), _trailing(out, places, 1), batch_dims=lead)
    else:
        found = out.op("Gather", out.value(table), places, axis=lead)
    return out.op("Where", _trailing(out, valid, len(table.shape) - 1), found, out.constant(0, node.dtype))


def _put(out: Padded, node: Node, x: Node, index: Node) -> str:
    lead, rest = len(out.axes(node.layout)), node.shape[1:]
    indices = out.expand(out.operand(index, len(index.shape), x.layout), index.shape, x.layout)
    indices = out.masked(indices, ir.Type(index.dtype, index.shape, x.layout), -1)
    valid, places = (_trailing(out, y, len(rest)) for y in _in_range(out, indices, index.dtype, node.shape[0]))
    terms = out.op("Where", valid, out.value(x), out.constant(0, x.dtype))
    rows = (0,) * lead + (ir.product(out.full_shape(index.shape, x.layout)[lead:]), *rest)
    listed = [out.op("Reshape", y, out.sizes(rows)) for y in (out.expand(places, x.shape, x.layout), terms)]
    zeros = out.expand(out.constant(0, node.dtype), node.shape, node.layout)
    return out.op("ScatterElements", zeros, *listed, axis=lead, reduction="add")


def _reduce(out: Padded, node: Node, x: Node) -> str:
    lead = len(out.axes(x.layout))
    axes = [axis for axis, (old, new) in enumerate(zip(x.shape, node.shape), lead) if old != new]
    return out.op(f"Reduce{node.attrs['kind'].capitalize()}", out.value(x), out.constant(axes))


def _reduce_rows(out: Padded, node: Node, x: Node) -> str:
    kind, axes = node.attrs["kind"], range(len(out.axes(node.layout)), len(out.axes(x.layout)))
    rows = out.masked(out.value(x), x.type, IDENTITIES[kind])
    return out.op(f"Reduce{kind.capitalize()}", rows, out.constant(axes), keepdims=0)


def _dot(out: Padded, node: Node, a: Node, b: Node) -> str | tuple[str, ir.Shape]:
    if a.layout and a.shape[0] == 1 and not b.layout:
        return out.op("MatMul", out.value(a, a.shape[1:]), out.value(b)), node.shape[1:]
    return out.op("MatMul", *_operands(out, node))


def _sliding(out: Padded, node: Node, x: Node, *kernel: Node) -> str:
    """The nodes that `channels` makes are ONNX's own, on one axis of images."""
    return out.from_rows(node, out.op(node.op, out.as_rows(x, x.shape), *map(out.value, kernel), **node.attrs))


def _largest(out: Padded, node: Node, x: Node) -> str:
    indices = out.name("largest")
    out.add("TopK", [out.value(x), out.sizes(node.shape[-1:])], [out.name("values"), indices])
    return out.cast(indices, node.dtype)


def _shift(out: Padded, node: Node, x: Node) -> str:
    assert node.layout
    offset, rank = node.attrs["offset"], len(x.shape) + 2
    pads = [0] * 2 * rank
    pads[1 if offset > 0 else rank + 1] = abs(offset)
    longer = out.op("Pad", out.masked(out.value(x), x.type, 0), out.constant(pads))
    start, end = (0, -offset) if offset > 0 else (-offset, 2**63 - 1)
    return out.op("Slice", longer, *(out.constant([n]) for n in (start, end, 1)))


#: Each gives the tensor of a node, or a tensor with the static shape in which it holds the node's elements.
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ir.ELEMENTWISE, _elementwise),
    "copy": _copy,
    "select": _select,
    "check": _check,
    "full": _full,
    "iota": lambda out, node: out.cast(out.range(node.shape[0]), node.dtype),
    "size": lambda out, node: out.cast(out.scalar(node.attrs["size"]), node.dtype),
    "lengths": lambda out, node: out.cast(out.lengths[next(node.attrs["size"].layouts())], node.dtype),
    "position": _position,
    "random": _random,
    "reshape": lambda out, node, x: out.values[x],
    "transpose": _transpose,
    "slice": _slice,
    "pad": _pad,
    "concat": _concat,
    "take": _take,
    "put": _put,
    "reduce": _reduce,
    "reduce_rows": _reduce_rows,
    "largest": _largest,
    "dot": _dot,
    **dict.fromkeys(("Conv", "ConvTranspose", "MaxPool", "AveragePool"), _sliding),
    "shift": _shift,
    "unpack": lambda out, node, x: out.masked(out.value(x), x.type, 0),
    "pack": lambda out, node, x: out.value(x),
}


def write_node(out: Padded, node: Node) -> None:
    token = ir.origin.set(node.origin)
    try:
        if node.op not in _RULES:
            raise ValueError("it runs Python code" if node.op == "host" else f"ONNX has nothing like '{node.op}'")
        result = _RULES[node.op](out, node, *node.args)
    except ValueError as error:
        raise ValueError(f"the {node.origin or node.op} cannot be saved as ONNX: {error}") from None
    finally:
        ir.origin.reset(token)
    out.values[node] = (result, node.shape) if isinstance(result, str) else result


def write_loop(out: Padded, loop: Loop, needed: list[Node]) -> None:
    """A `Scan` over time that gives the `needed` nodes. A shift by `k` is a queue of `k` states."""
    layout, inside = loop.layout, set(loop.nodes)
    scanned = list(dict.fromkeys(x for node in loop.nodes for x in node.args if x.layout is layout and x not in inside))
    shifts = [node for node in loop.nodes if node.op == "shift"]
    queues = {node: [out.name("state") for _ in range(abs(node.attrs["offset"]))] for node in shifts}
    states = [(name, node) for node in shifts for name in queues[node]]
    inputs = [out.expand(out.constant(0, node.dtype), node.shape, layout.batch) for _, node in states]
    inputs += [out.values[x][0] for x in scanned]
    frames = {x: (out.name("frame"), out.values[x][1]) for x in scanned}
    arguments = [(name, x.dtype) for name, x in states] + [(frames[x][0], x.dtype) for x in scanned]
    # Going forwards, padding comes after all real frames and can do no harm, unless it fails a check.
    if not loop.forward or not scanned or any(node.op in ("check", "put") for node in loop.nodes):
        inputs.append(out.mask(layout))
        out.running = out.name("running")
        arguments.append((out.running, np.dtype(bool)))

    whole, out.loop = {x: out.values[x] for x in scanned}, layout
    out.values.update(frames | {node: (queues[node][0], node.shape) for node in shifts})
    with out.subgraph() as nodes:
        for node in loop.nodes:
            if node.op != "shift":
                write_node(out, node)
        values = []
        for node in shifts:
            newest = out.value(node.args[0])
            values += [*queues[node][1:], newest if loop.forward else out.masked(newest, node.type, 0)]
        results = [(out.name("next"), x.dtype) for x in (*(node for _, node in states), *needed)]
        for value, (name, _) in zip([*values, *map(out.value, needed)], results):
            out.add("Identity", [value], [name])
    out.loop = None

    def declared(values: list[tuple[str, ir.DType]]) -> list[onnx.ValueInfoProto]:
        return [onnx.helper.make_tensor_value_info(name, type_number(dtype), None) for name, dtype in values]

    body = onnx.helper.make_graph(live(nodes, dict(results)), "step", declared(arguments), declared(results))
    outputs, counts = [out.name("scan") for _ in results], {"input": len(inputs) - len(states), "output": len(needed)}
    attrs: dict[str, Any] = {f"scan_{side}_axes": [1] * n for side, n in counts.items()}
    attrs.update({f"scan_{side}_directions": [int(not loop.forward)] * n for side, n in counts.items()})
    out.add("Scan", inputs, outputs, shifts[0].origin, body=body, num_scan_inputs=counts["input"], **attrs)
    out.values.update(whole | {node: (name, node.shape) for node, name in zip(needed, outputs[len(states) :])})
