"""Saves, loads and restores models, telling the formats apart by their content."""

from typing import BinaryIO

from cntk.formats import dictionary, files, restoring
from cntk.formats.v1 import exporting, network, parser, printer
from cntk.formats.v2 import reader, writer
from cntk.formats.v2.document import Document
from cntk.graph import Node


def save_model(root: Node, path: files.FileName, name: str) -> None:
    """Writes the v2 format. `name` is that of the model as a whole."""
    files.write(path, encode(root, name).chunks)


def save_legacy_model(root: Node, path: files.FileName) -> None:
    """Writes the v1 format."""
    files.write(path, printer.to_chunks(exporting.to_network(root)))


def save_onnx_model(root: Node, path: files.FileName, name: str, external: bool = False) -> None:
    from cntk.formats import onnx  # optional

    onnx.save_model(root, path, name, external)


def to_bytes(root: Node, name: str) -> bytes:
    return b"".join(encode(root, name).chunks)


def load_model(source: files.Source, revive: reader.Revive, as_onnx: bool = False) -> tuple[Node, str]:
    """The root of a v1, v2 or ONNX model, and the model's name."""
    with files.reading(source) as stream, files.distrusting():
        if as_onnx or dictionary.is_onnx(stream):
            from cntk.formats import onnx  # optional

            return onnx.load_model(stream, source)
        if is_v1(stream):
            return network.to_graph(parser.read(stream)), ""
        model = Document(dictionary.decode(stream))
        return reader.to_graph(model, revive), str(model.model.get("name", ""))


def restore_model(root: Node, source: files.Source) -> None:
    """Gives the parameters, constants and random functions of a graph their saved state."""
    with files.reading(source) as stream:
        saved = read_state(stream)
    restoring.restore(root, saved, source)


def encode(root: Node, name: str) -> dictionary.Encoded:
    return dictionary.encode(writer.to_document(root, name)[0].model)


def read_state(stream: BinaryIO) -> restoring.State:
    with files.distrusting():
        if is_v1(stream):
            return restoring.State.of(writer.to_document(network.to_graph(parser.read(stream)), "")[0])
        return restoring.State.of(Document(dictionary.decode(stream)))


def is_v1(stream: BinaryIO) -> bool:
    stream.seek(0)
    start = stream.read(len(parser.MAGIC))
    stream.seek(0)
    return start == parser.MAGIC
