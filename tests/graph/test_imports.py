"""What CNTK's tutorials and examples use beyond its documented API."""

import numpy as np
from numpy.testing import assert_array_equal

import _cntk_py
import cntk as C
from cntk.tests import test_utils


def test_the_tutorials_choose_their_device_by_the_environment(monkeypatch):
    chosen = []
    monkeypatch.setattr(test_utils, "try_set_default_device", chosen.append)
    monkeypatch.delenv("TEST_DEVICE", raising=False)
    test_utils.set_device_from_pytest_env()
    monkeypatch.setenv("TEST_DEVICE", "cpu")
    test_utils.set_device_from_pytest_env()
    assert chosen == [C.cpu()]


def test_the_extension_module_has_the_settings():
    assert _cntk_py.set_fixed_random_seed is C.cntk_py.set_fixed_random_seed
    assert _cntk_py.set_computation_network_trace_level is C.debugging.set_computation_network_trace_level


def test_methods_of_the_binding():
    x, data = C.input_variable(2, name="x"), np.ones((1, 2), np.float32)
    assert x.as_string() == "Input('x', [#], [2])"
    assert C.relu(x, "y").as_string() == "Composite(ReLU): Input('x', [#], [2]) -> Output('y', [#], [2])"
    twin = C.Value(C.NDArrayView.from_dense(data, borrow=True)).deep_clone()
    data += 1
    assert_array_equal(twin.asarray(), [[1, 1]])
