"""A graph as a Graphviz drawing."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from cntk.functions import Function
from cntk.variables import Constant, Variable

_SUFFIXES = (".dot", ".svg", ".pdf", ".png")
_SYMBOLS = {"Plus": "+", "Minus": "-", "ElementTimes": "*", "Times": "@"}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def shown_inputs(function: Function) -> list[Variable]:
    """A function's inputs, without the constants that are private to a block."""
    return [variable for variable in function.inputs if not (function.is_block and variable.is_constant)]


def draw(functions: Sequence[Function], path: Path) -> None:
    """Draws `functions`, of which the first is the root, in the format that the path's suffix names."""
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise ValueError(f"cannot plot to {path}: the name must end in one of {', '.join(_SUFFIXES)}")
    drawing = "\n".join(["digraph network_graph {", *dict.fromkeys(_statements(functions)), "}\n"]).encode()
    if suffix != ".dot":
        try:
            drawing = subprocess.run(
                ["dot", f"-T{suffix[1:]}"], input=drawing, stdout=subprocess.PIPE, check=True
            ).stdout
        except FileNotFoundError as error:
            raise RuntimeError(
                f"plotting to {path} needs Graphviz's `dot` on the PATH; a .dot file does not"
            ) from error
    path.write_bytes(drawing)


def _statements(functions: Sequence[Function]) -> Iterator[str]:
    yield 'node [style="filled", fillcolor="lightgray", fontsize=12]; edge [fontsize=10];'
    for function in functions:
        label = _label(_SYMBOLS.get(function.op_name, function.op_name), function.name)
        yield f"{_quoted(function.uid)} [label={label}, shape={'box3d' if function.is_block else 'ellipse'}];"
        for position, variable in enumerate(shown_inputs(function)):
            if variable.is_output:
                source, label = variable.owner.uid, _label(_dimensions(variable))
            else:
                source, label = variable.uid, _label()
                yield _leaf(variable)
            yield f"{_quoted(source)} -> {_quoted(function.uid)} [label={label}, comment={position}];"
    for position, output in enumerate(functions[0].outputs):
        yield f"result{position} [label={_label(output.name, _dimensions(output))}, shape=egg];"
        yield f"{_quoted(functions[0].uid)} -> result{position};"


def _leaf(variable: Variable) -> str:
    if isinstance(variable, Constant) and not variable.name and variable.shape in ((), (1,)):
        label, shape = _label(f"{variable.value.item():g}"), "plain"
    else:
        kind = next(
            kind for kind in ("input", "placeholder", "parameter", "constant") if getattr(variable, f"is_{kind}")
        )
        label = _label(kind.capitalize(), variable.name, _dimensions(variable))
        shape = "egg" if variable.is_input or variable.is_placeholder else "box"
    return f"{_quoted(variable.uid)} [label={label}, shape={shape}];"


def _dimensions(variable: Variable) -> str:
    """Such as `[#,*](3,)`, where # is the batch axis and * a sequence axis."""
    axes = ",".join("#" if axis.is_batch_axis else "*" for axis in variable.dynamic_axes)
    return f"[{axes}]{variable.shape}" if axes else str(variable.shape)


def _label(*lines: str) -> str:
    return _quoted("\n".join(filter(None, lines)))


def _quoted(text: str) -> str:
    """`text` as a DOT string in which no character has a special meaning."""
    return '"' + re.sub(r"[\x00-\x1f\x7f]", "\ufffd", text.translate(_ESCAPES)) + '"'
