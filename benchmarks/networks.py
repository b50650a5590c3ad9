"""The feed-forward networks as lists of layers, which each library builds in its own way, and the work in a step.

A layer is its name and then its arguments:

    dense       inputs, outputs                                    over all axes
    project     inputs, outputs                                    over the last axis
    conv        inputs, maps, window, stride, groups, has a bias   padded
    attention   width, heads                                       self-attention with its four projections
    residual    layers, layers                                     the sum of the two branches
    batch_norm, layer_norm (width); dropout (rate); relu; max_pool (2x2); mean (over pixels or tokens)
"""

import numpy as np

RELU = ("relu",)


def mlp(widths, dropout=0, **_):
    after = [RELU, ("dropout", dropout)] if dropout else [RELU]
    layers = [layer for pair in zip(widths, widths[1:]) for layer in [("dense", *pair), *after]]
    return layers[: -len(after)]


def conv(image, maps, classes, block="pooled", **_):
    layers, pixels = [], np.array(image[1:])
    for inputs, outputs in zip((image[0], *maps), maps):
        pointwise = [("conv", inputs, outputs, 1, 1, 1, True), RELU]
        layers += {
            "pooled": [("conv", inputs, outputs, 3, 1, 1, True), RELU, ("max_pool",)],
            "strided": [("conv", inputs, outputs, 3, 2, 1, True), RELU],
            "pointwise": pointwise,
            "depthwise": [("conv", inputs, inputs, 3, 1, inputs, True), RELU, *pointwise, ("max_pool",)],
        }[block]
        pixels //= 2
    if block == "pointwise":
        return [*layers, ("mean",), ("dense", maps[-1], classes)]
    return [*layers, ("dense", int(maps[-1] * pixels.prod()), classes)]


def resnet(image, classes, **_):
    """ResNet-20, with projections on the shortcuts that change size."""

    def normalized(inputs, maps, window=3, stride=1):
        return [("conv", inputs, maps, window, stride, 1, False), ("batch_norm", maps)]

    layers, maps = [*normalized(image[0], 16), RELU], [16] * 4 + [32] * 3 + [64] * 3
    for inputs, outputs in zip(maps, maps[1:]):
        stride = outputs // inputs
        body = [*normalized(inputs, outputs, 3, stride), RELU, *normalized(outputs, outputs)]
        layers += [("residual", body, normalized(inputs, outputs, 1, stride) if stride > 1 else []), RELU]
    return [*layers, ("mean",), ("dense", maps[-1], classes)]


def transformer(width, heads, depth, classes, **_):
    norm = ("layer_norm", width)
    block = [
        ("residual", [norm, ("attention", width, heads)], []),
        ("residual", [norm, ("project", width, 4 * width), RELU, ("project", 4 * width, width)], []),
    ]
    return [*block * depth, ("mean",), ("dense", width, classes)]


def _products(layers, shape):
    """The multiply-adds of each product for one sample. `shape`, the pixels or tokens, follows the layers."""
    for name, *arguments in layers:
        if name == "conv":
            inputs, maps, window, stride, groups, _ = arguments
            shape[:] = -(-shape // stride)
            yield shape.prod() * inputs * maps * window**2 // groups
        elif name == "max_pool":
            shape //= 2
        elif name in ("dense", "project"):
            yield arguments[0] * arguments[1] * (shape.prod() if name == "project" else 1)
        elif name == "attention":
            yield shape.prod() * arguments[0] * (4 * arguments[0] + 2 * shape.prod())
        elif name == "residual":
            yield from _products(arguments[1], shape.copy())
            yield from _products(arguments[0], shape)


def _per_frame(kind, cells, unit="LSTM", directions=1, depth=1, **sizes):
    """The multiply-adds for a frame of a recurrent model: those on the data, and the others."""
    if kind in ("cell", "stream"):
        return 4 * cells * sizes["inputs"], 5 * cells * sizes["outputs"]
    inputs = sizes["embedding"] + (depth - 1) * directions * cells
    return 0, directions * cells * ((3 if unit == "GRU" else 4) * (inputs + depth * cells) + sizes["tags"])


def operations(kind, sizes, batches):
    """The floating-point operations that a step's matrix products need, with none spent on padding."""
    samples = sizes.get("batch", 1)
    if "lengths" in sizes:
        frames = np.mean([[sum(x.shape[0] for x in stream) for stream in batch] for batch in batches], 0)
        samples = frames[-1]
    if kind == "seq2seq":
        cells, attention, source = sizes["cells"], sizes["attention"], frames[0]
        encoder = cells * (4 * (sizes["embedding"] + cells) + attention)
        decoder = encoder + cells * (4 * cells + sizes["words"]) + (cells + attention) * source / sizes["batch"]
        first, others = 0, decoder + encoder * source / samples
    elif "cells" in sizes:
        first, others = _per_frame(kind, **sizes)
    else:
        if kind == "session":
            samples = sizes["rows"] * sizes["sweeps"]
        if kind == "sparse":
            sizes = {**sizes, "widths": (sizes["entries"], *sizes["widths"][1:])}
        layers = {"conv": conv, "resnet": resnet, "transformer": transformer}.get(kind, mlp)(**sizes)
        first, *rest = _products(layers, np.array(sizes["image"][1:] if "image" in sizes else [sizes.get("tokens", 1)]))
        others = sum(rest)
    # Training adds two products for each one, but the data needs no gradient.
    return 2 * samples * (first + others if sizes.get("inference") else 2 * first + 3 * others)
