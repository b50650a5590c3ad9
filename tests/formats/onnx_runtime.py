"""Runs a saved model in ONNX Runtime on the data that `Function.eval` takes."""

import numpy as np
import onnx
import pytest

import cntk as C


def session(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def run(path, data):
    """The outputs in order, with a list for each that has sequences. Padding is NaN, so that any use of it shows."""
    body, feed, lengths = onnx.load(path, load_external_data=False).graph, {}, {}
    dims = {x.name: x.type.tensor_type.shape.dim for x in (*body.input, *body.output)}
    for name, value in data.items():
        if isinstance(value, list):
            counts = lengths[f"{dims[name][1].dim_param}_lengths"] = np.array([len(sequence) for sequence in value])
            padded = np.full((len(value), counts.max(), *value[0].shape[1:]), np.nan, value[0].dtype)
            padded[np.arange(counts.max()) < counts[:, None]] = np.concatenate(value)
            value = padded
        feed[name] = value
    feed.update({name: counts for name, counts in lengths.items() if name in dims})
    results = dict(zip((x.name for x in body.output), session(path).run(None, feed)))
    lengths.update({name: results.pop(name) for name in list(results) if name.endswith("_lengths")})
    return [
        [rows[:n] for rows, n in zip(value, lengths[f"{dims[name][1].dim_param}_lengths"], strict=True)]
        if [dim.denotation for dim in dims[name][1:2]] == ["DATA_TIME"]
        else value
        for name, value in results.items()
    ]


def evaluate(function, data):
    """Like `run`, for a function."""
    results = function.eval({x: data[x.name] for x in function.arguments}, function.outputs)
    return [results[x] for x in function.outputs] if isinstance(results, dict) else [results]


def assert_close(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    else:
        np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-5, strict=True)


def assert_survives(function, path, *batches):
    """ONNX Runtime, and the model that is read back, both compute what `function` does."""
    function.save(path, format=C.ModelFormat.ONNX)
    onnx.checker.check_model(path, full_check=True)
    loaded = C.load_model(path)
    for data in batches:
        expected = evaluate(function, data)
        assert_close(run(path, data), expected)
        assert_close(evaluate(loaded, data), expected)
    return loaded
