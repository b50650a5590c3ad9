"""One small model for each operation and layer. This file also runs on the real CNTK 2.7, under Python 3.6."""

import zlib

import numpy as np
import scipy.sparse

import cntk as C
from cntk import layers as L

LENGTHS = (4, 2, 3)


def x(*shape, name="x", **options):
    return C.input_variable(shape or (2, 3), name=name, **options)


def y(*shape):
    return x(*shape, name="y")


def s(*shape, name="s", **options):
    return C.sequence.input_variable(shape or (3,), name=name, **options)


def t(*shape):
    return s(*shape, name="t")


def image():
    return x(4, 6, 7)


def values(*shape):
    return np.random.RandomState(len(shape)).uniform(0.1, 0.9, shape).astype(np.float32)


def w(*shape):
    return C.parameter(init=values(*shape))


def flags():
    """True for the first frame of each sequence, and for some others."""
    frames = s(1, name="flags")
    return C.greater(C.sequence.is_first(frames) + frames, 0.5)


def labels(size=3):
    return x(size, name="onehot")


def indices(*shape):
    return C.floor(y(*shape) * 2)


def loop():
    state = C.placeholder()
    total = C.tanh(C.times(state, w(3, 3)) + s(), name="total")
    return total.replace_placeholders({state: C.sequence.past_value(total, w(3)).output})


def two_output_block():
    a, b = C.placeholder(), C.placeholder()
    block = C.as_block(C.combine([a * w(3), a + b]), [(a, x()), (b, y())], "Pair", "pair")
    return block.outputs[0] - block.outputs[1]


def shared_layer():
    layer = L.Dense(3, activation=C.tanh)
    return layer(layer(x(3)))


def normalized(operand, size, spatial):
    statistics = [C.constant(values(size)), C.constant(values(size) + 1)]
    return C.batch_normalization(operand, w(size), w(size), *statistics, spatial, running_count=C.constant(5))


def unpooled():
    operand = x(2, 4, 6)
    return C.unpooling(C.pooling(operand, C.MAX_POOLING, (2, 3), (2, 3)), operand, C.MAX_UNPOOLING, (2, 3), (2, 3))


def scattered():
    condition = flags()
    return C.sequence.scatter(C.sequence.gather(s(), condition), condition)


def cropped():
    operand = x(1, 8, 8)
    return C.crop_automatic(operand, C.pooling(operand, C.MAX_POOLING, (3, 3)))


def attention():
    memory = s(4, sequence_axis=C.Axis("memory"))
    return L.AttentionModel(5)(memory, t(3))


def unfolded():
    return L.UnfoldFrom(lambda state: C.tanh(state + 1), length_increase=2)(C.constant(values(3)), s())


def combined():
    operand = x()
    return C.combine([C.exp(operand, name="a"), C.tanh(operand, name="b")])


UNARY = """abs acos asin asinh atan atanh ceil cos cosh element_not elu exp floor hardmax leaky_relu log log_softmax
    negate ones_like reciprocal relu round selu sigmoid sin sinh softmax softplus softsign sqrt square stop_gradient tan
    tanh zeros_like alias flatten swapaxes argmax argmin unpack_batch reduce_sum reduce_mean reduce_max reduce_min
    reduce_prod reduce_log_sum_exp reduce_l1 reduce_l2 reduce_sum_square dropout"""
BINARY = """plus minus element_times element_divide element_max element_min element_and element_or element_xor equal
    not_equal less less_equal greater greater_equal log_add_exp pow squared_error binary_cross_entropy cosine_distance
    splice mean sum"""
SEQUENCE = "first last is_first is_last past_value future_value reduce_sum reduce_max softmax"

MODELS = {name: lambda name=name: getattr(C, name)(x()) for name in UNARY.split()}
MODELS.update({name: lambda name=name: getattr(C, name)(x(), y()) for name in BINARY.split()})
MODELS.update({"sequence_" + name: lambda name=name: getattr(C.sequence, name)(s()) for name in SEQUENCE.split()})
MODELS.update(
    broadcast=lambda: x() + w(3) * w(2, 1),
    clip=lambda: C.clip(x(), 0.3, 0.6),
    element_select=lambda: C.element_select(C.greater(x(name="c"), 0.5), x(), y()),
    hard_sigmoid=lambda: C.hard_sigmoid(x(), 0.3, 0.6),
    param_relu=lambda: C.param_relu(w(3), x() - 0.5),
    elu_alpha=lambda: C.elu(x() - 0.5, 0.3),
    softmax_axis=lambda: C.softmax(x(), axis=0),
    log_softmax_axis=lambda: C.log_softmax(x(), axis=1),
    cast=lambda: C.cast(x(), np.float64),
    float64=lambda: C.tanh(x(dtype=np.float64) * 0.1),
    eye_like=lambda: C.eye_like(x(3), sparse_output=False),
    times=lambda: C.times(x(), w(3, 4)),
    times_ranks=lambda: C.times(x(), w(2, 3, 4, 5), output_rank=2),
    times_sparse=lambda: C.times(s(5, is_sparse=True), w(5, 2)),
    times_over_time=lambda: C.times(s(1), t(3), 1, C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK),
    times_transpose=lambda: C.times_transpose(x(3), w(4, 3)),
    reshape=lambda: C.reshape(x(), (3, -1)),
    reshape_part=lambda: C.reshape(x(2, 6, 5), (3, 2), 1, 2),
    reshape_free=lambda: C.reshape(x(C.FreeDimension, 6), (3, 2), 1, 2),
    transpose=lambda: C.transpose(x(2, 3, 4), (1, 2, 0)),
    swapaxes_far=lambda: C.swapaxes(x(2, 3, 4), 0, -1),
    slice=lambda: C.slice(x(), 1, 1, 3),
    slice_axes=lambda: C.slice(x(4, 5, 3), [0, 1], [1, -4], [3, 0], [1, 2]),
    slice_backward=lambda: C.slice(x(6), 0, 0, 6, -2),
    splice_first=lambda: C.splice(x(), y(1, 3), axis=0),
    splice_new=lambda: C.splice(x(), y(), axis=C.Axis.new_leading_axis()),
    splice_beyond=lambda: C.splice(x(), y(), axis=-3),
    squeeze=lambda: C.squeeze(x(1, 3, 1)),
    squeeze_axis=lambda: C.squeeze(x(1, 3, 1), 0),
    expand_dims=lambda: C.expand_dims(x(), 1),
    pad=lambda: C.pad(x(), [(1, 0), (2, 3)], constant_value=7),
    pad_reflect=lambda: C.pad(x(), [(1, 0), (2, 1)], C.ops.REFLECT_PAD),
    pad_symmetric=lambda: C.pad(x(), [(1, 0), (2, 1)], C.ops.SYMMETRIC_PAD),
    crop_manual=lambda: C.crop_manual(x(1, 5, 6), y(1, 2, 3), 2, 1),
    crop_automatic=cropped,
    depth_to_space=lambda: C.depth_to_space(x(4, 2, 3), 2),
    space_to_depth=lambda: C.space_to_depth(x(1, 4, 6), 2),
    one_hot=lambda: C.one_hot(indices(2), 3),
    one_hot_axis=lambda: C.one_hot(indices(2), 3, axis=0),
    one_hot_sparse=lambda: C.times(C.one_hot(indices(2), 3, sparse_output=True), w(3, 2)),
    gather=lambda: C.gather(w(2, 3), indices(4)),
    gather_axis=lambda: C.gather(w(3, 2), indices(4), axis=1),
    top_k=lambda: C.top_k(x(), 2),
    top_k_axis=lambda: C.top_k(x(4, 3), 2, axis=0),
    reduce_axis=lambda: C.reduce_sum(x(), 0),
    reduce_axes=lambda: C.reduce_mean(x(2, 3, 4), [0, -1]),
    reduce_dropping=lambda: C.reduce_max(x(), 1, keepdims=False),
    reduce_batch=lambda: C.reduce_mean(x(), C.Axis.default_batch_axis()),
    reduce_all=lambda: C.reduce_sum(s(), C.Axis.all_axes()),
    reduce_square_dropping=lambda: C.reduce_sum(x(3, 3), 1, keepdims=False),
    reduce_l2_dropping=lambda: C.reduce_l2(x(3, 3, 3), [0, 2], keepdims=False),
    reduce_mixed=lambda: C.reduce_sum(x(), [C.Axis.default_batch_axis(), 0]),
    getitem=lambda: x(4, 5, 3)[1, ..., 1:],
    getitem_list=lambda: x(4, 5)[[0, 2]],
    slice_free=lambda: C.slice(x(C.FreeDimension, 3), 0, 1, 0),
    flatten_axis=lambda: C.flatten(x(2, 3, 4), 2),
    expand_last=lambda: C.expand_dims(x(), -1),
    batch_with_sequence=lambda: C.element_select(C.greater(s(), 0.5), C.sequence.broadcast_as(x(3), s(name="t")), 0),
    past_of_batch=lambda: C.sequence.past_value(s(), x(3)),
    sequence_middle=lambda: C.sequence.slice(s(), 1, 2),
    sequence_tail=lambda: C.sequence.slice(s(), -2, 0),
    sequence_sum_sparse=lambda: C.times(C.sequence.last(s(5, is_sparse=True)), w(5, 2)),
    cross_entropy_sparse=lambda: C.cross_entropy_with_softmax(x(3), x(3, name="y", is_sparse=True)),
    error_axis=lambda: C.classification_error(x(), y(), axis=0),
    convolution_free=lambda: C.convolution(w(2, 4, 2, 2), x(4, C.FreeDimension, 3), auto_padding=[False, True, True]),
    convolution_sequential=lambda: C.convolution(w(2, 3, 2), s(), auto_padding=[False, True], sequential=True),
    argmax_axis=lambda: C.argmax(x(), 0),
    to_batch=lambda: C.to_batch(C.unpack_batch(x()) * 2),
    assign=lambda: C.assign(w(3), C.constant(values(3) + 1)),
    image_scaler=lambda: C.image_scaler(x(2, 3, 4), 2.0, [1.0, 3.0]),
    per_dim_normalize=lambda: C.per_dim_mean_variance_normalize(x(3), C.constant(values(3)), C.constant(values(3))),
    mean_variance_normalization=lambda: C.mean_variance_normalization(image()),
    local_response_normalization=lambda: C.local_response_normalization(image(), 1, 1.0, 0.1, 0.75),
    batch_normalization=lambda: normalized(x(3), 3, False),
    batch_normalization_spatial=lambda: normalized(image(), 4, True),
    convolution=lambda: C.convolution(w(2, 4, 3, 2), image(), auto_padding=[False, True, True]),
    convolution_strided=lambda: C.convolution(w(2, 4, 3, 2), image(), (4, 2, 3), auto_padding=[False, False, True]),
    convolution_grouped=lambda: C.convolution(w(6, 2, 3, 3), image(), auto_padding=[False, True, True], groups=2),
    convolution_flat=lambda: C.convolution(w(2, 3, 2), x(5, 6), auto_padding=[False], reduction_rank=0),
    convolution_transpose=lambda: C.convolution_transpose(w(4, 2, 3, 2), image(), (2, 1), auto_padding=[False]),
    convolution_output_shape=lambda: C.convolution_transpose(
        w(4, 2, 3, 3), image(), (2, 2), auto_padding=[False, True, True], output_shape=(2, 12, 14)
    ),
    pooling=lambda: C.pooling(image(), C.MAX_POOLING, (2, 3), (2, 1)),
    pooling_padded=lambda: C.pooling(image(), C.AVG_POOLING, (3, 2), (1, 2), [False, True, True], include_pad=True),
    pooling_ceil=lambda: C.pooling(image(), C.MAX_POOLING, (3, 2), (2, 2), ceil_out_dim=True),
    unpooling=unpooled,
    roipooling=lambda: C.roipooling(image(), y(1, 4) * 0 + np.float32([0, 1, 5, 4]), C.MAX_POOLING, (2, 3), 1.0),
    cross_entropy=lambda: C.cross_entropy_with_softmax(x(3), labels()),
    cross_entropy_axis=lambda: C.cross_entropy_with_softmax(x(), y(), axis=0),
    classification_error=lambda: C.classification_error(x(3), labels()),
    classification_top=lambda: C.classification_error(x(4), labels(4), topN=2),
    weighted_cross_entropy=lambda: C.weighted_binary_cross_entropy(x(1), y(1), x(1, name="weight")),
    negative_samples=lambda: C.cosine_distance_with_negative_samples(x(3), y(3), 1, 2),
    fmeasure=lambda: C.fmeasure(x(), y()),
    lambda_rank=lambda: C.lambda_rank(x(1), x(1, name="descending"), C.ones_like(x(1, name="group"))),
    ndcg_at_1=lambda: C.ndcg_at_1(x(1), y(1), C.ones_like(x(1, name="group"))),
    edit_distance=lambda: C.edit_distance_error(s(), t(), 1, 2, 3, True, [1]),
    forward_backward=lambda: C.forward_backward(C.labels_to_graph(C.hardmax(s() * np.float32([1, 1, 0]))), t(), 2),
    sequence_slice=lambda: C.sequence.slice(s(), 1, 0),
    sequence_delay=lambda: C.sequence.delay(s(), 0.5, -2),
    sequence_where=lambda: C.sequence.where(flags()),
    sequence_gather=lambda: C.sequence.gather(s(), flags()),
    sequence_scatter=scattered,
    sequence_broadcast_as=lambda: C.sequence.broadcast_as(x(2), s()),
    sequence_unpack=lambda: C.sequence.unpack(s(), -1),
    sequence_unpack_alone=lambda: C.sequence.unpack(s(), -1, no_mask_output=True),
    to_sequence=lambda: C.to_sequence(x(4, 2)),
    to_sequence_lengths=lambda: C.to_sequence(x(4, 2), C.reshape(C.ceil(x(1, name="descending") * 4), ())),
    to_sequence_like=lambda: C.to_sequence_like(x(4, 2), s()),
    reconcile=lambda: C.reconcile_dynamic_axes(s(sequence_axis=C.Axis("other")), t()),
    loop=loop,
    block=two_output_block,
    combine=combined,
    shared_layer=shared_layer,
    Dense=lambda: L.Dense(4, activation=C.relu, name="dense")(x()),
    Embedding=lambda: L.Embedding(2)(s(5, is_sparse=True)),
    Convolution1D=lambda: L.Convolution1D(3, 2, strides=2)(x(2, 7)),
    Convolution2D=lambda: L.Convolution2D((3, 2), 2, pad=True)(image()),
    Convolution3D=lambda: L.Convolution3D((2, 2, 3), 2)(x(1, 3, 4, 5)),
    ConvolutionSequential=lambda: L.Convolution(2, 2, sequential=True, pad=True)(s()),
    SequentialConvolution=lambda: L.SequentialConvolution((2, 2), 2, pad=True)(s(2, 3)),
    ConvolutionTranspose=lambda: L.ConvolutionTranspose2D((3, 2), 2, strides=2)(image()),
    MaxPooling=lambda: L.MaxPooling((2, 3), 2, pad=True)(image()),
    AveragePooling=lambda: L.AveragePooling((2, 3))(image()),
    GlobalMaxPooling=lambda: L.GlobalMaxPooling()(image()),
    GlobalAveragePooling=lambda: L.GlobalAveragePooling()(image()),
    Dropout=lambda: L.Dropout(0.3)(x()),
    Activation=lambda: L.Activation(C.tanh)(x()),
    Label=lambda: L.Label("here")(x()),
    BatchNormalization=lambda: L.BatchNormalization(map_rank=1)(image()),
    LayerNormalization=lambda: L.LayerNormalization()(x(5)),
    Stabilizer=lambda: L.Stabilizer()(x()),
    ResNetBlock=lambda: L.ResNetBlock(L.Dense(3))(x(3)),
    LSTM=lambda: L.Recurrence(L.LSTM(2, 3, use_peepholes=True), return_full_state=True)(s()),
    GRU=lambda: L.Recurrence(L.GRU(2), go_backwards=True)(s()),
    RNNStep=lambda: L.Fold(L.RNNStep(2))(s()),
    RecurrenceFrom=lambda: L.RecurrenceFrom(L.GRU(2))(x(2), s()),
    UnfoldFrom=unfolded,
    MaxUnpooling=lambda: (lambda a: L.MaxUnpooling((2, 2), 2)(L.MaxPooling((2, 2), 2)(a), a))(x(2, 4, 6)),
    ConvolutionFlat=lambda: L.Convolution((2, 2), 3, reduction_rank=0)(x(4, 5)),
    DenseMapRank=lambda: L.Dense((2, 2), map_rank=1)(x(2, 3, 4)),
    StabilizedGRU=lambda: L.Fold(L.GRU(2, enable_self_stabilization=True), go_backwards=True)(s()),
    Bidirectional=lambda: L.Sequential([(L.Recurrence(L.LSTM(2)), L.Recurrence(L.LSTM(2), True)), C.splice])(s()),
    Delay=lambda: L.Delay(2, 0.5)(s()),
    PastValueWindow=lambda: L.PastValueWindow(3, axis=-2)(s()),
    AttentionModel=attention,
)

#: Models whose values CNTK cannot compute on a CPU, or which are random: only their shapes can be compared.
SHAPES_ONLY = {
    "optimized_rnnstack": lambda: C.optimized_rnnstack(
        s(), C.parameter((-1, -1), C.glorot_uniform()), 2, 2, True, "gru"
    ),
    "convolution_dilated": lambda: C.convolution(w(2, 4, 2, 2), image(), auto_padding=[False], dilation=(1, 2, 3)),
    "random_sample": lambda: C.times(C.random_sample(w(5), 3, False, seed=3), w(5, 2)),
    "random_inclusion": lambda: C.random_sample_inclusion_frequency(w(5), 3, False),
    "random_uniform": lambda: C.random.uniform((2, 3), low=1, high=2, seed=5),
    "random_normal_like": lambda: C.random.normal_like(x(), 1, 2),
    "random_gumbel": lambda: C.random.gumbel((2,)),
    "random_bernoulli": lambda: C.random.bernoulli((2,), mean=0.3),
    "nce_loss": lambda: C.nce_loss(w(5, 3), w(5, 1), x(3), x(5, name="y", is_sparse=True), C.constant(values(5)), 2),
}


def feed(model):
    """The same three samples or sequences for an input of the same name, on either implementation."""
    data = {}
    for variable in model.arguments:
        random = np.random.RandomState(zlib.crc32(variable.name.encode()))
        shape = tuple(2 if size < 0 else size for size in variable.shape)
        rows = [(length,) for length in LENGTHS] if len(variable.dynamic_axes) == 2 else [()] * len(LENGTHS)
        items = [random.uniform(0.05, 0.95, row + shape).astype(variable.dtype) for row in rows]
        if variable.name == "descending":
            items = [np.full(shape, value, variable.dtype) for value in (0.9, 0.6, 0.2)]
        if variable.is_sparse or variable.name == "onehot":
            items = [np.eye(shape[-1], dtype=variable.dtype)[item.argmax(-1)] for item in items]
        if len(variable.dynamic_axes) == 2:
            data[variable] = [scipy.sparse.csr_matrix(item) for item in items] if variable.is_sparse else items
        else:
            data[variable] = scipy.sparse.csr_matrix(np.stack(items)) if variable.is_sparse else np.stack(items)
    return data


def results(model):
    """Each output as one array, with any sequences end to end."""
    _, computed = model.forward(feed(model), model.outputs)
    return [
        np.concatenate(list(computed[output])) if len(output.dynamic_axes) == 2 else np.asarray(computed[output])
        for output in model.outputs
    ]


def summary(name, model):
    """What two implementations must agree on."""
    return results(model) if name in MODELS else [np.array(output.shape) for output in model.outputs]


def recorded(path):
    with np.load(str(path)) as arrays:
        return [arrays[key] for key in sorted(arrays.files)]


def compare(arrays, path):
    wanted = recorded(path)
    assert [array.shape for array in arrays] == [array.shape for array in wanted]
    for got, expected in zip(arrays, wanted):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
