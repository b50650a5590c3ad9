"""What every backend makes of a program, and the rules that they share."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from reknit import ir

BAD_LENGTH = "a computed sequence length or batch size is negative, too large or not a number"
BAD_SLICE = "a slice or padding lies outside an axis whose size is known only at run time"
#: No layout has more rows than this.
MOST_ROWS = 2**31 - 1
#: The odd multipliers of the 32-bit hash behind `ir.random` (Chris Wellons's `lowbias32`, public domain).
HASH_MULTIPLIERS = (0x7FEB352D, 0x846CA68B)
IDENTITIES = {"sum": 0.0, "prod": 1.0, "max": -np.inf, "min": np.inf}


class Executable(Protocol):
    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Runs the program once, on one argument per input. Any number of threads may do so at a time.

        A batch layout is its size, an `int`; a sequence layout is its lengths, an int64 array. A sparse value is a
        `Csr`. A dense value is a C-contiguous array of its exact dtype: of its shape if it has no layout, and otherwise
        (rows, *shape), with sequences end to end. Results take the same forms, and belong to the caller. An argument
        may also have another shape, strides or real type, with the same elements in the same order.
        """


def bad_sparse(node: ir.Node) -> str:
    return f"{node.attrs['name']} has a sparse index outside [0, {node.shape[0]}), or its row starts are out of order"


def host_result(node: ir.Node, value: Any, type: ir.Type, shape: tuple[int, ...], lengths: ir.Array | None) -> ir.Array:
    """One result of the host call `node` as an array of `shape`, in which any sequences lie end to end."""
    if lengths is not None:
        if [len(sequence) for sequence in value] != lengths.tolist():
            raise ValueError(f"{node.origin or 'a host call'} returned sequences of the wrong lengths")
        value = np.concatenate([np.ravel(sequence) for sequence in value]) if len(lengths) else []
    array = np.asarray(value, type.dtype)
    if array.size != np.prod(shape):
        raise ValueError(f"{node.origin or 'a host call'} returned {array.size} values for the shape {shape}")
    return array.reshape(shape)
