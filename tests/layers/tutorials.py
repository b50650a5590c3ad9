"""Models in the manner of CNTK's tutorials, which run unchanged on CNTK 2.7 and its Python 3.6.

Run under CNTK 2.7, this script rewrites tutorials.json with what it sees of each model.
"""

import json
import warnings
from pathlib import Path

import numpy as np

import cntk as C
from cntk import layers as L
from cntk.layers.typing import Sequence, SequenceOver, Tensor

RECORDED = Path(__file__).with_name("tutorials.json")
LENGTHS = [5, 7, 4]


def vector(*shape):
    return C.input_variable(shape, name="x")


def frames(*shape):
    return C.sequence.input_variable(shape, name="x")


def words(size):
    return C.sequence.input_variable(size, is_sparse=True, name="x")


def mlp():
    with L.default_options(init=L.glorot_uniform(), activation=C.relu):
        hidden = L.For(range(2), lambda i: L.Dense(6 - i, name="hidden" + str(i)))
        return L.Sequential([hidden, L.Label("features"), L.Dense(3, activation=None)])(vector(8) / 2)


def cnn():
    with L.default_options(activation=C.relu, pad=True):
        first = [L.Convolution2D((5, 5), 4, name="first_conv"), L.MaxPooling((3, 3), strides=(2, 2), pad=False)]
        second = [L.Convolution2D(3, 6, strides=2), L.AveragePooling((2, 2), strides=2)]
        return L.Sequential([first, second, L.Dense(3, activation=None, name="classify")])(vector(2, 13, 12))


def resnet():
    def convolve(x, size, filters, strides=1):
        convolved = L.Convolution(size, filters, pad=True, strides=strides, bias=False)(x)
        return L.BatchNormalization(map_rank=1, normalization_time_constant=64, use_cntk_engine=True)(convolved)

    x = C.relu(convolve(vector(3, 8, 8), (3, 3), 4))
    x = C.relu(L.ResNetBlock(lambda h: convolve(C.relu(convolve(h, (3, 3), 4)), (3, 3), 4))(x))
    x = C.relu(convolve(x, (3, 3), 6, 2) + convolve(x, (1, 1), 6, 2))
    return L.Dense(3)(L.GlobalAveragePooling(name="pool")(x))


def autoencoder():
    convolved = L.Convolution2D((3, 3), 2, pad=True, activation=C.tanh)(vector(1, 8, 8))
    restored = L.MaxUnpooling((2, 2), (2, 2))(L.MaxPooling((2, 2), (2, 2))(convolved), convolved)
    # CNTK's gradient of unpooling is wrong.
    return L.ConvolutionTranspose2D((3, 3), 1, pad=True, bias=False)(C.stop_gradient(restored) + convolved)


def gan():
    code = L.Sequential([L.Dense((3, 2, 2)), L.BatchNormalization(), L.Activation(C.relu)])(vector(5))
    fake = L.ConvolutionTranspose2D(3, 1, strides=2, pad=True, output_shape=(4, 4), activation=C.sigmoid)(code)
    real = C.input_variable((1, 4, 4), name="real")
    judge = L.Dense(1, activation=C.sigmoid)(C.leaky_relu(L.Convolution2D(3, 2, strides=2)(real), 0.2))
    return C.log(judge) + C.log(1 - judge.clone("share", {real: fake.output}))


def dqn():
    state = vector(4)
    online = L.Sequential([L.Dense(8, activation=C.tanh), L.Dense(2)])
    online.update_signature(Tensor[4])
    target = online.clone(C.CloneMethod.freeze)
    return online(state) - 0.9 * C.reduce_max(target(C.input_variable(4, name="next")), axis=0)


def tagger():
    with L.default_options(initial_state=0.1):
        model = L.Sequential([L.Embedding(5, name="embed"), L.Recurrence(L.LSTM(6)), L.Dense(4, name="classify")])
    return model(words(11))


def bidirectional_tagger():
    def both_ways(cell):
        return [(L.Recurrence(cell(3)), L.Recurrence(cell(3), go_backwards=True)), C.splice]

    x = C.placeholder()
    lookahead = C.splice(x, C.sequence.future_value(x))
    layers = [L.Embedding(4), lookahead, both_ways(L.LSTM), both_ways(L.GRU), L.Dense(3)]
    return L.Sequential(layers)(words(9))


def stacked_language_model():
    layers = L.For(range(2), lambda: [L.Stabilizer(), L.ResNetBlock(L.Recurrence(L.LSTM(4))), L.LayerNormalization()])
    return (L.Embedding(4) >> layers >> L.Dense(9))(words(9))


def sentiment():
    model = L.Embedding(4) >> (L.Fold(L.GRU(3)), L.Fold(L.LSTM(2), go_backwards=True, name="back")) >> C.splice
    return L.Dense(2)(model(words(9)))


def text_convolution():
    return L.Sequential([L.Embedding(4), L.Convolution(3, 5, sequential=True, pad=True), L.Fold(C.element_max)])(
        words(9)
    )


def cycle_by_hand():
    state = L.ForwardDeclaration()
    new_state = C.tanh(L.Dense(3)(frames(2)) + L.Dense(3, bias=False)(C.sequence.past_value(state)))
    state.resolve_to(new_state)
    return new_state


def translator(attention):
    """A Function from (history, source) to scores."""
    embed, project = L.Embedding(4, name="embed"), L.Dense(6, input_rank=1, name="out_proj")
    with L.default_options(enable_self_stabilization=True):
        last = L.Recurrence if attention else L.Fold
        encode = L.Sequential(
            [embed, L.Stabilizer(), last(L.LSTM(5), return_full_state=True), (L.Label("h"), L.Label("c"))]
        )
        cell, upper = L.LSTM(5), L.Recurrence(L.LSTM(5))

    @C.Function
    def decode(history, source):
        encoded = encode(source)
        if attention is None:
            return project(L.RecurrenceFrom(cell)(*[*encoded.outputs, embed(history)]))

        @C.Function
        def attend_and_step(dh, dc, x):
            return cell(dh, dc, C.splice(x, attention(encoded.outputs[0], dh)))

        return project(upper(L.Recurrence(attend_and_step)(embed(history))))

    return decode


def teacher_forced(attention):
    target = C.sequence.input_variable(6, sequence_axis=C.Axis("target"), name="target")
    source = C.sequence.input_variable(6, sequence_axis=C.Axis("source"), name="source")
    return translator(attention)(L.Delay()(target), source)


def greedy(attention):
    decode = translator(attention)

    @C.Function
    def translate(source: SequenceOver[C.Axis("source")][Tensor[6]]):
        unfold = L.UnfoldFrom(lambda history: decode(history, source) >> C.hardmax, lambda word: word[..., 5], 1.5)
        return unfold(initial_state=C.Constant(np.eye(6, dtype=np.float32)[0]), dynamic_axes_like=source)

    return translate


def typed(layer, *types):
    layer.update_signature(*types)
    return layer


MODELS = {
    model.__name__: model
    for model in (
        *(mlp, cnn, resnet, autoencoder, gan, dqn, tagger, bidirectional_tagger),
        *(stacked_language_model, sentiment, text_convolution, cycle_by_hand),
    )
}
MODELS.update(
    seq2seq=lambda: teacher_forced(None),
    seq2seq_attention=lambda: teacher_forced(L.AttentionModel(3, name="attention")),
    seq2seq_window=lambda: teacher_forced(L.AttentionModel(3, 5, -3)),
    greedy_attention=lambda: greedy(L.AttentionModel(3)),
    dense_to_tensor=lambda: L.Dense((2, 3))(vector(4, 2)),
    dense_input_rank=lambda: L.Dense(3, input_rank=1)(vector(4, 2)),
    dense_map_rank=lambda: L.Dense(3, map_rank=1)(vector(4, 2, 2)),
    fixed_embedding=lambda: L.Embedding(weights=[[1, 2], [3, 4], [5, 6]])(words(3)),
    peephole_projection=lambda: L.Recurrence(L.LSTM(2, 3, C.softsign, True, enable_self_stabilization=True))(frames(4)),
    gru_projection=lambda: L.Recurrence(L.GRU(3, 3, enable_self_stabilization=True), True, 0.5)(frames(2)),
    rnn_projection=lambda: typed(L.Recurrence(L.RNNStep(2, 3), name="rnn"), Sequence[Tensor[2]]),
    full_state=lambda: L.Fold(L.LSTM(2), initial_state=(0.2, C.parameter(2)), return_full_state=True)(frames(3)),
    window=lambda: L.PastValueWindow(5, -2)(frames(2)),
    window_backwards=lambda: L.PastValueWindow(5, -2, True)(frames(2)),
    delays=lambda: L.Sequential([(L.Delay(-2, 0.5), L.Delay(0), L.Delay(1)), C.splice])(frames(2)),
    unfold=lambda: L.UnfoldFrom(L.Dense(2) >> (C.tanh, C.sigmoid))(vector(2), C.sequence.input_variable(1, name="y")),
    clique=lambda: L.SequentialClique([L.Dense(3), L.Dense(3), L.Dense(3)], name="clique")(vector(3)),
    image_normalization=lambda: L.LayerNormalization(2, 1)(vector(2, 3, 4)),
    convolution_1d=lambda: L.Convolution1D(4, 3, pad=True, strides=2)(vector(2, 9)),
    convolution_one_channel=lambda: L.Convolution1D(3, 2)(vector(1, 7)),
    convolution_3d=lambda: L.Convolution3D((2, 3, 2), 2, pad=(True, False, True))(vector(2, 3, 4, 5)),
    convolution_no_channels=lambda: L.Convolution((3, 2), reduction_rank=0, pad=True)(vector(5, 4)),
    convolution_no_input_channels=lambda: L.Convolution((3, 2), 2, reduction_rank=0, strides=(1, 2))(vector(5, 4)),
    convolution_over_frames=lambda: L.Convolution((2, 3), 2, sequential=True)(frames(2, 5)),
    convolution_over_scalars=lambda: L.Convolution(3, sequential=True, reduction_rank=0)(frames()),
    sequential_convolution=lambda: L.SequentialConvolution((3, 2), 2, pad=True, strides=2)(frames(2, 5)),
    sequential_no_channels=lambda: L.SequentialConvolution((3, 2), reduction_rank=0)(frames(5)),
    transpose_1d=lambda: L.ConvolutionTranspose1D(3, 2, strides=2)(vector(2, 4)),
    transpose_3d=lambda: L.ConvolutionTranspose3D(2, 2, pad=True)(vector(1, 3, 2, 3)),
    transpose_no_channels=lambda: L.ConvolutionTranspose((2, 3), 2, reduction_rank=0)(vector(3, 3)),
    global_max=lambda: L.GlobalMaxPooling()(vector(2, 3, 4)),
)


def sample(variable, random):
    """A minibatch for `variable`. Sequences over an axis of their own have other lengths."""
    if len(variable.dynamic_axes) == 1:
        return random.randn(len(LENGTHS), *variable.shape).astype(np.float32)
    lengths = LENGTHS[::-1] if variable.name == "target" else LENGTHS
    if variable.is_sparse:
        return C.Value.one_hot([random.randint(variable.shape[0], size=n).tolist() for n in lengths], variable.shape[0])
    return [np.asarray(random.randn(n, *variable.shape), np.float32) for n in lengths]


def digest(batch):
    """The size and three random projections of a batch, which any wrong element changes."""
    flat = np.concatenate([np.ravel(item) for item in batch]).astype(np.float64)
    projections = np.random.RandomState(0).randn(3, flat.size).dot(flat) / np.sqrt(flat.size)
    return [flat.size] + [round(value, 6) for value in projections.tolist()]


def observe(name):
    """The structure of a model; and its initial weights, outputs and losses while it trains."""
    C.cntk_py.reset_random_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        model = MODELS[name]()
    parts = C.logging.depth_first_search(model, lambda node: isinstance(node, C.Function) and node.name)
    structure = {
        "arguments": [variable.name for variable in model.arguments],
        "outputs": [[list(output.shape), len(output.dynamic_axes)] for output in model.outputs],
        "parameters": [f"{parameter.name}{parameter.shape}" for parameter in model.parameters],
        "named": sorted(f"{part.name}:{part.op_name}" for part in parts),
    }

    random = np.random.RandomState(1)
    data = {variable: sample(variable, random) for variable in sorted(model.arguments, key=lambda v: v.name)}
    numbers = {"losses": []}
    if model.parameters:
        numbers["initial"] = digest([parameter.value for parameter in model.parameters])
    if model.parameters and not name.startswith("greedy"):
        loss = C.reduce_mean(C.square(C.sin(model.outputs[0]) - 0.5))
        trainer = C.Trainer(None, loss, [C.sgd(loss.parameters, C.learning_parameter_schedule(0.2))])
        for _ in range(3):
            trainer.train_minibatch(data)
            numbers["losses"].append(round(trainer.previous_minibatch_loss_average, 6))
    results = model.forward(data, model.outputs)[1]
    numbers["results"] = [value for output in model.outputs for value in digest(results[output])]
    return {"structure": structure, "numbers": numbers}


if __name__ == "__main__":
    rows = (f'"{name}": {json.dumps(observe(name), sort_keys=True)}' for name in sorted(MODELS))
    RECORDED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
