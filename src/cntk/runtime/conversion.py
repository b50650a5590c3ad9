"""Reads whatever users give for a variable as a `Batch`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk.graph import UNKNOWN_SHAPE, Shape, Variable
from cntk.graph.types import fits, is_concrete
from cntk.graph.variables import real_array
from cntk.runtime import sparse
from cntk.runtime.batches import Batch, Holder, equal_lengths


class Sparse(NamedTuple):
    """A sparse array with any number of axes, as a SciPy matrix that is as wide as the last."""

    matrix: Any
    shape: Shape

    @property
    def dtype(self) -> Any:
        return self.matrix.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.matrix.toarray().reshape(self.shape), dtype)


def as_batch(variable: Variable, data: Any, starts: Sequence[Any] | None = None) -> Batch:
    """`data` with the axes of `variable`, in its own data type. It may be a pair of data and `starts`.

    A list has one entry per batch member. An array that lacks a dynamic axis is one sequence, or one sample.
    """
    try:
        if variable.shape == UNKNOWN_SHAPE:
            raise ValueError("its shape is not known")
        if isinstance(data, tuple) and not isinstance(data, Batch):
            if len(data) != 2 or starts is not None:
                raise ValueError("a tuple must be (data, sequence starts), and starts can be given only once")
            data, starts = data
        if starts is None:
            return _fitted(variable, _read(variable, data))
        if len(variable.dynamic_axes) < 2:
            raise ValueError("it has sequence starts, but no sequence axis")
        if isinstance(data, np.ndarray) and data.ndim and np.size(starts) > 1:
            data = list(data)
        batch = _fitted(variable, _read(variable, data))
        return batch._replace(starts=as_starts(starts, batch.count), previous=None)
    except ValueError as error:
        raise ValueError(f"bad data for the {variable.label} of shape {variable.shape}: {error}") from None


def as_starts(starts: Any, count: int | None) -> tuple[bool, ...]:
    flags = np.asarray(starts)
    if flags.shape != (count,) or flags.dtype.kind not in "biuf":
        raise ValueError(f"the sequence starts must be a list of {count} booleans, one per sequence, not {starts!r}")
    return tuple(map(bool, flags))


def sample_count(variable: Variable, data: Any) -> int:
    """The number of samples in `data`, over all its sequences."""
    return as_batch(variable, data).samples


def _read(variable: Variable, data: Any) -> Batch:
    if isinstance(data, Holder):
        data = data.content
    if isinstance(data, Batch):
        return data
    if isinstance(data, Sparse):
        outer, shape = _divide(data.shape, variable.shape, 2)
        if len(outer) == 2:
            return Batch(sparse.stack([data.matrix], math.prod(shape))[0], shape, outer[0], equal_lengths(*outer))
        return _read(Variable(shape, dynamic_axes=variable.dynamic_axes), data.matrix)
    if isinstance(data, np.ndarray) and data.dtype == object and data.ndim and not all(map(np.isscalar, data.flat)):
        data = list(data)
    if isinstance(data, list) and variable.dynamic_axes and not _is_sample(data, variable.shape):
        return _members(variable.shape, data)
    if sparse.is_matrix(data):
        batch = _sparse_members(variable.shape, [data])
        return batch if len(variable.dynamic_axes) > 1 else Batch(batch.rows, batch.shape, batch.samples)
    array = _numbers(data, variable.shape)
    if not variable.dynamic_axes and fits(array.shape, variable.shape):
        return Batch(array, array.shape, None)
    outer, shape = _divide(array.shape, variable.shape, 2)
    rows = array.reshape(math.prod(outer), *shape)
    if len(outer) == 2:
        return Batch(rows, shape, outer[0], equal_lengths(*outer))
    if len(variable.dynamic_axes) > 1:
        return Batch(rows, shape, 1, equal_lengths(1, len(rows)))
    return Batch(rows, shape, len(rows))


def _is_sample(data: Any, declared: Shape) -> bool:
    """Whether nested lists of numbers are too shallow to be a list of samples."""
    for _ in declared:
        if not (isinstance(data, list) and data):
            return False
        data = data[0]
    return isinstance(data, int | float | np.generic)


def _numbers(data: Any, declared: Shape) -> Any:
    """A flat list can only mean one number per sample, if that is all that a sample has."""
    array = real_array(data)
    return array[:, None] if declared == (1,) and array.ndim == 1 and len(array) != 1 else array


def _divide(whole: Shape, declared: Shape, most: int) -> tuple[Shape, Shape]:
    """Splits a shape into at most `most` dynamic dimensions, and the shape of a sample."""
    rank = len(whole) - len(declared)
    if not (0 <= rank <= most and fits(whole[rank:], declared)):
        raise ValueError(f"an array of shape {whole} does not hold samples of that shape")
    return whole[:rank], whole[rank:]


def _members(declared: Shape, members: list[Any]) -> Batch:
    kinds = {type(x): x for x in members}.values()
    if any(isinstance(x, Holder) for x in kinds):
        contents = [x.content if isinstance(x, Holder) else x for x in members]
        return _members(declared, [x.matrix if isinstance(x, Sparse) else x for x in contents])
    if members and all(map(sparse.is_matrix, kinds)):
        return _sparse_members(declared, members)
    sequences = []
    for member in members:
        if isinstance(member, list) and not member:
            continue
        if isinstance(member, Batch) or sparse.is_matrix(member):
            member = member.padded() if isinstance(member, Batch) else member.toarray()
        array = _numbers(member, declared)
        sequences.append(array if _divide(array.shape, declared, 1)[0] else array[None])
    shapes = {x.shape[1:] for x in sequences} or {tuple(max(n, 0) for n in declared)}
    if len(shapes) > 1:
        raise ValueError(f"the members of one batch must have one shape, not {' and '.join(map(str, sorted(shapes)))}")
    shape, sizes = shapes.pop(), map(len, sequences)
    lengths = np.array([0 if isinstance(x, list) and not x else next(sizes) for x in members], np.int64)
    rows = np.concatenate(sequences) if sequences else np.empty((0, *shape), np.float32)
    return Batch(rows, shape, len(members), lengths)


def _sparse_members(declared: Shape, matrices: list[Any]) -> Batch:
    """A row of a matrix is a whole sample or, if the samples have several axes, their last axis."""
    width = matrices[0].shape[-1]
    shape = declared if is_concrete(declared) else (*matrices[0].shape[:-1], width)[-len(declared) :]
    size = math.prod(shape)
    for found in (matrix.shape for matrix in matrices):
        whole = found[-1] == size or (found[-1:] == shape[-1:] and not math.prod(found) % size)
        if not (whole and (shape is declared or fits(shape, declared))):
            raise ValueError(f"a sparse matrix of shape {found} does not hold samples of that shape")
    rows, lengths = sparse.stack(matrices, size)
    return Batch(rows, shape, len(matrices), lengths)


def _fitted(variable: Variable, batch: Batch) -> Batch:
    """Gives a batch exactly the dynamic axes and the sample shape of the variable."""
    if batch.dtype.kind not in "biuf":
        raise ValueError(f"expected real numbers, but got {batch.dtype}")
    rows, shape, count, lengths = batch[:4]
    axes, samples = len(variable.dynamic_axes), batch.samples
    if not fits(shape, variable.shape):
        if not is_concrete(variable.shape) or math.prod(shape) != math.prod(variable.shape):
            if count is None:
                return _fitted(variable, _read(variable, batch.dense()))
            raise ValueError(f"its samples have the shape {shape}")
        shape = variable.shape
    if axes == 2 and lengths is None:
        lengths = equal_lengths(samples, 1)
    elif axes < 2 and lengths is not None and (lengths != 1).any():
        raise ValueError(f"it has no sequence axis, but got a sequence of length {lengths[lengths != 1][0]}")
    elif axes == 0 and samples != 1:
        raise ValueError(f"it has no dynamic axes, but got {samples} samples")
    if not batch.is_sparse:
        rows = rows.reshape((samples, *shape) if axes else shape)
    if axes == 2 and lengths is not None:
        return Batch(rows, shape, len(lengths), lengths, *batch[4:])
    return Batch(rows, shape, samples if axes else None)
