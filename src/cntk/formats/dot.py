"""A graph as a Graphviz drawing. A box is a run of layers without a branch, and has a row for each."""

import html
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from cntk.formats import files
from cntk.graph import Variable, outline
from cntk.graph.outline import Layer

_FORMATS = ("dot", "svg", "pdf", "png")
_MOST_CHARACTERS = 36
_INPUT, _OUTPUT, _LEARNED, _RECURRENT, _PLAIN = "#d9f0d3", "#fde3c8", "#dcebfa", "#e9dff5", "#ffffff"
#: The time that Graphviz takes grows quickly with the graph, and a notebook must not hang on showing a value.
_PREVIEW_SECONDS = 3


def draw(outputs: Sequence[Variable], path: Path, fold_recurrences: bool) -> None:
    """Draws what computes `outputs`, in the format that the path's suffix names."""
    format = path.suffix[1:].lower()
    if format not in _FORMATS:
        raise ValueError(f"cannot draw to {path}: the name must end in one of .{', .'.join(_FORMATS)}")
    source = _source(outputs, fold_recurrences)
    files.write(path, [source if format == "dot" else _render(source, format)])


def preview(outputs: Sequence[Variable]) -> str | None:
    """The drawing as SVG, if Graphviz is there and is quick about it."""
    try:
        return _render(_source(outputs, fold_recurrences=True), "svg", _PREVIEW_SECONDS).decode()
    except RuntimeError, subprocess.TimeoutExpired:
        return None


def _render(source: bytes, format: str, seconds: float | None = None) -> bytes:
    try:
        done = subprocess.run(["dot", f"-T{format}"], input=source, capture_output=True, timeout=seconds)
    except FileNotFoundError as error:
        raise RuntimeError(f"a .{format} drawing needs Graphviz's `dot` on the PATH; a .dot file does not") from error
    if done.returncode:
        raise RuntimeError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _source(outputs: Sequence[Variable], fold_recurrences: bool) -> bytes:
    style = 'ranksep=0.3; node [shape=plain, fontname="Helvetica", fontsize=11]; edge [arrowsize=0.7];'
    statements = _statements(outline.layers(outputs, fold_recurrences), outputs)
    return "\n".join(["digraph network {", style, *statements, "}\n"]).encode()


def _statements(layers: list[Layer], outputs: Sequence[Variable]) -> Iterator[str]:
    runs, inputs = _runs(layers, outputs), outline.sources(layers, outputs)
    box = {x: f"input{index}" for index, x in enumerate(inputs)}
    box |= {x: f"layers{index}" for index, run in enumerate(runs) for x in run[-1].results}
    for x in inputs:
        yield _box(box[x], [_row(_INPUT, x.kind, x.name, outline.dimensions(x))])
    for index, run in enumerate(runs):
        yield _box(f"layers{index}", [_layer_row(layer) for layer in run])
        style = " [style=dashed]" if len(run[0].nodes) == 1 and run[0].nodes[0].delay else ""
        yield from dict.fromkeys(f"{box[x]} -> layers{index}{style};" for x in run[0].operands)
    for index, x in enumerate(outputs):
        yield _box(f"output{index}", [_row(_OUTPUT, "Output", x.name, outline.dimensions(x))])
        yield f"{box[x]} -> output{index};"


def _runs(layers: list[Layer], outputs: Sequence[Variable]) -> list[list[Layer]]:
    """Joins each layer to the one before it, if they have only each other."""
    readers = Counter([*outputs, *(x for layer in layers for x in layer.operands)])
    runs: list[list[Layer]] = []
    ending_in: dict[Variable, list[Layer]] = {}
    for layer in layers:
        run = ending_in.pop(layer.operands[0], []) if len(layer.operands) == 1 else []
        if not run:
            runs.append(run)
        run.append(layer)
        if len(layer.results) == 1 and readers[layer.results[0]] == 1:
            ending_in[layer.results[0]] = run
    return runs


def _layer_row(layer: Layer) -> str:
    colour = _RECURRENT if len(layer.nodes) > 1 else _LEARNED if layer.parameters else _PLAIN
    size = f"({layer.parameters:,} learned)" if layer.parameters else ""
    return _row(colour, layer.kind, layer.name, layer.shapes, size)


def _box(identifier: str, rows: list[str]) -> str:
    table = '<table border="1" cellborder="0" cellspacing="0" cellpadding="3" color="#777777">'
    return f"{identifier} [label=<{table}{''.join(rows)}</table>>];"


def _row(colour: str, kind: str, name: str, shapes: str, size: str = "") -> str:
    cells = [f"<b>{_text(kind)}</b>", f'<font color="#555555">{_text(name)}</font>', _text(shapes), _text(size)]
    return "<tr>" + "".join(f'<td align="left" bgcolor="{colour}">{cell}</td>' for cell in cells) + "</tr>"


def _text(text: str) -> str:
    """Short, never empty, and with no character that has a special meaning in a label."""
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[: _MOST_CHARACTERS // 2]}\u2026{text[1 - _MOST_CHARACTERS // 2 :]}"
    return html.escape(outline.printable(text)).replace("\\", "\\\\") or " "
