"""`cntk convert`: a model in another format."""

import argparse
import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cntk import graph
from cntk.cli.networks import chosen_outputs
from cntk.formats import files, models
from cntk.script.network import Network


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("cntk convert", description="Writes a v1, v2 or ONNX model in another format.")
    parser.add_argument("old", type=Path, help="the model to read")
    parser.add_argument("new", type=Path, help="NAME.onnx, NAME.npz for the weights alone, or else a v2 model")
    parser.add_argument("--outputs", nargs="+", default=[], metavar="NODE", help="keep only what these nodes need")
    options = parser.parse_args(arguments)
    if options.new.exists() and options.new.samefile(options.old):
        raise ValueError(f"'{options.new}' is the model to convert; choose another name for the new file")

    network, suffix = Network.load(options.old), options.new.suffix.lower()
    if options.outputs or suffix == ".onnx":
        root: graph.Node = graph.Combine(chosen_outputs(network, options.outputs).values())
    else:
        root = network.described_root()
    if suffix == ".onnx":
        models.save_onnx_model(root, options.new, options.old.stem)
    elif suffix == ".npz":
        _save_weights(root, options.new)
    else:
        models.save_model(root, options.new, root.name)


def _save_weights(root: graph.Node, path: Path) -> None:
    """Each parameter and each named constant, as `LAYER.NAME` if it belongs to a named layer."""
    layers = {x: node.name for node in graph.nodes_under(root) if node.body for x in node.inputs}
    stored = [x for x in graph.leaves(root) if isinstance(x, graph.Stored) and (x.is_parameter or x.name)]
    buffer, taken = io.BytesIO(), set[str]()
    with zipfile.ZipFile(buffer, "w") as archive:  # numpy.savez reserves some names for its own arguments
        for x in stored:
            name = ".".join(filter(None, [layers.get(x), x.name or x.uid])).replace("/", ".").replace("\\", ".")
            while name in taken:
                name += f".{x.uid}"
            taken.add(name)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, x.view())
    files.write(path, [buffer.getbuffer()])
