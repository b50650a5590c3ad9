import numpy as np
import pytest

import cntk as C
from cntk.layers.typing import ParameterTensor, Sequence, SequenceOver, Signature, SparseTensor, Tensor, tensor


@pytest.mark.parametrize(
    ("declared", "text"),
    [
        (Tensor[3, 4], "Tensor[3,4]"),
        (Tensor[np.float64, 3], "Tensor[np.float64,3]"),
        (Tensor[3], "Tensor[3]"),  # in CNTK, the float64 above would stick
        (Tensor[()], "float"),
        (ParameterTensor[2], "ParameterTensor[2]"),
        (Sequence[tensor], "Sequence[tensor]"),
        (Sequence[float], "Sequence[float]"),
        (SequenceOver[C.Axis("words")][SparseTensor[9]], "SequenceOver[words][SparseTensor[9]]"),
    ],
)
def test_types_print_as_they_are_written(declared, text):
    assert str(declared) == text


def test_a_type_makes_an_input():
    x = C.input_variable(**Sequence[SparseTensor[np.float64, 9]])
    assert (x.shape, x.dtype, x.is_sparse, len(x.dynamic_axes)) == ((9,), np.float64, True, 2)


def test_signature_by_position_and_name():
    @C.Function
    @Signature(Tensor[2], y=Sequence[Tensor[2]])
    def add(x, y):
        return x + y

    assert add([[1, 2]], [np.ones((2, 2))])[0].tolist() == [[2, 3], [2, 3]]


def test_refusals():
    def annotated(x: Tensor[1]):
        return x

    with pytest.raises(TypeError, match="cannot be sequences"):
        Sequence[Sequence[float]]
    with pytest.raises(TypeError, match="need a type"):
        Sequence[3]
    with pytest.raises(TypeError, match="missing"):
        Signature(Tensor[1])(lambda x, y: x + y)
    with pytest.raises(ValueError, match="already"):
        Signature(Tensor[1])(annotated)
