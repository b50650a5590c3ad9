"""Containers of data: `NDArrayView` for one array, and `Value` for a minibatch."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cntk.device import DeviceDescriptor, check_device, cpu
from cntk.graph import DType, Operand, Shape, ShapeLike, Variable, as_dtype, as_shape
from cntk.graph.variables import real_array
from cntk.runtime import Batch, Holder, as_batch, present, sparse
from cntk.runtime.conversion import Sparse, as_starts
from reknit import ir

__all__ = ["NDArrayView", "Value", "asarray", "asvalue", "user_function"]


class _Data(Holder):
    """What views and values have in common."""

    _read_only = False

    @property
    def device(self) -> DeviceDescriptor:
        return cpu()

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.content, Sparse) or (isinstance(self.content, Batch) and self.content.is_sparse)

    @property
    def is_read_only(self) -> bool:
        return self._read_only

    @property
    def dtype(self) -> DType:
        return as_dtype(self.content.dtype)

    @property
    def shape(self) -> Shape:
        """The shape of the whole, with the longest length for a sequence axis."""
        data = self.content
        if not isinstance(data, Batch) or data.count is None:
            return tuple(data.shape)
        longest = () if data.lengths is None else (int(data.lengths.max(initial=0)),)
        return (data.count, *longest, *data.shape)

    def _dense(self) -> ir.Array:
        data = self.content
        return data.padded() if isinstance(data, Batch) else np.asarray(data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> ir.Array:
        return np.array(self._dense(), dtype)

    def asarray(self) -> Any:
        """A copy as an array. Sparse data gives a CSR matrix or, if it has three axes, a dense array."""
        if self.is_sparse and len(self.shape) <= 2:
            data = self.content
            return data.matrix.copy() if isinstance(data, Sparse) else present(data._replace(lengths=None), True)
        return self._dense().copy()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'sparse, ' * self.is_sparse}{self.shape}, {self.dtype.__name__})"


class NDArrayView(_Data):
    """An array of floats, dense or sparse. The constructor gives zeros."""

    def __init__(self, shape: ShapeLike, data_type: DTypeLike, device: DeviceDescriptor | None = None) -> None:
        check_device(device)
        self.content = np.zeros(as_shape(shape), as_dtype(data_type))

    @staticmethod
    def _of(content: ir.Array | Sparse, read_only: bool = False) -> NDArrayView:
        view = NDArrayView.__new__(NDArrayView)
        view.content, view._read_only = content, read_only
        return view

    @staticmethod
    def from_dense(
        np_array: ir.Array, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        """A copy of an array or, with `borrow`, the same memory if that is C-contiguous and holds floats."""
        check_device(device)
        if not isinstance(np_array, np.ndarray):
            raise TypeError(f"expected a NumPy array, but got a {type(np_array).__name__}")
        return NDArrayView._of(real_array(np_array).astype(_float(np_array.dtype), "C", copy=not borrow), read_only)

    @staticmethod
    def from_csr(
        csr_array: Any,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
        borrow: bool = False,
        shape: Shape | None = None,
    ) -> NDArrayView:
        """A sparse view of a SciPy matrix. A `shape` splits its rows into several axes."""
        check_device(device)
        if not sparse.is_matrix(csr_array):
            raise TypeError(f"expected a SciPy sparse matrix, but got a {type(csr_array).__name__}")
        shape = as_shape(csr_array.shape if shape is None else shape)
        if shape[-1] != csr_array.shape[-1] or math.prod(shape) != math.prod(csr_array.shape):
            raise ValueError(f"a sparse matrix of shape {csr_array.shape} cannot be viewed with the shape {shape}")
        matrix = csr_array.tocsr().astype(np.promote_types(_float(csr_array.dtype), np.float32), copy=not borrow)
        return NDArrayView._of(Sparse(matrix, shape), read_only)

    @staticmethod
    def from_data(
        data: Any, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        """`from_dense` or `from_csr`, whichever fits. A view is returned as it is."""
        if isinstance(data, NDArrayView):
            return data
        if sparse.is_matrix(data):
            return NDArrayView.from_csr(data, device, read_only, borrow)
        return NDArrayView.from_dense(np.asarray(data) if np.isscalar(data) else data, device, read_only, borrow)

    def to_ndarray(self) -> ir.Array:
        """A dense copy."""
        return self._dense().copy()

    def as_shape(self, shape: ShapeLike) -> NDArrayView:
        """The same elements with another shape."""
        shape = as_shape(shape)
        if self.is_sparse:
            return NDArrayView.from_csr(self.content.matrix.reshape(-1, shape[-1]), None, self._read_only, True, shape)
        return NDArrayView._of(self.content.reshape(shape), self._read_only)

    def slice_view(self, start_offset: Sequence[int], extent: Sequence[int], read_only: bool = True) -> NDArrayView:
        """The part of shape `extent` at `start_offset`, which has an index for every axis."""
        sizes = (1,) * (len(start_offset) - len(extent)) + tuple(extent)
        spans = [slice(start, start + size) for start, size in zip(start_offset, sizes)]
        if len(sizes) != len(self.shape) or any(x.start < 0 or x.stop > n for x, n in zip(spans, self.shape)):
            raise ValueError(f"the extent {extent} at {start_offset} does not lie within the shape {self.shape}")
        return NDArrayView._of(self._dense()[tuple(spans)].reshape(extent), read_only)

    def deep_clone(self, device: DeviceDescriptor | None = None, read_only: bool = False) -> NDArrayView:
        """An independent copy."""
        if self.is_sparse:
            return NDArrayView.from_csr(self.content.matrix, device, read_only, shape=self.shape)
        return NDArrayView.from_dense(self.content, device, read_only)

    def copy_from(self, source: NDArrayView) -> None:
        """Overwrites the elements of this dense view."""
        if self._read_only or self.is_sparse or source.shape != self.shape:
            raise ValueError(f"{source} cannot be copied into {'the read-only ' * self._read_only}{self}")
        self.content[...] = source


class Value(_Data):
    """A minibatch. Made from an array, it gets its dynamic axes from the variable that it is fed to.

    With `seq_starts`, the array is (batch, time, ...), and False marks a sequence that continues the previous call's.
    """

    #: The index that `one_hot` turns into a row of zeros.
    ONE_HOT_SKIP = 2**32 - 1

    def __init__(
        self, batch: Any, seq_starts: Sequence[bool] | None = None, device: DeviceDescriptor | None = None
    ) -> None:
        view = NDArrayView.from_data(batch, device)
        self.content, self._read_only = view.content, view.is_read_only
        if seq_starts is not None and len(seq_starts):
            whole = as_batch(Variable(view.shape[2:]), view)
            self.content = whole._replace(starts=as_starts(seq_starts, whole.count))

    @staticmethod
    def of(batch: Batch) -> Value:
        """Wraps a batch without a copy or a check."""
        value = Value.__new__(Value)
        value.content = batch
        return value

    @staticmethod
    def create(
        var: Variable,
        data: Any,
        seq_starts: Sequence[bool] | None = None,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
    ) -> Value:
        """A copy of `data`, read as it would be if it were fed to `var`."""
        check_device(device)
        if not isinstance(var, Operand):
            raise TypeError(f"expected a Variable, but got a {type(var).__name__}")
        var = var.as_variable()
        starts = seq_starts if seq_starts is not None and len(seq_starts) else None
        if isinstance(data, list) and len(var.dynamic_axes) == 1 and starts is None:
            var = Variable(var.shape, var.dtype, name=var.name)  # as in CNTK, a list is one of sequences
        batch, dtype = as_batch(var, data, starts), np.dtype(var.dtype or np.float32)
        dtype = np.promote_types(dtype, np.float32) if batch.is_sparse else dtype
        if starts is None and (sparse.is_matrix(data) or (isinstance(data, np.ndarray) and data.dtype != object)):
            value = Value(NDArrayView.from_data(data.astype(dtype), borrow=True))
        else:
            value = Value.of(batch.astype(dtype).copy())
        value._read_only = read_only
        return value

    @staticmethod
    def one_hot(
        batch: Any, num_classes: ShapeLike, dtype: DTypeLike | None = None, device: DeviceDescriptor | None = None
    ) -> Value:
        """Sparse one-hot rows, from a list of indices or a list of sequences of them.

        If `num_classes` is a shape, each index picks along its last axis, and a sample takes several indices.
        """
        check_device(device)
        shape, flat = as_shape(num_classes), len(batch) > 0 and np.ndim(batch[0]) == 0
        sequences = [batch] if flat else batch
        indices = _indices(sequences, shape[-1])
        counts, per_sample = np.array([len(x) for x in sequences], np.int64), math.prod(shape[:-1])
        if (counts % per_sample).any():
            raise ValueError(f"each sample of shape {shape} needs {per_sample} indices")
        used = indices >= 0
        starts = np.concatenate([[0], np.cumsum(used)[per_sample - 1 :: per_sample]])
        columns = (indices + np.arange(len(indices)) % per_sample * shape[-1])[used]
        ones = np.ones(len(columns), np.promote_types(as_dtype(dtype or np.float32), np.float32))
        rows = ir.Csr(sparse.indices(starts), sparse.indices(columns), ones)
        if flat:
            return Value.of(Batch(rows, shape, len(starts) - 1))
        return Value.of(Batch(rows, shape, len(counts), counts // per_sample))

    @property
    def data(self) -> NDArrayView:
        """The whole as one array, in which short sequences are padded with zeros."""
        data = self.content
        if isinstance(data, Batch):
            data = Sparse(data.padded_matrix(), self.shape) if data.is_sparse else data.padded()
        return NDArrayView._of(data, self._read_only)

    @property
    def mask(self) -> ir.Array:
        """(batch, time): 2 where a sequence starts, 1 for any other frame, and 0 for padding."""
        data = self.content
        if not isinstance(data, Batch):
            data = as_batch(Variable(self.shape[2:]), data)
        mask = data.mask().astype(np.int8)
        continued = ~np.array(data.starts or True) if data.previous is None else data.previous >= 0
        mask[:, :1] *= 2 - np.reshape(continued, (-1, 1))
        return mask

    def deep_clone(self, read_only: bool = False) -> Value:
        """An independent copy."""
        twin = copy.deepcopy(self)
        twin._read_only = read_only
        return twin

    @property
    def is_valid(self) -> bool:
        """Always true: a value owns its memory, so no later call can spoil it."""
        return True

    def asarray(self) -> Any:
        """A copy as one array. Use `as_sequences` where lengths differ."""
        if isinstance(self.content, Batch) and not self.content.mask().all():
            warnings.warn("asarray() pads short sequences with zeros: use as_sequences()", stacklevel=2)
        return super().asarray()

    def as_sequences(self, variable: Variable | None = None) -> list[Any]:
        """A copy of each sequence, as an array or a CSR matrix."""
        data = self.content
        if isinstance(data, Batch) and data.lengths is not None:
            return list(present(data.copy(), data.is_sparse))
        if self.is_sparse:
            shape = self.shape[2:] or self.shape[-1:] if variable is None else variable.shape
            return list(present(as_batch(Variable(shape), self), True))
        return list(np.atleast_1d(self.asarray()))

    def __len__(self) -> int:
        return self.shape[0]


def _float(dtype: ir.DType) -> DType:
    return as_dtype(dtype) if dtype in (np.float16, np.float64) else np.float32


def _indices(sequences: Any, size: int) -> ir.Array:
    """All indices in a row, with -1 for those to skip."""
    flat = [x for sequence in sequences for x in (sequence.tolist() if isinstance(sequence, np.ndarray) else sequence)]
    indices = np.array([-1 if x == Value.ONE_HOT_SKIP else x for x in flat] or np.empty(0, np.int64))
    if indices.ndim != 1 or indices.dtype.kind not in "iub":
        raise ValueError("one_hot() takes a list of integers, or a list of lists of them")
    if (indices >= size).any() or (indices < 0).sum() > flat.count(Value.ONE_HOT_SKIP):
        bad = next(x for x in flat if x != Value.ONE_HOT_SKIP and not 0 <= x < size)
        raise ValueError(f"the one-hot index {bad} lies outside [0, {size})")
    return indices.astype(np.int64)


def user_function(user_func: Any) -> Any:
    """The composite `Function` whose root is a `UserFunction`, to be used like the result of any operation."""
    return user_func._composed()


def asarray(value: Any, dtype: DTypeLike | None = None) -> Any:
    """A value, a view, a parameter or nested lists as an array."""
    array = value.asarray() if hasattr(value, "asarray") else real_array(value)
    return array if dtype is None else array.astype(dtype)


def asvalue(variable: Variable, data_array: Any) -> Value:
    """`data_array` as a `Value` for `variable`."""
    return data_array if isinstance(data_array, Value) else Value.create(variable, data_array)
