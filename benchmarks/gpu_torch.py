"""The GPU workloads in PyTorch: cuDNN, fused optimisers, both memory formats, compilation and CUDA graphs."""

import functools
import itertools

import networks
import on_torch
import torch
from torch import nn
from torch.nn import functional
from workloads import RATE, plain_form

torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
#: Sequences are padded to a multiple of this many steps for CUDA graphs, of which each shape needs its own.
GRAPH_STEPS = 4


def variants(kind):
    """Each is a set of words."""
    choices = {"tagger": [], "cell": ["compiled"], "mlp": ["compiled"]}.get(kind, ["compiled", "channels_last"])
    found = [set(filter(None, words)) for words in itertools.product(*[("", x) for x in (*choices, "graph")])]
    return found + [{"packed"}] * (kind == "tagger")


def classifier(layers, variant):
    model = on_torch.sequential(layers)
    order = torch.channels_last if "channels_last" in variant else torch.contiguous_format

    def loss(x, labels):
        return functional.cross_entropy(model(x.contiguous(memory_format=order)), labels)

    return model.to(memory_format=order), torch.compile(loss) if "compiled" in variant else loss


def tagger(variant, words, embedding, cells, tags, **_):
    table, lstm, dense = layers = [nn.Embedding(words, embedding), nn.LSTM(embedding, cells), nn.Linear(cells, tags)]

    def packed_loss(tokens, mask, labels, _):
        pack = functools.partial(nn.utils.rnn.pack_padded_sequence, lengths=mask.sum(0).cpu(), enforce_sorted=False)
        tokens = pack(tokens)
        return functional.cross_entropy(
            dense(lstm(tokens._replace(data=table(tokens.data)))[0].data), pack(labels).data
        )

    def padded_loss(tokens, mask, labels, _):
        scores = dense(lstm(table(tokens))[0])
        return functional.cross_entropy(scores.flatten(0, 1), labels.where(mask, -1).flatten(), ignore_index=-1)

    return nn.ModuleList(layers), packed_loss if "packed" in variant else padded_loss


def cell(variant, inputs, cells, outputs, **_):
    model = on_torch.Peephole(inputs, cells, outputs)
    advance = torch.compile(model) if "compiled" in variant else model

    def loss(x, mask, targets, _):
        h, c = (x.new_zeros(x.shape[1], size, requires_grad=True) for size in (outputs, cells))
        frames = []
        for z in model.before(x).unbind():
            h, c = advance(z, h, c)
            frames.append(h)
        return ((torch.stack(frames) - targets).square().sum(2) * mask).sum() / mask.sum()

    return model, loss


def replayed(step):
    """`step` as one CUDA graph for each shape of its arguments."""
    graphs = {}

    def replay(*batch):
        if batch[0].shape not in graphs:
            graph, inputs, stream = torch.cuda.CUDAGraph(), [x.cuda() for x in batch], torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(4):  # compilers and cuDNN must have made their choices
                    step(*inputs)
            with torch.cuda.graph(graph, stream=stream):
                step(*inputs)
            graphs[batch[0].shape] = graph, inputs
        graph, inputs = graphs[batch[0].shape]
        for target, x in zip(inputs, batch):
            target.copy_(x.pin_memory(), non_blocking=True)
        graph.replay()

    return replay


def training(kind, sizes, variant, device):
    """A step that takes tensors on the host, and the function that makes those of a minibatch."""
    with device:
        recurrent = {"tagger": tagger, "cell": cell}.get(kind)
        model, loss = (
            recurrent(variant, **sizes) if recurrent else classifier(getattr(networks, kind)(**sizes), variant)
        )
    learner = sizes.get("learner", "sgd")
    options = {"capturable": True} if learner == "adam" and "graph" in variant else {}
    optimizer = on_torch.LEARNERS[learner](model.parameters(), RATE, **options)

    def step(*batch):
        optimizer.zero_grad()
        loss(*batch).backward()
        optimizer.step()

    def copy_and_step(*batch):
        step(*(x.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else x for x in batch))

    def convert(batch):
        return [
            x.contiguous() for x in on_torch.tensors(plain_form(kind, batch, GRAPH_STEPS if "graph" in variant else 1))
        ]

    return replayed(step) if "graph" in variant else copy_and_step, convert
