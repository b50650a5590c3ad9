"""Records, and the types with which users annotate the arguments of functions."""

from collections.abc import Sequence
from typing import Any, NoReturn, get_origin

import numpy as np

from cntk.graph.axes import BATCH, SEQUENCE, UNKNOWN_AXES
from cntk.graph.types import UNKNOWN_SHAPE


class Record(dict[str, Any]):
    """A dictionary whose entries also read as attributes: `Record(x=1).x`."""

    def __init__(self, **args_dict: Any) -> None:
        super().__init__(args_dict)
        self.__dict__.update(args_dict)  # so that an entry called `values` hides the method

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the record has no attribute '{key}'")
        return self[key]

    def __setattr__(self, key: str, value: object) -> NoReturn:
        raise AttributeError("a record cannot be changed: use updated_with()")

    def __reduce__(self) -> tuple[Any, ...]:
        return _record, (type(self), dict(self))

    def updated_with(self, **kwargs: Any) -> Record:
        """A copy with these entries added or replaced."""
        return Record(**{**self, **kwargs})


def _record(cls: type[Record], entries: dict[str, Any]) -> Record:
    return cls(**entries)


class VariableType(Record):
    """Some of `shape`, `dtype`, `needs_gradient`, `is_sparse` and `dynamic_axes`: arguments for `input_variable`."""

    def __init__(self, shape: Any = None, **fields: Any) -> None:
        super().__init__(**{key: value for key, value in {"shape": shape, **fields}.items() if value is not None})

    @staticmethod
    def of(annotation: object) -> VariableType | None:
        """The type that an annotation stands for, if any. A float type means one number per batch member."""
        if annotation is float or any(annotation is dtype for dtype in (np.float16, np.float32, np.float64)):
            dtype = None if annotation is float else annotation
            return VariableType(shape=(), dtype=dtype, is_sparse=False, dynamic_axes=[BATCH])
        if get_origin(annotation) is Sequence:
            raise TypeError("typing.Sequence is not a CNTK type: use cntk.layers.typing.Sequence")
        return annotation if isinstance(annotation, VariableType) else None

    @property
    def shape_is_known(self) -> bool:
        return bool(self.get("shape", UNKNOWN_SHAPE) != UNKNOWN_SHAPE)

    def __call__(self) -> NoReturn:
        raise TypeError(f"{self} is a type and cannot be called: make a variable with input_variable(**type)")

    def __str__(self) -> str:
        axes, dtype = self.get("dynamic_axes", ()), self.get("dtype")
        precision = f"np.{np.dtype(dtype).name}" if dtype else "float"
        if not self.shape_is_known:
            text = "tensor"
        elif self.shape == ():
            text = precision
        else:
            parts = [precision] * (precision in ("np.float16", "np.float64")) + [str(n) for n in self.shape]
            text = f"{'Sparse' if self.get('is_sparse') else '' if axes else 'Parameter'}Tensor[{','.join(parts)}]"
        for axis in reversed(axes):
            if axis != BATCH:
                text = (
                    f"Sequence[{text}]" if axis in (SEQUENCE, *UNKNOWN_AXES) else f"SequenceOver[{axis.name}][{text}]"
                )
        return text
