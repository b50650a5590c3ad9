"""The workloads in PyTorch: fused optimisers, oneDNN's LSTM, channels last, and sparse gradients."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from workloads import RATE


def training(model, loss, learner="sgd", fused=True):
    optimizer = (torch.optim.Adam if learner == "adam" else torch.optim.SGD)(model.parameters(), RATE, fused=fused)

    def step(features, targets):
        optimizer.zero_grad()
        loss(features, targets).backward()
        optimizer.step()

    return step


def classifying(model, learner="sgd", prepare=lambda x: x):
    def loss(features, targets):
        return functional.cross_entropy(model(prepare(torch.from_numpy(features))), torch.from_numpy(targets))

    return training(model, loss, learner)


def mlp(widths, learner="sgd", **_):
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.ReLU())]
    return classifying(nn.Sequential(*layers[:-1]), learner)


def padded(sequences):
    return pad_sequence([torch.from_numpy(x) for x in sequences])


def tagger(words, embedding, cells, tags, **_):
    table, lstm, dense = model = nn.ModuleList([nn.Embedding(words, embedding), nn.LSTM(embedding, cells), nn.Linear(cells, tags)])

    def loss(features, targets):
        scores = dense(lstm(table(padded([x.indices for x in features])))[0])
        return functional.cross_entropy(scores.flatten(0, 1), padded(targets).flatten(0, 1))

    return training(model, loss)


def conv(image, maps, classes, **_):
    pairs = zip((image[0], *maps), maps)
    layers = [layer for pair in pairs for layer in (nn.Conv2d(*pair, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2))]
    width = maps[-1] * np.prod([n >> len(maps) for n in image[1:]])
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(width, classes)).to(memory_format=torch.channels_last)
    return classifying(model, prepare=lambda x: x.contiguous(memory_format=torch.channels_last))
