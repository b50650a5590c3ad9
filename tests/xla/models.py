"""Small models and their data."""

import numpy as np
import scipy.sparse

import cntk as C
from reknit.backends import gpus


def place(parameter):
    """The number of the GPU that alone has the parameter's value, or None."""
    array = parameter.storage._ahead
    return None if array is None else gpus.jax_devices().index(*array.devices())


def tagger():
    C.cntk_py.reset_random_seed(1)
    x, y = C.sequence.input_variable(30, is_sparse=True), C.sequence.input_variable(3)
    layers = [C.layers.Embedding(4), C.layers.Recurrence(C.layers.GRU(5)), C.layers.Dense(3)]
    z = C.layers.Sequential(layers)(x)
    loss = C.cross_entropy_with_softmax(z, y)
    return C.Trainer(z, (loss, loss), [C.adam(z.parameters, 0.1, 0.9)]), x, y


def minibatch(rng, x, y, lengths):
    words = [scipy.sparse.csr_matrix(np.eye(30, dtype=np.float32)[rng.integers(30, size=n)]) for n in lengths]
    return {x: words, y: [np.eye(3, dtype=np.float32)[rng.integers(3, size=n)] for n in lengths]}


def regression():
    x, w = C.input_variable(2), C.parameter(2, 1)
    loss = C.reduce_sum(C.square(x * w))
    return C.Trainer(loss, (loss, loss), [C.sgd([w], 0.1)]), w, {x: np.ones((3, 2), np.float32)}
