"""Inference of shapes, and what the operations refuse."""

import numpy as np
import pytest
from ops.cases import BATCH, PAD, S, build, feed

import cntk as C

FREE = C.FreeDimension

#: Cases that cannot be built or, with the table's data, cannot be evaluated; and a part of the message.
REFUSED = [
    (lambda u, x: C.plus(u[:3], x), "do not broadcast"),
    (lambda w, m: C.times(m, C.swapaxes(w)), "needs"),
    (lambda u, one: C.cross_entropy_with_softmax(u, one), "needs"),
    (lambda m, column: C.cross_entropy_with_softmax(m, column), "same classes"),
    (lambda u: C.reshape(u, 5), "cannot be reshaped"),
    (lambda u: C.reshape(u, (3, -1)), "cannot be reshaped"),
    (lambda s: C.reshape(S.unpack(s, 0, True), (3, 4)), "free dimension has the wrong size"),
    (lambda s: S.unpack(s, 0, True) + np.ones((3, 4)), "free dimension has the wrong size"),
    (lambda m: C.squeeze(m, 0), "size 3"),
    (lambda u: C.slice(u, 0, 2, 9), "does not fit"),
    (lambda u: C.slice(u, 0, 2, 2), "is empty"),
    (lambda u: C.slice(u, 0, 0, 2, 0), "stride"),
    (lambda m: C.transpose(m, (0, 0)), "not a permutation"),
    (lambda u: C.pad(u, [(4, 0)], C.REFLECT_PAD), "to mirror"),
    (lambda u: C.reduce_sum(u, 1), "no axis 1"),
    (lambda s: C.reduce_sum(s, BATCH), "differ in length"),
    (lambda u: C.top_k(u, 5), "5 largest"),
    (lambda w, index: C.gather(w, index + 2), "out of range"),
    (lambda w, index: C.gather(w, index - 1), "out of range"),
    (lambda s: S.slice(s, 2, 3), "too short"),
    (lambda s, flag: S.last(S.gather(s, 1 - flag)), "too short"),
    (lambda s: S.slice(s, 2, 2), "none at all"),
    (lambda flag: S.where(flag - 1), "negative"),
    (lambda s: S.where(s), "one number per frame"),
    (lambda s, flag: S.gather(s, flag) + s, "do not match"),
    (lambda s, flag: C.reconcile_dynamic_axes(s, S.where(flag)), "differ in length"),
    (lambda m, length: C.to_sequence(m, length + 1), "exceeds"),
    (lambda u: S.unpack(u, 0), "sequence axis"),
    (lambda k, image: C.convolution(k, image, sharing=[False]), "sharing=False"),
    (lambda k, image: C.convolution(k, image, 0), "positive"),
    (lambda k, image: C.convolution(k, image, auto_padding=PAD, groups=2), "size 4"),
    (lambda k, small: C.convolution(k, small, auto_padding=PAD), "does not fit"),
    (lambda kt, small: C.convolution_transpose(kt, small, 1, [True], PAD, (3, 9, 9)), "output shape"),
    (lambda image: C.pooling(image, C.MAX_POOLING, (6, 6)), "does not fit"),
    (lambda image, small: C.crop_manual(image, small, 4, 0), "outside"),
    (lambda image, small: C.crop_automatic(image, small), "no common ancestor"),
    (lambda s, w: C.optimized_rnnstack(s, w, 2, 1), "64 elements"),
    (lambda s, tokens: C.forward_backward(0 * tokens + [2, 0, 0, 0], s, 3), "too few frames"),
    (lambda u: C.dropout(u, 1), "dropout rate"),
    (lambda row: C.random_sample(row - 1, 2, True), "negative"),
    (lambda u: C.random.uniform_like(u, 1, 1), "low < high"),
    (lambda row, u: C.assign(row, u), "dynamic axes"),
    (lambda row, w: C.assign(row, w), "cannot be assigned"),
    (lambda u: C.custom_proxy_op("other", 2, np.float32, u), "cannot be evaluated"),
]


@pytest.mark.parametrize(("case", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_refused(case, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        function, data = build(case)
        function.eval(feed(data))


@pytest.mark.parametrize(
    ("operation", "operand", "declared", "inferred", "result"),
    [
        (C.times, (2, 3), (-1, 5), (3, 5), (2, 5)),
        (lambda x, w: C.times(x, w, 1, 0), (2, 3), (-1, 5), (2, 3, 5), (5,)),
        (C.times_transpose, (3,), (5, -1), (5, 3), (5,)),
        (lambda x, w: C.convolution(w, x, 2), (4, FREE, 7), (6, -1, 3, 3), (6, 4, 3, 3), (6, FREE, 4)),
        (lambda x, w: C.convolution(w, x, groups=2), (4, 5), (6, -1, 3), (6, 2, 3), (6, 5)),
        (lambda x, w: C.convolution_transpose(w, x, 2), (4, 5), (-1, 6, 3), (4, 6, 3), (6, 9)),
        (lambda x, w: C.batch_normalization(x, w, w, w, w, True, running_count=0), (4, FREE), (-1,), (4,), (4, FREE)),
        (lambda x, w: C.splice(x[1:3] + w, x[-2:], axis=0), (FREE, 3), (-1,), (3,), (4, 3)),
    ],
)
def test_inferred_shapes(operation, operand, declared, inferred, result):
    parameter = C.parameter(declared)
    assert operation(C.input_variable(operand), parameter).shape == result
    assert parameter.shape == inferred


def test_assign_lands_after_every_read():
    a, b = C.parameter(2, 1), C.constant(5, 2)
    C.combine(C.assign(a, b), C.assign(b, a + 1)).eval()
    assert (a.value.tolist(), b.value.tolist()) == ([5, 5], [2, 2])


def test_automatic_crop_lines_images_up():
    x, data = C.input_variable((1, 7, 7)), np.arange(49, dtype=np.float32).reshape(1, 1, 7, 7)
    inner = C.relu(C.pooling(C.pooling(x, C.AVG_POOLING, (3, 3)), C.AVG_POOLING, (3, 1)))
    np.testing.assert_allclose(C.crop_automatic(x, inner).eval(data), inner.eval(data), rtol=1e-6)
