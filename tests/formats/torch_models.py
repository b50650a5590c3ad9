"""Records small models as both of PyTorch's exporters write them. Needs torch and onnxscript; the tests do not."""

import io
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Formula(nn.Module):
    def __init__(self, formula, *layers):
        super().__init__()
        self.formula, self.layers = formula, nn.ModuleList(layers)

    def forward(self, x):
        return self.formula(x, *self.layers)


torch.manual_seed(0)
BATCH, SEQUENCES = {0: "batch"}, {0: "batch", 1: "time"}
MODELS = {
    "dense": (
        nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 3), nn.Softmax(1)),
        torch.randn(3, 6),
        BATCH,
    ),
    "convolutional": (
        nn.Sequential(
            *(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU6(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
            *(nn.Conv2d(4, 4, 3, 2, 1, groups=4), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        ),
        torch.randn(3, 3, 12, 10),
        BATCH,
    ),
    "batch_of_one": (
        Formula(lambda x, conv, dense: dense(conv(x).view(x.size(0), -1)), nn.Conv2d(3, 2, 3), nn.Linear(8, 2)),
        torch.randn(1, 3, 4, 4),
        None,
    ),
    "upsampling": (
        nn.Sequential(nn.ConvTranspose2d(3, 8, 3, 2, 1, 1), nn.PixelShuffle(2), nn.Upsample(None, 2, "bilinear")),
        torch.randn(3, 3, 2, 3),
        BATCH,
    ),
    "bidirectional_lstm": (
        Formula(
            lambda x, embed, lstm: lstm(embed(x))[0],
            nn.Embedding(20, 5),
            nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True),
        ),
        torch.randint(0, 20, (3, 5)),
        SEQUENCES,
    ),
    "last_state_of_gru": (
        Formula(lambda x, gru: gru(x)[1][-1], nn.GRU(6, 4, 2, batch_first=True)),
        torch.randn(3, 5, 6),
        SEQUENCES,
    ),
}


def exported(model, x, free, dynamo):
    stream, options = io.BytesIO(), {"input_names": ["x"], "dynamic_axes": free and {"x": free}, "dynamo": dynamo}
    if not dynamo:
        torch.onnx.export(model.eval(), (x,), stream, **options)
        return stream.getvalue()
    proto = torch.onnx.export(model.eval(), (x,), **options).model_proto
    body = proto.graph
    for part in (body, *body.node, *body.input, *body.output, *body.initializer, *body.value_info):
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    return proto.SerializeToString()


if __name__ == "__main__":
    arrays = {}
    for name, (model, x, free) in MODELS.items():
        for exporter in ("script", "dynamo"):
            arrays[f"{name}/{exporter}"] = np.frombuffer(exported(model, x, free, exporter == "dynamo"), np.uint8)
        arrays[f"{name}/x"], arrays[f"{name}/y"] = x.float().numpy(), model(x).detach().numpy()
    np.savez_compressed(Path(__file__).with_suffix(".npz"), **arrays)
