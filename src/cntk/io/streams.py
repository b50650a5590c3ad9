"""How users describe the streams that they want, and how sources describe the streams that they have."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cntk.graph.records import Record

StreamDefs = Record
type StreamDefinitions = Mapping[str, Mapping[str, Any]]
type Shape = int | Sequence[int]


def _shape(shape: Shape) -> tuple[int, ...]:
    return tuple(map(operator.index, np.atleast_1d(shape).tolist()))


class StreamInformation:
    """One stream of a source, and the key of its data in a minibatch. `storage_format` is 'dense' or 'sparse'."""

    def __init__(
        self,
        name: str,
        stream_id: int,
        storage_format: str,
        dtype: DTypeLike,
        shape: Shape,
        defines_mb_size: bool = False,
    ) -> None:
        if storage_format not in ("dense", "sparse"):
            raise ValueError(f"storage_format must be 'dense' or 'sparse', not {storage_format!r}")
        self.m_name, self.m_id, self.m_defines_mb_size = name, stream_id, defines_mb_size
        self.storage_format, self.dtype, self.sample_shape = storage_format, np.dtype(dtype), _shape(shape)

    @property
    def name(self) -> str:
        return self.m_name

    @property
    def is_sparse(self) -> bool:
        return self.storage_format == "sparse"

    def __eq__(self, other: object) -> bool:
        """Like streams of two sources are equal, so one input map serves both training and testing."""
        if not isinstance(other, StreamInformation):
            return NotImplemented
        return (self.name, self.is_sparse, self.sample_shape) == (other.name, other.is_sparse, other.sample_shape)

    def __hash__(self) -> int:
        return hash(self.m_name)

    def __repr__(self) -> str:
        return f"StreamInformation({self.name!r}, {self.storage_format}, {self.sample_shape})"


class StreamConfiguration:
    """A stream to be read from a file, in which it is called `stream_alias`. `StreamDef` is the usual way to say so."""

    def __init__(
        self, name: str, dim: Shape, is_sparse: bool = False, stream_alias: str = "", defines_mb_size: bool = False
    ) -> None:
        self.name, self.stream_alias, self.shape = name, stream_alias or name, _shape(dim)
        self.is_sparse, self.defines_mb_size, self.dim = bool(is_sparse), defines_mb_size, math.prod(self.shape)
        if any(size < 1 for size in self.shape) or self.dim >= 2**31:
            raise ValueError(f"the stream {name!r} must have from 1 to 2**31 - 1 values, but its shape is {dim}")

    def information(self, dtype: DTypeLike = np.float32) -> StreamInformation:
        storage = "sparse" if self.is_sparse else "dense"
        return StreamInformation(self.name, 0, storage, dtype, self.shape, self.defines_mb_size)


def StreamDef(
    field: str | None = None,
    shape: Shape | None = None,
    is_sparse: bool = False,
    transforms: Sequence[Any] | None = None,
    context: tuple[int, int] | None = None,
    scp: Any = None,
    mlf: Any = None,
    broadcast: bool | None = None,
    defines_mb_size: bool = False,
    max_sequence_length: int = 65535,
) -> Record:
    """Describes one stream to a deserializer.

    Args:
        field: its name in the file; 'image' or 'label' for images
        shape: of one sample
        transforms: for images, from `cntk.io.transforms`
        context: for HTK features, how many frames before and after join each frame
        scp, mlf: a path, or a list of paths, of HTK features or labels
        broadcast: for HTK features, repeat an utterance's one frame to the length of the first stream
        defines_mb_size: count only this stream's samples against the minibatch size
        max_sequence_length: for HTK features, skip longer utterances
    """
    optional = {"dim": shape, "transforms": transforms, "context": context, "scp": scp, "mlf": mlf}
    return Record(
        stream_alias=field,
        is_sparse=is_sparse or mlf is not None,
        defines_mb_size=bool(defines_mb_size),
        max_sequence_length=max_sequence_length,
        **{key: value for key, value in (optional | {"broadcast": broadcast}).items() if value is not None},
    )


def check_settings(name: str, stream: Mapping[str, Any], owner: str, needed: str, allowed: str = "") -> None:
    """Refuses a `StreamDef` that lacks one of the `needed` arguments, or has one that `owner` would not honour."""
    keys = {"field": "stream_alias", "shape": "dim"}
    for argument in ("field", "shape", "transforms", "context", "scp", "mlf", "broadcast"):
        value = stream.get(keys.get(argument, argument))
        if value is None and argument in needed.split():
            raise ValueError(f"{owner}: the stream {name!r} needs `{argument}`")
        if value and argument not in f"{needed} {allowed}".split():
            raise ValueError(f"{owner}: the stream {name!r} cannot have `{argument}`")


def configurations(streams: StreamDefinitions, owner: str, needed: str, allowed: str = "") -> list[StreamConfiguration]:
    if not streams:
        raise ValueError(f"{owner} needs at least one stream")
    for name, stream in streams.items():
        check_settings(name, stream, owner, needed, allowed)
    return [
        StreamConfiguration(name, s["dim"], s["is_sparse"], s["stream_alias"], s["defines_mb_size"])
        for name, s in streams.items()
    ]
