"""`cntk show`: a model's inputs, layers and outputs, as tables or as a drawing."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cntk import graph
from cntk.formats import dot
from cntk.graph import Variable, outline
from cntk.script.network import Network


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("cntk show", description="Lists a model's inputs, layers and outputs.")
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", dest="drawing", type=Path, help="draw it instead, as .svg, .png, .pdf or .dot")
    parser.add_argument("--unfold", action="store_true", help="show the operations inside recurrences")
    options = parser.parse_args(arguments)
    outputs = Network.load(options.model).root.outputs
    if options.drawing:
        dot.draw(outputs, options.drawing, not options.unfold)
    else:
        print(summary(outputs, not options.unfold))


def summary(outputs: Sequence[Variable], fold_recurrences: bool) -> str:
    layers = outline.layers(outputs, fold_recurrences)
    rows = [
        (layer.kind, layer.name, layer.shapes, f"{layer.parameters:,}" * bool(layer.parameters)) for layer in layers
    ]
    parts = [
        _table(("Input", "Shape", "Type"), [_described(x) for x in outline.sources(layers, outputs)]),
        _table(("Layer", "Name", "Shape", "Parameters"), rows),
        _table(("Output", "Shape", "Type"), [_described(x) for x in outputs]),
        f"{outline.count(graph.leaves(graph.Combine(outputs))):,} parameters. # is the batch axis, * a sequence axis.",
    ]
    return "\n\n".join(parts)


def _described(x: Variable) -> tuple[str, ...]:
    return x.name or x.uid, outline.dimensions(x), x.dtype.__name__ if x.dtype else "?"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [[outline.printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join([*map(str.ljust, line[:-1], widths), line[-1].rjust(widths[-1])]).rstrip() for line in lines
    )
