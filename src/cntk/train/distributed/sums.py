"""Adds up dense arrays over all workers, in one flat buffer for each data type."""

from collections.abc import Sequence

import numpy as np

from cntk.workers import World
from reknit.ir import Array, DType

#: How many values share one pair of quantization levels.
RUN = 256


class ExactSum:
    #: Each array starts at a multiple of this in the buffer.
    _alignment = 1

    def __init__(self, world: World) -> None:
        self._world = world
        self._buffers: dict[DType, Array] = {}
        #: What has been rounded off, and is still to be sent.
        self.residuals: dict[str, Array] = {}

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """The sum of each array. The next call overwrites them."""
        sums = list(arrays)
        for dtype in dict.fromkeys(array.dtype for array in arrays):
            chosen = [(index, array) for index, array in enumerate(arrays) if array.dtype == dtype]
            starts = np.cumsum([0, *(array.size + -array.size % self._alignment for _, array in chosen)]).tolist()
            buffer = self._buffer(dtype, starts[-1])
            for (index, array), start, end in zip(chosen, starts, starts[1:]):
                sums[index] = buffer[start : start + array.size].reshape(array.shape)
                sums[index][...] = array
                if gap := end - start - array.size:  # zeros would pull the levels of the last run towards them
                    buffer[end - gap : end] = np.resize(buffer[end - self._alignment : end - gap], gap)
            self._add(buffer)
        return sums

    def _buffer(self, dtype: DType, size: int) -> Array:
        size += -size % (self._alignment * self._world.size)
        if dtype not in self._buffers or len(self._buffers[dtype]) != size:
            self._buffers[dtype] = np.zeros(size, dtype)
        return self._buffers[dtype]

    def _add(self, buffer: Array) -> None:
        self._world.add(buffer)


class QuantizedSum(ExactSum):
    """Each worker adds up one stripe of the buffer. The terms travel to it in `bits` bits, and so does the sum back."""

    _alignment = RUN

    def __init__(self, world: World, bits: int) -> None:
        super().__init__(world)
        self._bits = bits

    def _add(self, buffer: Array) -> None:
        world, runs = self._world, buffer.reshape(-1, RUN)
        terms = decode(world.transpose(self._encode("terms", runs)), self._bits, buffer.dtype)
        stripe = terms.reshape(world.size, -1, RUN).sum(axis=0)
        message = world.concatenate(self._encode("sum", stripe), [len(stripe)] * world.size)
        runs[...] = decode(message, self._bits, buffer.dtype)

    def _encode(self, role: str, runs: Array) -> Array:
        """Error feedback: the message also carries what earlier ones have left out."""
        name = f"{role} {runs.dtype}"
        if name not in self.residuals or self.residuals[name].shape != runs.shape:
            self.residuals[name] = np.zeros_like(runs)
        residual = self.residuals[name]
        residual += runs
        message = encode(residual, self._bits)
        residual -= decode(message, self._bits, runs.dtype)
        return message


def encode(runs: Array, bits: int) -> Array:
    """(n, RUN) -> n rows of bytes: the lowest level, the step between levels, and then a plane for each bit.

    With one bit, the levels are the means of the positive values and of the others. Otherwise they span the run.
    """
    if bits == 1:
        positive = runs > 0
        planes = [np.packbits(positive, axis=1)]
        count = np.bitwise_count(planes[0]).sum(axis=1)
        above = np.einsum("ij,ij->i", runs, positive)
        low = (np.einsum("ij->i", runs) - above) / np.maximum(RUN - count, 1)
        step = above / np.maximum(count, 1) - low
    else:
        low, top = runs.min(axis=1), 2**bits - 1
        step = (runs.max(axis=1) - low) / top
        with np.errstate(invalid="ignore"):  # a NaN travels in the levels
            codes = ((runs - low[:, None]) / np.where(step, step, 1)[:, None]).round().astype(np.uint32).clip(0, top)
        planes = [np.packbits((codes & 1 << bit) != 0, axis=1) for bit in range(bits)]
    return np.hstack([np.stack([low, step], axis=1).astype(runs.dtype).view(np.uint8), *planes])


def decode(message: Array, bits: int, dtype: DType) -> Array:
    levels = message[:, : 2 * dtype.itemsize].copy().view(dtype)
    planes = np.unpackbits(message[:, 2 * dtype.itemsize :], axis=1).reshape(len(message), bits, RUN)
    values: Array = planes[:, 0].astype(dtype)
    for bit in range(1, bits):
        values += planes[:, bit] * dtype.type(2**bit)
    values *= levels[:, 1:]
    values += levels[:, :1]
    return values
