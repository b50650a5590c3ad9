"""`cntk predict`: a model's outputs for a file of data."""

import argparse
import io
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cntk import runtime
from cntk.cli.log import Log
from cntk.cli.networks import chosen_outputs
from cntk.formats import files
from cntk.graph import Variable
from cntk.graph.types import is_concrete
from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, ctf
from cntk.script.network import Network
from reknit import ir

type Minibatches = Iterable[dict[Variable, Any]]
#: For each minibatch, the value of each output.
type Results = Iterable[list[runtime.Batch]]

_SAMPLES_AT_ONCE = 256


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("cntk predict", description="Writes a model's outputs for a file of data.")
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, help="a .npy array for a model with one input, or else CTF text")
    parser.add_argument("-o", dest="result", type=Path, help="a .npy array, or else CTF text (default: print the text)")
    parser.add_argument("--outputs", nargs="+", default=[], metavar="NODE", help="the nodes to compute")
    parser.add_argument(
        "--fields", nargs="+", default=[], metavar="INPUT=FIELD", help="CTF fields that are not named as their inputs"
    )
    options = parser.parse_args(arguments)

    outputs = chosen_outputs(Network.load(options.model), options.outputs)
    for name, x in outputs.items():
        if not x.dynamic_axes:
            raise ValueError(f"'{name}' has no value for each sample; choose other nodes with --outputs")
    as_array = options.result and _is_array(options.result)
    if as_array and len(outputs) > 1:
        raise ValueError(f"a .npy file holds one output; choose one of {', '.join(outputs)} with --outputs")
    if options.fields and _is_array(options.data):
        raise ValueError("--fields applies only to CTF data")

    call = runtime.Call.fetching(list(outputs.values()), packed=True)
    data = (
        _read_array(options.data, call) if _is_array(options.data) else _read_text(options.data, call, options.fields)
    )
    if not options.result:
        sys.stdout.writelines(_to_text(map(call.run, data), list(outputs)))
        return
    results = _with_progress(map(call.run, data))
    files.write(options.result, _to_array(results) if as_array else map(str.encode, _to_text(results, list(outputs))))


def _is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _with_progress(results: Results) -> Results:
    with Log(sys.stderr).progress("Predicting", 0) as advance:
        for batches in results:
            advance(batches[0].samples)
            yield batches


def _read_array(path: Path, call: runtime.Call) -> Minibatches:
    """The array has the axes that `Function.eval` would take."""
    if len(call.inputs) != 1:
        names = ", ".join(x.name or x.uid for x in call.inputs)
        raise ValueError(f"a .npy file feeds one input, but these outputs need: {names}; use CTF, or --outputs")
    (x,) = call.inputs
    with files.blaming(path), files.distrusting():
        array: ir.Array = np.lib.format.open_memmap(path, "r")
        if not array.size:
            raise ValueError("it holds no data")
        batch = runtime.as_batch(x, array)
    if array.ndim <= len(x.shape) or not x.dynamic_axes:
        return [{x: batch}]
    if batch.lengths is not None and array.ndim == len(x.shape) + 1:
        if not (is_concrete(x.shape) and _is_framewise(call)):
            return [{x: batch}]
        array = array[:, None]  # such as the images for a v1 model, all of whose inputs are sequences
    step = max(1, _SAMPLES_AT_ONCE * len(array) // batch.samples)
    return ({x: array[start : start + step]} for start in range(0, len(array), step))


def _is_framewise(call: runtime.Call) -> bool:
    """Whether no frame's result depends on another frame, so that a sequence may be cut anywhere."""
    cx = call.lowering((), continued=False)
    return all(
        node.op != "shift" and {None, node.layout} == {None, *(x.layout for x in node.args)}
        for node in ir.postorder(map(cx.value, call.roots), lambda node: node.args)
        if node not in cx.inputs
    )


def _read_text(path: Path, call: runtime.Call, pairs: Sequence[str]) -> Minibatches:
    is_sparse, renamed = ctf.find_fields(path), dict(pair.partition("=")[::2] for pair in pairs)
    inputs = {x.name or x.uid: x for x in call.inputs}
    if len(inputs) < len(call.inputs):
        inputs = {x.uid: x for x in call.inputs}
    if unknown := renamed.keys() - inputs:
        raise ValueError(f"--fields names '{min(unknown)}', but the inputs are: {', '.join(inputs)}")
    if len(inputs) == len(is_sparse) == 1:
        renamed = dict(zip(inputs, is_sparse)) | renamed
    streams = {}
    for name, x in inputs.items():
        field = renamed.get(name, name)
        if field not in is_sparse:
            raise ValueError(f"{path} has the fields {', '.join(is_sparse)}; choose one with --fields {name}=FIELD")
        if not is_concrete(x.shape):
            raise ValueError(f"CTF cannot tell the free dimensions of the {x.label}; use a .npy file")
        streams[name] = StreamDef(field, math.prod(x.shape), is_sparse[field])
    dtype = np.float64 if any(x.dtype == np.float64 for x in call.inputs) else np.float32
    source = MinibatchSource(CTFDeserializer(path, streams, dtype), randomize=False, max_sweeps=1)
    return iter(lambda: source.next_minibatch(_SAMPLES_AT_ONCE, {x: source[name] for name, x in inputs.items()}), {})


def _sequences(batch: runtime.Batch) -> list[ir.Array]:
    rows = batch.dense()
    return list(rows[:, None]) if batch.lengths is None else np.split(rows, np.cumsum(batch.lengths)[:-1])


def _to_text(results: Results, names: Sequence[str]) -> Iterator[str]:
    fields = [re.sub(r"[\s|#]", "_", name) for name in names]
    members = (member for batches in results for member in zip(*map(_sequences, batches)))
    for index, member in enumerate(members):
        if any(map(len, member)):
            yield ctf.sequence_to_cntk_text_format(index, dict(zip(fields, member))) + "\n"


def _to_array(results: Results) -> list[files.Bytes]:
    """(count, time, *shape), without the time axis if no sequence has more than one frame."""
    sequences = [sequence for (batch,) in results for sequence in _sequences(batch)]
    if len({sequence.shape for sequence in sequences}) > 1:
        raise ValueError("a .npy file cannot hold sequences of different lengths; write a .ctf file instead")
    array, buffer = np.stack(sequences), io.BytesIO()
    np.save(buffer, array[:, 0] if array.shape[1] == 1 else array)
    return [buffer.getbuffer()]
