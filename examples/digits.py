"""Trains a small convolutional network on scikit-learn's 8 x 8 handwritten digits."""

import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import cntk as C

EPOCHS, BATCH_SIZE = 30, 32

digits = load_digits()
images = (digits.images[:, None] / 16).astype(np.float32)
classes = np.eye(10, dtype=np.float32)[digits.target]
train_images, test_images, train_classes, test_classes = train_test_split(images, classes, random_state=0)

image, label = C.input_variable((1, 8, 8)), C.input_variable(10)
model = C.layers.Sequential(
    [
        C.layers.Convolution2D(3, 16, pad=True, activation=C.relu),
        C.layers.MaxPooling((2, 2), strides=2),
        C.layers.Dense(64, activation=C.relu),
        C.layers.Dense(10),
    ]
)(image)
loss, error = C.cross_entropy_with_softmax(model, label), C.classification_error(model, label)
trainer = C.Trainer(model, (loss, error), C.momentum_sgd(model.parameters, lr=0.2, momentum=0.9))

random = np.random.default_rng(0)
start = time.perf_counter()
with trange(EPOCHS, desc="training", unit="epoch", disable=None) as epochs:  # None: a bar only on a terminal
    for _ in epochs:
        order = random.permutation(len(train_images))
        for batch in np.array_split(order, len(order) // BATCH_SIZE):
            trainer.train_minibatch({image: train_images[batch], label: train_classes[batch]})
        epochs.set_postfix(loss=trainer.previous_minibatch_loss_average, refresh=False)
speed = trainer.total_number_of_samples_seen / (time.perf_counter() - start)

print(f"test accuracy: {1 - trainer.test_minibatch({image: test_images, label: test_classes}):.1%}")
print(f"training speed: {speed:,.0f} samples per second, compilation included")
