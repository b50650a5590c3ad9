"""Trains an LSTM on an endless noisy tone, piece by piece, and then names the tone's pitch as each frame arrives."""

import numpy as np

import cntk as C

PITCHES = np.array([0.3, 0.8, 1.6])  # in radians per frame
FRAMES_PER_NOTE, FRAMES_PER_PIECE = 200, 25
random = np.random.default_rng(0)


def melody(notes):
    """A signal of (frames, 1), and its pitch as (frames, 3). No single frame tells the pitch."""
    played = random.integers(len(PITCHES), size=notes).repeat(FRAMES_PER_NOTE)
    wave = np.sin(PITCHES[played].cumsum()) + random.normal(0, 0.1, len(played))
    return wave[:, None].astype(np.float32), np.eye(len(PITCHES), dtype=np.float32)[played]


signal, pitch = C.sequence.input_variable(1), C.sequence.input_variable(len(PITCHES))
scores = C.layers.Sequential([C.layers.Recurrence(C.layers.LSTM(24)), C.layers.Dense(len(PITCHES))])(signal)
trainer = C.Trainer(scores, C.cross_entropy_with_softmax(scores, pitch), C.adam(scores.parameters, 0.2, momentum=0.9))

frames, answers = melody(500)
for start in range(0, len(frames), FRAMES_PER_PIECE):
    piece = slice(start, start + FRAMES_PER_PIECE)
    trainer.train_minibatch(({signal: [frames[piece]], pitch: [answers[piece]]}, [start == 0]))  # False continues

frames, answers = melody(20)
heard = [scores.eval(([frame[None]], [index == 0]))[0].argmax() for index, frame in enumerate(frames)]
print(f"accuracy, one frame at a time: {np.mean(heard == answers.argmax(axis=1)):.1%}")
