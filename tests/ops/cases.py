"""One table of cases for all operations. Run under CNTK 2.7, this file records their results in recorded.npz.

A case is a function whose parameters name the inputs that it needs.
"""

# ruff: noqa: C408

import inspect
import os
import zlib

import numpy as np

import cntk as C

RECORDED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "recorded.npz")
S, Axis = C.sequence, C.Axis
BATCH, LENGTHS = Axis.default_batch_axis(), (4, 2, 3)
PAD, VALID = [False, True, True], [False]

#: Random inputs with a gradient: their kind of dynamic axes, and their shape.
RANDOM = dict(
    u=("batch", (4,)),
    v=("batch", (4,)),
    one=("batch", (1,)),
    m=("batch", (3, 4)),
    column=("batch", (3, 1)),
    x=("batch", (2, 3, 4)),
    image=("batch", (4, 5, 6)),
    small=("batch", (2, 3, 3)),
    volume=("batch", (2, 3, 4, 3)),
    s=("sequence", (4,)),
    t=("sequence", (4,)),
    weight=("sequence", (1,)),
    frames=("sequence", (2, 3)),
    w=("parameter", (4, 2)),
    w3=("parameter", (3, 4, 2)),
    row=("parameter", (4,)),
    bias=("parameter", (4,)),
    k=("parameter", (2, 4, 3, 2)),
    k1=("parameter", (2, 4, 1, 1)),
    kg=("parameter", (4, 2, 3, 3)),
    k0=("parameter", (2, 2, 3)),
    k3=("parameter", (2, 2, 2, 3, 2)),
    kt=("parameter", (2, 3, 3, 2)),
    ks=("parameter", (3, 2, 2, 2)),
)
#: Inputs without a gradient: their kind and their data.
FIXED = dict(
    index=("batch", [[0, 2], [1, 1], [2, 0]]),
    label=("batch", np.eye(4)[[1, 3, 0]]),
    labels=("batch", np.eye(4)[np.array([[1, 3, 0], [2, 2, 1], [0, 0, 3]])]),
    flag=("sequence", [[[1], [0], [0], [1]], [[0], [1]], [[1], [1], [1]]]),
    repeats=("sequence", [[[2], [0], [0.5], [0.5]], [[0.4], [0.4]], [[1], [3], [0]]]),
    tokens=(
        "sequence",
        [np.eye(4)[[0, 0, 1, 1]] * [[2], [1], [2], [1]], 2 * np.eye(4)[[2, 0]], np.diag([2, 1, 2, 0])[:3]],
    ),
    length=("batch", [[2], [3], [1]]),
    gain=("batch", [[7], [3], [0]]),
    regions=("batch", [[[0, 0, 5, 4], [1, 2, 3, 4]], [[2, 1, 2, 1], [0, 3, 9, 9]], [[1, 1, 4, 3], [3, 0, 5, 2]]]),
)
#: Like RANDOM, with the ties and special values at which CNTK has habits of its own.
SPECIAL = dict(
    edges=("batch", [[-1, 0, 0.5, 1], [2, 2, -0.5, 1.5], [0, -2, 2.5, 1]]),
    plateau=("batch", [[[[1, 1, 0], [1, 0, 2], [0, 2, 2]]]] * 3),
)


def unpool(x, window, strides, pad=VALID):
    return C.unpooling(2 * C.pooling(x, C.MAX_POOLING, window, strides, pad), x, C.MAX_UNPOOLING, window, strides, pad)


def normalized(x, scale, bias, spatial):
    statistics = [C.constant(np.linspace(low, 1, 4).astype(x.dtype), dtype=x.dtype) for low in (-1, 0.5)]
    return C.batch_normalization(x, scale, bias, *statistics, spatial, running_count=C.constant(0, dtype=x.dtype))


def recurrence(s, delay):
    state = C.placeholder(s.shape, s.dynamic_axes)
    step = C.tanh(s + 0.5 * delay(state))
    return step.replace_placeholders({state: step.output})


def of_vector(function):
    return lambda u: function(u)


def of_pair(function):
    return lambda m, column: function(m, column)


def along(function, axis):
    return lambda x: function(x, axis)


UNARY = """
    abs acos asin asinh atan atanh ceil cos cosh element_not elu exp floor hardmax leaky_relu negate ones_like
    reciprocal relu round selu sigmoid sin sinh softplus softsign square tan tanh zeros_like alias
"""
BINARY = """
    element_and element_divide element_max element_min element_or element_times element_xor equal greater greater_equal
    less less_equal log_add_exp minus not_equal plus sum mean squared_error
"""
REDUCTIONS = """
    reduce_l1 reduce_l2 reduce_log_sum_exp reduce_max reduce_mean reduce_min reduce_prod reduce_sum reduce_sum_square
    argmax argmin softmax log_softmax
"""

#: Cases whose gradient is the derivative.
SMOOTH = {name: of_vector(getattr(C, name)) for name in UNARY.split()}
SMOOTH.update({name: of_pair(getattr(C, name)) for name in BINARY.split()})
SMOOTH.update({name + "_" + str(a): along(getattr(C, name), a) for name in REDUCTIONS.split() for a in (None, 1)})
SMOOTH.update(
    log=lambda u: C.log(u + 2),
    sqrt=lambda u: C.sqrt(u + 2),
    pow=lambda u, v: C.pow(u + 2, v),
    pow_of_negative=lambda u: C.pow(u, 3),
    elu_alpha=lambda u: C.elu(u, 0.3),
    param_relu=lambda row, u: C.param_relu(row, u),
    softplus_steep=lambda u: C.softplus(u, 3),
    hard_sigmoid=lambda u: C.hard_sigmoid(u, 1.5, 0.4),
    clip=lambda u: C.clip(u, -0.3, 0.4),
    select=lambda u, v, label: C.element_select(label, u, v),
    plus_many=lambda u, v, row: C.plus(u, v, row, 1),
    sequence_plus_batch=lambda s, u: s + u,
    cast=lambda u: C.cast(C.cast(u, np.float64), u.dtype),
    times=lambda m, w: C.times(m, w),
    times_inner_axes=lambda x, w3: C.times(x, w3),
    times_outer_axes=lambda m, w3: C.times(C.swapaxes(m), w3, 2),
    times_per_sample=lambda m, x: C.times(m, C.swapaxes(C.reshape(x, (6, 4)))),
    times_over_time=lambda weight, s: C.times(weight, s, 1, -2),
    times_transpose=lambda m, w: C.times_transpose(m, C.swapaxes(w)),
    times_transpose_vectors=lambda u, v: C.times_transpose(u, v),
    reduce_dropping=lambda x: C.reduce_mean(x, [0, 2], keepdims=False),
    reduce_batch=lambda m: C.reduce_max(m, BATCH),
    reduce_batch_and_static=lambda m: C.reduce_mean(m, [BATCH, 1]),
    reduce_everything=lambda s: C.reduce_mean(s, Axis.all_axes()),
    reshape=lambda x: C.reshape(x, (4, -1)),
    reshape_part=lambda x: C.reshape(x, (2, 2), -1),
    reshape_middle=lambda x: C.reshape(x, (1, 3), 1, 2),
    squeeze=lambda column: C.squeeze(column),
    expand_dims=lambda m: C.expand_dims(m, 0),
    flatten=lambda x: C.flatten(x, 2),
    flatten_default=lambda x: C.flatten(x),
    flatten_negative=lambda x: C.flatten(x, -2),
    transpose=lambda x: C.transpose(x, (1, 2, 0)),
    slice=lambda x: C.slice(x, [0, 2], [1, -3], [2, 0], [1, 2]),
    slice_backward=lambda image: C.slice(image, 2, 1, 5, -2),
    splice=lambda m, u: C.splice(m, u, axis=0),
    splice_new_axis=lambda u, v: C.splice(u, v, axis=Axis.new_leading_axis()),
    pad=lambda m: C.pad(m, [(1, 0), (2, 3)], constant_value=7),
    pad_reflect=lambda m: C.pad(m, [(2, 1), (0, 3)], C.REFLECT_PAD),
    pad_symmetric=lambda m: C.pad(m, [(3, 1), (1, 2)], C.SYMMETRIC_PAD),
    one_hot=lambda index: C.one_hot(index, 3, axis=0),
    one_hot_outside=lambda index: C.one_hot(2 * index - 1, 3),
    embedding=lambda index, w: C.times(C.one_hot(index, 4, True), w),
    gather=lambda w, index: C.gather(w, index),
    top_k=lambda m: C.top_k(m, 2).outputs[0] * (1 + C.top_k(m, 2, 1).outputs[1]),
    top_k_axis=lambda m: C.combine(C.top_k(m, 2, 0).outputs[0]),
    eye_like=lambda u: C.eye_like(u, False),
    batch_round_trip=lambda m: C.to_batch(C.unpack_batch(m) * 2),
    depth_to_space=lambda image: C.depth_to_space(image, 2),
    space_to_depth=lambda image: C.space_to_depth(image[:, :4], 2),
    past_value=lambda s, u: S.past_value(s, u, 2),
    future_value=lambda s: S.future_value(s, 0.5),
    forward_recurrence=lambda s: recurrence(s, S.past_value),
    backward_recurrence=lambda s: recurrence(s, S.future_value),
    is_first_or_last=lambda s: S.is_first(s) + 2 * S.is_last(s),
    first=lambda s: S.first(s),
    last=lambda s: S.last(s),
    second=lambda s: S.slice(s, 1, 2),
    last_two=lambda s: S.slice(s, -2, 0),
    differences=lambda s: S.slice(s, 1, 0) - S.slice(s, 0, -1),
    where=lambda repeats: S.where(repeats),
    gather_frames=lambda s, t, flag: S.gather(s, flag) * S.gather(t, flag),
    repeat_frames=lambda s, repeats: S.gather(s, repeats),
    scatter_frames=lambda s, flag: S.scatter(C.exp(S.gather(s, flag)), flag),
    broadcast_as=lambda u, flag: S.broadcast_as(u, flag),
    sequence_sum=lambda frames: S.reduce_sum(frames),
    sequence_max=lambda frames: S.reduce_max(frames),
    sequence_softmax=lambda s: S.softmax(s),
    unpack=lambda s: S.unpack(s, -1, True),
    unpack_mask=lambda flag: C.combine(S.unpack(flag, 0).outputs[1]),
    unpack_and_reshape=lambda frames: C.reduce_sum(C.reshape(S.unpack(frames, 0, True), (-1, 2)), 0),
    to_sequence=lambda m, length: C.to_sequence(m, length),
    to_sequence_like=lambda s: C.to_sequence_like(S.unpack(s, 0, True) + 1, s) * s,
    convolution=lambda k, image: C.convolution(k, image, auto_padding=PAD),
    convolution_valid=lambda k, image: C.convolution(k, image, (4, 2, 1), auto_padding=VALID),
    convolution_strided=lambda k, image: C.convolution(k, image, (4, 2, 3), auto_padding=PAD),
    convolution_skipping=lambda k1, image: C.convolution(k1, image, (4, 3, 3), auto_padding=PAD),
    convolution_grouped=lambda kg, image: C.convolution(kg, image, auto_padding=PAD, groups=2),
    convolution_without_channels=lambda k0, m: C.convolution(k0, m, reduction_rank=0),
    convolution_3d=lambda k3, volume: C.convolution(k3, volume, auto_padding=[False, True, False, True]),
    convolution_sequential=lambda ks, frames: C.convolution(ks, frames, (2, 2, 1), auto_padding=VALID, sequential=True),
    transposed=lambda kt, small: C.convolution_transpose(kt, small, (2, 1), auto_padding=VALID),
    transposed_padded=lambda kt, small: C.convolution_transpose(kt, small, (2, 2), [True], PAD, (3, 6, 5)),
    transposed_without_channels=lambda k0, m: C.convolution_transpose(k0, m, auto_padding=VALID, reduction_rank=0),
    max_pooling=lambda image: C.pooling(image, C.MAX_POOLING, (3, 2), (2, 2), [True]),
    max_pooling_overhang=lambda image: C.pooling(image, C.MAX_POOLING, (2, 3), (2, 2), ceil_out_dim=True),
    average_pooling=lambda image: C.pooling(image, C.AVG_POOLING, (2, 2), (2, 2)),
    average_pooling_padded=lambda image: C.pooling(image, C.AVG_POOLING, (3, 3), (2, 2), [True]),
    average_pooling_with_zeros=lambda image: C.pooling(image, C.AVG_POOLING, (3, 3), 1, [True], include_pad=True),
    pooling_channels=lambda image: C.pooling(image, C.MAX_POOLING, (2, 1, 2), (2, 1, 2)),
    global_pooling=lambda image: C.pooling(image, C.AVG_POOLING, (-2,)),
    region_pooling=lambda image, regions: C.roipooling(image, regions, C.MAX_POOLING, (2, 3), 1.0),
    crop=lambda image, small: C.crop_manual(image, C.stop_gradient(0 * small), 2, 1),
    local_response=lambda image: C.local_response_normalization(image, 1, 1.0, 0.5, 0.75),
    mean_variance=lambda x: C.mean_variance_normalization(x),
    per_dimension=lambda u, row, bias: C.per_dim_mean_variance_normalize(u, row, bias),
    image_scaler=lambda x: C.image_scaler(x, 2.0, [1.0, 3.0]),
    cross_entropy=lambda u, label: C.cross_entropy_with_softmax(u, label),
    cross_entropy_soft=lambda u, v: C.cross_entropy_with_softmax(u, v),
    cross_entropy_axis=lambda m, labels: C.cross_entropy_with_softmax(m, labels, 0),
    binary_cross_entropy=lambda u, label: C.binary_cross_entropy(C.sigmoid(u), label),
    cosine=lambda s, t: C.cosine_distance(s, t),
    cosine_negative=lambda u, v: C.cosine_distance_with_negative_samples(u, v, 2, 2),
    fmeasure=lambda u, label: C.fmeasure(C.sigmoid(u), label, 2),
    ctc=lambda s, tokens: C.forward_backward(C.labels_to_graph(tokens), s, 3),
    classification_error=lambda u, label: C.classification_error(u, label),
    classification_error_axis=lambda m, labels: C.classification_error(m, labels, 1),
    classification_error_top=lambda u, label: C.classification_error(u, label, topN=2),
    edit_distance=lambda s, tokens: C.edit_distance_error(s, tokens, 2, 1, 1),
    edit_distance_squashed=lambda s, tokens: C.edit_distance_error(s, tokens, 1, 1, 1, True, [1]),
    ndcg=lambda one, gain: C.ndcg_at_1(one, gain, 0 * gain),
    unpooling=lambda image: unpool(image, (2, 2), (2, 2)),
)

#: Cases in which CNTK's value or gradient is a convention.
CONVENTIONS = dict(
    log_of_zero=lambda edges: C.log(edges),
    sqrt_of_negative=lambda edges: C.sqrt(edges),
    reciprocal_of_zero=lambda edges: C.reciprocal(edges),
    division_by_zero=lambda u, edges: u / edges,
    power_of_zero=lambda edges: C.pow(edges, -1),
    halves_round_up=lambda edges: C.round(edges),
    relu_at_zero=lambda edges: C.relu(edges),
    abs_at_zero=lambda edges: C.abs(edges),
    straight_through=lambda edges: C.straight_through_impl(edges),
    stop_gradient=lambda u: u * C.stop_gradient(u),
    clip_at_bounds=lambda edges: C.clip(edges, 0, 1),
    element_max_tie=lambda edges: C.element_max(edges, 1) + C.element_min(0, edges),
    reduce_max_tie=lambda plateau: C.reduce_max(plateau),
    argmax_tie=lambda plateau: C.argmax(plateau) + C.hardmax(plateau),
    pooling_tie=lambda plateau: C.pooling(plateau, C.MAX_POOLING, (2, 2)),
    unpooling_overlap=lambda small, image: C.unpooling(small[0], image[0, :4, :4], C.MAX_UNPOOLING, (2, 2)),
    weighted_cross_entropy=lambda one, gain: C.weighted_binary_cross_entropy(C.sigmoid(one), C.less(gain, 5), gain + 1),
    lambda_rank=lambda one, gain: C.lambda_rank(one, gain, 0 * gain),
    ctc_with_delay=lambda s, tokens: C.forward_backward(C.labels_to_graph(tokens), s, 3, 0),
    batch_normalization=lambda u, row, bias: normalized(u, row, bias, False),
    batch_normalization_spatial=lambda image, row, bias: normalized(image, row, bias, True),
)
#: The gradients that CNTK gets wrong, and that are therefore not recorded.
WRONG_IN_CNTK = {"tan/u", "pow/u", "pow/v", "unpooling/image", "unpooling_overlap/small"}
CASES = dict(SMOOTH, **CONVENTIONS)


def make_input(name, dtype):
    """A variable, and its data: an array, or a list of them for sequences."""
    if name in RANDOM:
        kind, shape = RANDOM[name]
        random = np.random.RandomState(zlib.crc32(name.encode()))
        leading = {"parameter": [()], "batch": [(len(LENGTHS),)], "sequence": [(n,) for n in LENGTHS]}[kind]
        data = [random.uniform(-0.9, 0.9, front + shape).astype(dtype) for front in leading]
    else:
        kind, given = FIXED.get(name) or SPECIAL[name]
        data = [np.array(part, dtype) for part in (given if kind == "sequence" else [given])]
    if kind == "parameter":
        return C.parameter(init=data[0], dtype=dtype, name=name), data[0]
    declare = S.input_variable if kind == "sequence" else C.input_variable
    return declare(data[0].shape[1:], dtype, name not in FIXED, name=name), data if kind == "sequence" else data[0]


def build(case, dtype=np.float32):
    """The function of a case, and the data of its inputs and parameters."""
    inputs = [make_input(name, dtype) for name in inspect.signature(case).parameters]
    return case(*(variable for variable, _ in inputs)), dict(inputs)


def joined(value):
    return np.concatenate(value) if isinstance(value, list) else np.asarray(value)


def feed(data):
    return {variable: value for variable, value in data.items() if not variable.is_parameter}


def seed_for(value):
    """An uneven gradient for an output."""
    if isinstance(value, list):
        return [seed_for(sequence) + i for i, sequence in enumerate(value)]
    return np.asarray(np.cos(np.arange(value.size)).reshape(value.shape), value.dtype)


def gradients(function, data):
    """The gradient of `sum(output * seed_for(output))` for each input that has one, by name."""
    state, values = function.forward(feed(data), function.outputs, set(function.outputs))
    wanted = {variable for variable in data if variable.needs_gradient}
    found = function.backward(state, {output: seed_for(value) for output, value in values.items()}, wanted)
    return {variable.name: joined(gradient) for variable, gradient in found.items()}


def record():
    results = {}
    for name, case in sorted(CASES.items()):
        function, data = build(case)
        results[name] = joined(function.eval(feed(data)))
        results[name + "/shape"] = np.array(function.shape, int)
        try:
            results.update({name + "/" + key: value for key, value in gradients(*build(case)).items()})
        except (RuntimeError, ValueError):
            print("CNTK has no gradient for", name)
    np.savez_compressed(RECORDED, **{key: results[key] for key in results if key not in WRONG_IN_CNTK})


if __name__ == "__main__":
    record()
