"""Moves values between layouts that the graph takes for one axis, but that were computed apart."""

from reknit import ir
from reknit.ir import elementwise


def align(x: ir.Node, layout: ir.Layout | None) -> ir.Node:
    """`x` on a layout with the same lengths, which the call checks. What broadcasts to it stays as it is."""
    if x.layout is None or layout is None or x.layout in (layout, layout.batch):
        return x
    if x.layout.batch is None:
        return _on_batch(x, layout.batch or layout)
    if layout.batch is None:
        return x if x.layout.batch is layout else align(x, ir.Layout(layout, _lengths_on(x.layout, layout)))
    same = elementwise("eq", _lengths_on(x.layout, layout.batch), ir.lengths(layout, ir.FLOAT64))
    if x.layout.batch is layout.batch:
        moved = ir.take_frames(x, ir.position(layout, x.dtype))
    else:
        moved = ir.pack(_on_batch(ir.unpack(x), layout.batch), layout)
    return _checked(moved, same, "sequence lengths")


def _lengths_on(layout: ir.Layout, batch: ir.Layout) -> ir.Node:
    return align(ir.lengths(layout, ir.FLOAT64), batch)


def _on_batch(x: ir.Node, batch: ir.Layout) -> ir.Node:
    assert x.layout
    same = elementwise("eq", ir.size_value(x.layout.rows - batch.rows, x.dtype), 0)
    return _checked(ir.pack(ir.unpack(x), batch), same, "batch sizes")


def _checked(x: ir.Node, same: ir.Node, what: str) -> ir.Node:
    everywhere = ir.cast(ir.reduce_rows("min", same, None), x.dtype)
    return ir.check(x, everywhere, f"the operands of {ir.origin.get() or 'a function'} have different {what}")
