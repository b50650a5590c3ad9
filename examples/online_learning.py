"""Predicts each sample of a drifting stream and then learns from it, in one call."""

import time

import numpy as np

import cntk as C

SAMPLES = 20_000

# The boundary between the two classes slowly makes half a turn.
points = np.random.default_rng(0).normal(size=(SAMPLES, 1, 2)).astype(np.float32)
angles = np.linspace(0, np.pi, SAMPLES)[:, None]
classes = (points[..., 0] * np.cos(angles) + points[..., 1] * np.sin(angles) > 0).astype(int)
labels = np.eye(2, dtype=np.float32)[classes]

point, label = C.input_variable(2), C.input_variable(2)
scores = C.layers.Sequential([C.layers.Dense(16, activation=C.relu), C.layers.Dense(2)])(point)
trainer = C.Trainer(scores, C.cross_entropy_with_softmax(scores, label), C.sgd(scores.parameters, 0.05))

predictions, output = np.empty_like(labels), scores.output
start = time.perf_counter()
for index in range(SAMPLES):
    _, values = trainer.train_minibatch({point: points[index], label: labels[index]}, [output])
    predictions[index] = values[output]  # from before the update
    if index == SAMPLES // 10:
        frozen = scores.clone("freeze")
speed = SAMPLES / (time.perf_counter() - start)

print(f"errors while learning: {np.mean(predictions.argmax(axis=-1) != classes):.1%}")
print(f"errors of a copy that was frozen early: {np.mean(frozen(points[:, 0]).argmax(axis=-1) != classes[:, 0]):.1%}")
print(f"{speed:,.0f} samples per second, compilation included")
