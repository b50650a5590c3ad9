"""The workloads in PyTorch: fused optimisers, oneDNN's LSTM, channels last, sparse gradients and compilation."""

import functools
import warnings

import networks
import numpy as np
import torch
import torch._dynamo  # optimisers import it, which is slow
from torch import nn, optim
from torch.nn import functional
from workloads import RATE, plain_form

warnings.simplefilter("ignore")
LEARNERS = {
    "sgd": functools.partial(optim.SGD, fused=True),
    "momentum_sgd": functools.partial(optim.SGD, momentum=0.9, fused=True),
    "nesterov": functools.partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "adagrad": functools.partial(optim.Adagrad, fused=True),
    "adadelta": optim.Adadelta,
    "rmsprop": optim.RMSprop,
    "fsadagrad": functools.partial(optim.Adam, fused=True),
    "adam": functools.partial(optim.Adam, fused=True),
    "adamax": optim.Adamax,
    "sparse": optim.SGD,
}


def variants(kind, sizes):
    if kind == "tagger":
        return [{}, {"packed": True}]
    return [{}, {"compiled": True}] if kind in ("resnet", "cell", "stream") else [{}]


def use_threads(count):
    torch.set_flush_denormal(True)
    torch.set_num_threads(count)


def convert(kind, batch):
    return tensors(plain_form(kind, batch))


def tensors(arrays):
    def tensor(array):
        x = torch.from_numpy(array.astype(np.int64) if array.dtype == np.int32 else array)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    return [tensor(array) for array in arrays]


def training(model, loss, learner="sgd", **_):
    optimizer = LEARNERS[learner](model.parameters(), RATE)

    def step(*batch):
        optimizer.zero_grad()
        loss(*batch).backward()
        optimizer.step()

    return step


class Residual(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body, self.shortcut = sequential(body), sequential(shortcut)

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.before, self.after = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        parts = self.before(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.after(functional.scaled_dot_product_attention(*parts.unbind()).transpose(1, 2).flatten(2))


class Mean(nn.Module):
    def forward(self, x):
        return functional.adaptive_avg_pool2d(x, 1) if x.ndim == 4 else x.mean(1)


class Dense(nn.Linear):
    def forward(self, x):
        return functional.linear(x.flatten(1), self.weight, self.bias)


LAYERS = {
    "dense": Dense,
    "project": nn.Linear,
    "conv": lambda inputs, maps, size, stride, *rest: nn.Conv2d(inputs, maps, size, stride, size // 2, 1, *rest),
    "attention": Attention,
    "residual": Residual,
    "batch_norm": nn.BatchNorm2d,
    "layer_norm": nn.LayerNorm,
    "dropout": nn.Dropout,
    "relu": lambda: nn.ReLU(inplace=True),
    "max_pool": lambda: nn.MaxPool2d(2),
    "mean": Mean,
}


def sequential(layers):
    return nn.Sequential(*[LAYERS[name](*arguments) for name, *arguments in layers])


def for_inference(model, compiled):
    torch.set_grad_enabled(False)
    return torch.compile(model.eval(), options={"freezing": True}) if compiled else model.eval()


def classifier(layers, dtype="float32", inference=False, compiled=False, **sizes):
    model = sequential(layers).to(getattr(torch, dtype), memory_format=torch.channels_last)
    if inference:
        predict = for_inference(model, compiled)
        return lambda x, _: predict(x).numpy()

    def loss(x, labels):
        return functional.cross_entropy(model(x), labels)

    return training(model, torch.compile(loss) if compiled else loss, **sizes)


def mlp(**sizes):
    return classifier(networks.mlp(**sizes), **sizes)


def conv(**sizes):
    return classifier(networks.conv(**sizes), **sizes)


def resnet(**sizes):
    return classifier(networks.resnet(**sizes), **sizes)


def transformer(**sizes):
    return classifier(networks.transformer(**sizes), **sizes)


def session(**sizes):
    step = mlp(**sizes)
    return lambda file: [step(*tensors(batch)) for batch in file.minibatches(**sizes)]


def sparse(widths, **_):
    table, dense = nn.EmbeddingBag(*widths[:2], mode="sum", sparse=True), nn.Linear(*widths[1:])
    dense.before = nn.Parameter(torch.zeros(widths[1]))

    def loss(columns, labels):
        return functional.cross_entropy(dense(torch.relu(table(columns) + dense.before)), labels)

    return training(nn.ModuleList([table, dense]), loss, "sparse")


def backward_in_time(x, mask):
    """Reverses each sequence, and leaves its padding at the end."""
    steps = (mask.sum(0) - 1 - torch.arange(len(x))[:, None]) % len(x)
    return x[steps, torch.arange(x.shape[1])]


def tagger(words, embedding, cells, tags, unit="LSTM", directions=1, depth=1, dtype="float32", packed=False, **_):
    """Packed sequences skip the padding, but only padded ones reach oneDNN."""
    table, dense = nn.Embedding(words, embedding), nn.Linear(directions * cells, tags)
    recurrence = functools.partial(getattr(nn, unit), embedding, cells, depth)
    passes = [recurrence(bidirectional=directions == 2)] if packed else [recurrence() for _ in range(directions)]

    def packed_loss(tokens, mask, labels, _):
        pack = functools.partial(nn.utils.rnn.pack_padded_sequence, lengths=mask.sum(0).cpu(), enforce_sorted=False)
        tokens = pack(tokens)
        h = passes[0](tokens._replace(data=table(tokens.data)))[0]
        return functional.cross_entropy(dense(h.data), pack(labels).data)

    def padded_loss(tokens, mask, labels, _):
        h = passes[0](table(tokens))[0]
        if directions == 2:
            h = torch.cat([h, backward_in_time(passes[1](table(backward_in_time(tokens, mask)))[0], mask)], 2)
        frames = h.flatten(0, 1).index_select(0, mask.flatten().nonzero()[:, 0])
        return functional.cross_entropy(dense(frames), labels[mask])

    model = nn.ModuleList([table, dense, *passes]).to(getattr(torch, dtype))
    return training(model, packed_loss if packed else padded_loss)


def seq2seq(words, embedding, cells, attention, **_):
    tables = [nn.Embedding(words, embedding) for _ in range(2)]
    encoder, decoder = nn.LSTM(embedding, cells), nn.LSTMCell(embedding + cells, cells)
    shapes = [(cells, attention), (cells, attention), (attention, 1), (cells, words)]
    key, query, score, dense = products = [nn.Linear(*shape) for shape in shapes]

    def loss(source, source_mask, previous, mask, labels, _):
        encoded = encoder(tables[0](source))[0].transpose(0, 1).contiguous()
        keys, hidden = key(encoded), torch.where(source_mask.T, 0.0, -1e30)[:, None]
        h = c = torch.zeros(len(encoded), cells)
        outputs = []
        for x in tables[1](previous).unbind():
            weights = torch.softmax(score(torch.tanh(keys + query(h)[:, None])).mT + hidden, 2)
            h, c = decoder(torch.cat([x, torch.bmm(weights, encoded).squeeze(1)], 1), (h, c))
            outputs.append(h)
        return functional.cross_entropy(dense(torch.stack(outputs)[mask]), labels[mask])

    return training(nn.ModuleList([*tables, encoder, decoder, *products]), loss)


class Peephole(nn.Module):
    """One step of the cell, whose input has been through `before` already."""

    def __init__(self, inputs, cells, outputs):
        super().__init__()
        self.before = nn.Linear(inputs, 4 * cells)
        shapes = [(outputs, 4 * cells), (cells, outputs), (cells,), (cells,), (cells,)]
        weights = [nn.Parameter(torch.empty(shape).uniform_(-0.1, 0.1)) for shape in shapes]
        self.recurrent, self.projection, self.peep_i, self.peep_f, self.peep_o = weights

    def forward(self, z, h, c):
        i, g, f, o = torch.addmm(z, h, self.recurrent).chunk(4, 1)
        c = torch.sigmoid(f + self.peep_f * c) * c + torch.sigmoid(i + self.peep_i * c) * torch.tanh(g)
        return (torch.sigmoid(o + self.peep_o * c) * torch.tanh(c)) @ self.projection, c


def cell(inputs, cells, outputs, compiled=False, **_):
    model = Peephole(inputs, cells, outputs)
    advance = torch.compile(model) if compiled else model

    def loss(x, mask, targets, _):
        h, c = (x.new_zeros(x.shape[1], size, requires_grad=True) for size in (outputs, cells))
        frames = []
        for z in model.before(x).unbind():
            h, c = advance(z, h, c)
            frames.append(h)
        return ((torch.stack(frames) - targets).square().sum(2) * mask).sum() / mask.sum()

    return training(model, loss)


class Frame(Peephole):
    def forward(self, x, h, c):
        return super().forward(self.before(x), h, c)


def stream(inputs, cells, outputs, compiled=False, **_):
    state = [torch.zeros(1, outputs), torch.zeros(1, cells)]
    advance = for_inference(Frame(inputs, cells, outputs), compiled)

    def step(x):
        state[:] = advance(x, *state)
        return state[0].numpy()

    return step


def export(kind, sizes, path):
    """Writes an inference workload's model in ONNX."""
    if kind == "stream":
        model = Frame(sizes["inputs"], sizes["cells"], sizes["outputs"])
        shapes = {"x": (sizes["inputs"],), "h": (sizes["outputs"],), "c": (sizes["cells"],)}
    else:
        model, shapes = sequential(networks.resnet(**sizes)), {"x": sizes["image"]}
    example = tuple(torch.zeros(1, *shape) for shape in shapes.values())
    torch.onnx.export(model.eval(), example, path, input_names=list(shapes), dynamo=False)
