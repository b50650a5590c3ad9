"""Whole models against what CNTK 2.7 made of them: structure, initial weights, losses and results."""

import json

import numpy as np
import pytest
from layers import tutorials

RECORDED = json.loads(tutorials.RECORDED.read_text())


@pytest.mark.parametrize("name", tutorials.MODELS)
def test_model_matches_cntk(name):
    seen, recorded = tutorials.observe(name), RECORDED[name]
    assert seen["structure"] == recorded["structure"]
    for key, numbers in recorded["numbers"].items():
        np.testing.assert_allclose(seen["numbers"][key], numbers, rtol=1e-3, atol=2e-5, err_msg=key)
