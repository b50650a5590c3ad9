"""An ONNX model on disk: one file, and perhaps files of weights beside it."""

import hashlib
import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from cntk.formats import files
from cntk.formats.onnx import exporting, importing
from cntk.formats.onnx.table import element_type
from cntk.graph import Node
from reknit import ir

#: Protobuf's limit of 2 GiB, less room for the operators.
_MOST_INLINE_BYTES = 2**31 - 2**26
_LEAST_EXTERNAL_BYTES = 1024


def save_model(root: Node, path: files.FileName, name: str, external: bool = False) -> None:
    """With `external`, or if they are too large for one file, the weights go into a second one."""
    model, weights = exporting.to_model(root, name)
    external = external or sum(value.nbytes for _, value in weights) > _MOST_INLINE_BYTES
    apart = []
    for tensor, value in weights:
        data = np.ascontiguousarray(value, value.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
        if external and data.nbytes >= _LEAST_EXTERNAL_BYTES:
            apart.append((tensor, data))
        else:
            tensor.raw_data = data.tobytes()
    if apart:
        _write_weights(Path(path), apart)
    files.write(path, [model.SerializeToString()])


def _write_weights(path: Path, weights: list[tuple[onnx.TensorProto, memoryview]]) -> None:
    """The file is named by its content, so that an earlier model keeps its own weights until it is replaced."""
    digest = hashlib.blake2b(digest_size=6)
    for _, data in weights:
        digest.update(data)
    location, offset = f"{path.name}.{digest.hexdigest()}.data", 0
    for tensor, data in weights:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": data.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        offset += data.nbytes
    files.write(path.resolve().with_name(location), [data for _, data in weights])


def load_model(stream: BinaryIO, source: files.Source) -> tuple[Node, str]:
    """The root of the ONNX model in `stream`, which was opened from `source`, and the model's name."""
    try:
        model = onnx.ModelProto.FromString(stream.read())
    except DecodeError as error:
        raise files.FormatError("it is not an ONNX model, or is a damaged one") from error
    if not model.graph.output:
        raise files.FormatError("it is not an ONNX model, or is one without outputs")
    folder = None if isinstance(source, files.Bytes) else Path(source).resolve().parent
    return importing.to_graph(model, lambda tensor: _read_tensor(tensor, folder)), model.graph.name


def _read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> ir.Array:
    dtype = element_type(tensor.data_type)
    if any(n < 0 for n in tensor.dims):
        raise ValueError(f"the tensor '{tensor.name}' has a negative size")
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return onnx.numpy_helper.to_array(tensor)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    about = f"the tensor '{tensor.name}' is stored in '{entries['location']}'"
    if folder is None:
        raise ValueError(f"{about}, so the model must be loaded by its path")
    path, count, offset = (
        (folder / entries["location"]).resolve(),
        math.prod(tensor.dims),
        int(entries.get("offset", 0)),
    )
    if not path.is_relative_to(folder):
        raise ValueError(f"{about}, which is outside the model's folder")
    if not path.is_file() or not 0 <= offset <= path.stat().st_size - count * dtype.itemsize:
        raise ValueError(f"{about}, which is missing or too short")
    return np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset).astype(dtype).reshape(tensor.dims)
