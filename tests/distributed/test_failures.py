import subprocess
import sys

import numpy as np
import pytest
from distributed.launching import launch

from cntk.train.distributed.sums import RUN, decode, encode

START = """
import sys
import numpy as np
import cntk as C
parallel, blocks = C.data_parallel_distributed_learner, C.block_momentum_distributed_learner
x, w, v = C.input_variable(2), C.parameter(2), C.parameter(2)
loss, data = C.squared_error(w + v, x), {x: np.ones((3, 2))}
"""
TRAINING = """
trainer = C.Trainer(None, loss, parallel(C.sgd([w], 0.1)))
trainer.train_minibatch(data)
if C.Communicator.rank() == 1:
    {}
while True:
    trainer.train_minibatch(data)
"""


def run_alone(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ("raise KeyError('my own fault')", "my own fault"),
        ("trainer.train_minibatch({x: np.ones((3, 5))})", "Worker 1 of 2 failed"),
        ("sys.exit()", "worker 0 trains on a minibatch, but worker 1 has finished"),
        ("trainer.save_checkpoint('alone')", "worker 1 saves a checkpoint"),
    ],
)
def test_a_worker_that_fails_or_strays_ends_the_job(tmp_path, slip, message):
    code = START + TRAINING.format(slip)
    assert message in launch(2, "-c", code, folder=tmp_path, fails=True, quick=True)


def test_a_worker_that_fails_before_joining_ends_the_job(tmp_path):
    code = "import os, cntk\nos.mkdir('taken')\ncntk.Communicator().barrier()"
    assert "FileExistsError" in launch(2, "-c", code, folder=tmp_path, fails=True)


def test_workers_with_different_models_are_refused(tmp_path):
    code = START + "parallel(C.sgd([w, v][C.Communicator.rank():], 0.1)).update({}, 0)"
    assert "the workers have different models" in launch(2, "-c", code, folder=tmp_path, fails=True)


def test_workers_that_restore_different_checkpoints_are_refused(tmp_path):
    code = f"""{START}
trainer = C.Trainer(None, loss, parallel(C.sgd([w], 0.1)))
for name in "01":
    trainer.train_minibatch(data)
    trainer.save_checkpoint(name)
trainer.restore_from_checkpoint(str(C.Communicator.rank()))
trainer.train_minibatch(data)
"""
    assert "the workers have seen [6, 12] samples" in launch(2, "-c", code, folder=tmp_path, fails=True, quick=True)


def test_mpi_is_imported_on_demand_and_its_absence_names_the_extra():
    code = "import sys, cntk\nprint('mpi4py' in sys.modules)\nsys.modules['mpi4py'] = None\ncntk.Communicator.rank()"
    output = run_alone(code)
    assert output.startswith("False")
    assert 'pip install "reknit[mpi]"' in output


REFUSALS = {
    "parallel(C.sgd([w], 0.1), num_quantization_bits=0)": "num_quantization_bits",
    "parallel(C.sgd([w], 0.1), distributed_after=-1)": "distributed_after",
    "parallel(C.sgd([w], 0.1), use_async_buffered_parameter_update=True)": "use_async_buffered_parameter_update",
    "parallel([C.sgd([w], 0.1)])": "expected a local learner",
    "blocks(C.sgd([w], 0.1), 0)": "block_size",
    "blocks(C.sgd([w], 0.1), 9, -1)": "block_momentum_as_time_constant",
    "blocks(C.sgd([w], 0.1), 9, block_learning_rate=-1)": "block learning rate",
    "C.Trainer(None, loss, [C.sgd([v], 0.1), parallel(C.sgd([w], 0.1))])": "all must be",
    "C.Trainer(None, loss, [blocks(C.sgd([v], 0.1), 9), parallel(C.sgd([w], 0.1))])": "in the same way",
}


def test_without_mpiexec_there_is_one_worker_and_bad_settings_are_refused():
    code = f"""{START}
for call in {list(REFUSALS)}:
    try:
        eval(call)
    except (TypeError, ValueError) as error:
        print(error)
C.Trainer(None, loss, parallel(C.sgd([w], 0.25))).train_minibatch(data)
print(C.Communicator.rank(), C.Communicator.num_workers(), w.value)
"""
    *errors, last = run_alone(code).splitlines()
    assert last == "0 1 [0.5 0.5]"
    for error, expected in zip(errors, REFUSALS.values(), strict=True):
        assert expected in error


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float64)])
@pytest.mark.parametrize("bits", [1, 2, 8, 31])
def test_quantized_messages(bits, dtype):
    runs = np.random.default_rng(bits).normal(size=(4, RUN)).astype(dtype)
    runs[1], runs[2] = 0, 3
    message = encode(runs, bits)
    assert message.shape == (4, 2 * dtype.itemsize + RUN * bits // 8)
    decoded = decode(message, bits, dtype)
    if bits == 1:
        expected = [np.where(run > 0, run[run > 0].mean(), run[run <= 0].mean()) for run in runs[::3]]
        np.testing.assert_allclose(decoded[::3], expected, atol=1e-5)
    else:
        assert (np.abs(decoded - runs).max(axis=1) <= np.ptp(runs, axis=1) / (2**bits - 1) / 2 + 1e-5).all()
    assert np.array_equal(decoded[1:3], runs[1:3])
    runs[0, 0] = np.nan
    assert np.isnan(decode(encode(runs, bits), bits, dtype)[0]).all()
