"""The v1 nodes that have no counterpart in the Python API, against their formulas."""

import itertools

import numpy as np
import pytest

import cntk as C
from cntk.formats.v1 import nodes

pytestmark = pytest.mark.usefixtures("reference_backend")
RANDOM = np.random.default_rng(0)
A, B, M = RANDOM.uniform(0.1, 1, 3), RANDOM.uniform(0.1, 1, 3), RANDOM.normal(size=(3, 3))


def run(type, attrs, *arrays):
    """Arrays are row-major, so a v1 matrix is passed transposed."""
    inputs = [C.constant(np.asarray(array, np.float64), dtype=np.float64) for array in arrays]
    return C.combine([nodes.build(type, attrs, inputs)]).eval()


def log_softmax(x):
    return x - np.log(np.exp(x).sum())


@pytest.mark.parametrize(
    ("type", "attrs", "inputs", "wanted"),
    [
        ("Times", {}, [np.ones((6, 2)), np.ones((2, 3))], [6, 6]),
        ("LookupTable", {}, [M, [0, 0, 1, 1, 0, 0]], [*M[2], *M[0]]),
        ("KhatriRaoProduct", {}, [A, B], np.kron(B, A)),
        ("DiagTimes", {}, [A, B], A * B),
        ("PerDimMeanVarNormalization", {}, [M[0], A, B], (M[0] - A) * B),
        ("PerDimMeanVarDeNormalization", {}, [M[0], A, B], M[0] / B + A),
        ("RowRepeat", {"numRepeats": 2}, [A], [*A, *A]),
        ("RowStack", {"axis": 2}, [A, B], [A, B]),
        ("Diagonal", {}, [M], np.diag(M)[:, None]),
        ("Reshape", {"shape": (3, 0)}, [M.ravel()], M),
        ("TransposeDimensions", {}, [A], A[:, None]),
        ("SumColumnElements", {}, [M], [M.sum()]),
        ("CrossEntropy", {}, [A, B], -A @ np.log(B)),
        ("MatrixL1Reg", {}, [M], np.abs(M).sum()),
        ("MatrixL2Reg", {}, [M], np.linalg.norm(M)),
        ("DummyCriterion", {}, [[7], A, B], 7),
        (
            "ClassBasedCrossEntropyWithSoftmax",
            {},
            [[2, 1, 1, 3], A, M, B],
            -log_softmax(M[1:] @ A)[1] - log_softmax(B)[1],
        ),
    ],
)
def test_a_node_follows_its_formula(type, attrs, inputs, wanted):
    np.testing.assert_allclose(run(type, attrs, *inputs), np.asarray(wanted, np.float64), strict=True)


@pytest.mark.parametrize("padded", [False, True])
def test_channels_last_convolution(padded):
    (width, height, channels), (across, down), strides = (5, 6, 2), (3, 2), (2, 1)
    image, weights = RANDOM.normal(size=(width, height, channels)), RANDOM.normal(size=(channels, across, down, 4))
    attrs = {"is2D": True, "imageLayout": 0, "kernelShape": (across, down, 1), "strides": (*strides, 1)}
    attrs |= {"mapCount": (4,), "autoPadding": (padded,)}
    got = run("Convolution", attrs, weights.reshape(-1, 4), image.reshape(height, width, channels))
    wanted = np.zeros((3, 6, 4) if padded else (2, 5, 4))
    for x, y, i, j in itertools.product(*map(range, (*wanted.shape[:2], across, down))):
        column, row = x * strides[0] + i - padded * (across // 2), y * strides[1] + j - padded * (down // 2)
        if 0 <= column < width and 0 <= row < height:
            wanted[x, y] += image[column, row] @ weights[:, i, j]
    np.testing.assert_allclose(got, wanted.reshape(wanted.shape[1], wanted.shape[0], 4))


@pytest.mark.parametrize(("type", "reduce"), [("MaxPooling", np.max), ("AveragePooling", np.mean)])
def test_planar_pooling_in_both_layouts(type, reduce):
    image = RANDOM.normal(size=(4, 4, 4))
    attrs = {"windowWidth": 2, "windowHeight": 2, "horizontalSubsample": 2, "verticalSubsample": 2}
    np.testing.assert_allclose(
        run(type, {**attrs, "imageLayout": 0}, image), reduce(image.reshape(2, 2, 2, 2, 4), (1, 3))
    )
    np.testing.assert_allclose(
        run(type, {**attrs, "imageLayout": 1}, image), reduce(image.reshape(4, 2, 2, 2, 2), (2, 4))
    )
