"""Random tensors, dropout, sampled classes and the losses that are built on them."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import cntk as C

WEIGHTS = np.array([1, 0, 2, 3, 0, 4, 10], np.float32)


@pytest.mark.parametrize(
    ("name", "arguments", "distribution"),
    [
        ("uniform", (-1, 3), scipy.stats.uniform(-1, 4)),
        ("normal", (2, 3), scipy.stats.norm(2, 3)),
        ("gumbel", (1, 2), scipy.stats.gumbel_r(1, 2)),
    ],
)
def test_distributions(name, arguments, distribution):
    alone = getattr(C.random, name)(4000, np.float64, *arguments, seed=1)
    like = getattr(C.random, f"{name}_like")(C.sequence.input_variable(10), *arguments, seed=2)
    for values in (alone.eval(), alone.eval(), np.concatenate(like.eval([np.zeros((n, 10)) for n in (300, 100)]))):
        assert scipy.stats.kstest(values.ravel(), distribution.cdf).pvalue > 0.001


def test_a_seed_repeats_and_a_call_does_not():
    first, second = (C.random.bernoulli(4000, mean=0.3, seed=5) for _ in range(2))
    values = first.eval()
    assert values.mean() == pytest.approx(0.3, abs=0.03)
    assert (values == second.eval()).all()
    assert (values != first.eval()).any()


def test_dropout_acts_only_in_training():
    x, ones = C.input_variable(1000, needs_gradient=True), np.ones((4, 1000), np.float32)
    dropped = C.dropout(x, 0.75, seed=1)
    gradient, value = dropped.grad(ones, outputs=[dropped.output])
    assert set(value.flat) == {0, 4}
    assert value.mean() == pytest.approx(1, abs=0.1)
    assert (gradient == value).all()
    assert (dropped.eval(ones) == 1).all()


def test_sampling_with_duplicates_follows_the_weights():
    counts = C.reduce_sum(C.random_sample(WEIGHTS, 5000, True, seed=1), 0).eval().ravel()
    expected = C.random_sample_inclusion_frequency(WEIGHTS, 5000, True).eval()
    np.testing.assert_allclose(expected, 250 * WEIGHTS)
    np.testing.assert_allclose(counts, expected, rtol=0.15)


def test_sampling_with_duplicates_draws_the_classes_of_cntk():
    drawn = C.argmax(C.random_sample(np.arange(1, 50), 7000, True, seed=3), 1)
    assert [drawn.eval()[:4, 0].tolist() for _ in range(2)] == [[36, 21, 37, 28], [24, 32, 3, 47]]
    assert drawn.clone("share").eval()[:4, 0].tolist() == [29, 44, 34, 32]


def test_sampling_without_duplicates():
    drawn = C.reduce_sum(C.random_sample(WEIGHTS, 3, False, seed=1), 0)
    samples = np.concatenate([drawn.eval() for _ in range(300)])
    assert samples.max() == 1
    assert (samples.sum(axis=1) == 3).all()
    estimate = C.random_sample_inclusion_frequency(WEIGHTS, 3, False).eval()
    assert estimate.sum() == pytest.approx(3)
    np.testing.assert_allclose(samples.mean(axis=0), estimate, atol=0.1)


@pytest.mark.parametrize("duplicates", [True, False])
def test_nce_loss_learns_the_classes(duplicates):
    x, labels, identity = C.input_variable(8), C.input_variable(8, is_sparse=True), np.eye(8, dtype=np.float32)
    weights, biases = C.parameter((8, C.InferredDimension)), C.parameter((8, 1))
    loss = C.nce_loss(weights, biases, x, labels, np.arange(1, 9), 4, duplicates, seed=1)
    trainer = C.Trainer(None, loss, C.sgd(loss.parameters, 2.0))
    for _ in range(100):
        trainer.train_minibatch({x: identity, labels: scipy.sparse.csr_matrix(identity)})
    assert ((weights.value + biases.value).argmax(axis=0) == np.arange(8)).all()


def test_hierarchical_softmax_is_one_distribution():
    x, label = C.input_variable(3), C.input_variable(1)
    own, of_classes, of_labels = C.hierarchical_softmax_layer(x, label, 6)
    data = np.random.default_rng(0).normal(size=(6, 3))
    everything = C.splice(*of_labels).eval({x: data})
    np.testing.assert_allclose(everything.reshape(6, 3, 2).sum(axis=2), of_classes.eval({x: data}), rtol=1e-5)
    np.testing.assert_allclose(everything.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(own.eval({x: data, label: np.arange(6)[:, None]}).ravel(), everything.diagonal(), 1e-5)
