import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cntk as C


def test_uniform_values_come_from_the_standard_twister():
    # The C++ standard fixes the 10,000th output of mt19937_64 for its default seed.
    values = C.parameter(10_000, C.uniform(1, seed=5489), np.float64).value
    assert values[-1] == 9981545732273789042 / 2**64 * 2 - 1


def test_glorot_uniform_gives_the_bits_of_cntk():
    expected = [[0.37916622, -1.0111077, -0.60186267], [0.38544813, -0.89746124, -0.88436943]]
    assert_array_equal(C.parameter((2, 3), C.glorot_uniform(seed=5)).value, np.float32(expected))


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        (C.normal(0.3, seed=4), [0.24661604, -0.1359943, -0.1436146]),
        (C.truncated_normal(0.7, seed=9), [0.66664225, -0.9656498, 0.62854135]),
    ],
)
def test_normal_values_are_those_of_cntk(init, expected):
    assert_allclose(C.parameter(120_000, init).value[[0, 1, -1]], expected, rtol=1e-7)


def test_open_seeds_count_up_unless_fixed():
    def draw(seed=None):
        return C.parameter(4, C.uniform(1, seed)).value.tolist()

    C.cntk_py.set_fixed_random_seed(3)
    fixed = [draw(), draw()]
    C.cntk_py.reset_random_seed(7)
    assert [*fixed, draw(), draw()] == [draw(3), draw(3), draw(7), draw(8)]


@pytest.mark.parametrize(
    ("init", "variance"),
    [
        (C.xavier(), 1 / 2000),
        (C.he_uniform(output_rank=2), 2 / 200),
        (C.he_normal(output_rank=-1, filter_rank=1), 2 / 400),
        (C.glorot_normal(2, output_rank=-1, filter_rank=1), 4 * 2 / (400 + 8000)),
        (C.normal(0.5), 0.25),
        (C.truncated_normal(1), 0.7737),
    ],
)
def test_spread(init, variance):
    C.cntk_py.reset_random_seed(0)
    assert_allclose(C.parameter((200, 10, 40), init).value.var(), variance, rtol=0.03)


def test_bilinear():
    kernel = C.parameter((2, 2, 3, 3), C.bilinear(3, 3)).value
    assert_array_equal(kernel[1], [np.zeros((3, 3)), np.outer([0.5, 1, 0.5], [0.5, 1, 0.5])])
