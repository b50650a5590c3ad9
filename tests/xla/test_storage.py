"""A storage has one value, whichever backend wrote it last."""

import copy
import threading

import numpy as np

from reknit import ir
from reknit.backends import compile_for_gpu, compile_program


def counting(storage):
    """Adds 1, and gives the old contents times the identity, for which native code keeps a packed copy."""
    value = ir.read(storage)
    product = ir.dot(ir.constant(np.eye(len(storage.read()))), value)
    return ir.Program([], [product], {storage: value + 1})


def test_backends_and_the_host_take_turns(two_gpus):
    storage, rng = ir.Storage((20, 20), ir.FLOAT64), np.random.default_rng(0)
    program = counting(storage)
    backends = [compile_program(program, name) for name in ("native", "numpy", "xla")]
    backends += [compile_for_gpu(program, index) for index in range(2)]
    readers = [lambda: storage.item(3), lambda: storage.read()[0, 0], lambda: copy.deepcopy(storage).item()]
    expected = 0
    for action in rng.integers(10, size=400):
        version = storage.version
        if action < 5:
            assert (backends[action].run([])[0] == expected).all()
        elif action == 5:
            storage.edit()[...] += 1
        elif action == 6:
            storage.write(expected + 1)
        else:
            assert readers[action - 7]() == expected
        expected += action < 7
        assert (storage.version > version) == (action < 7)


def test_steps_stay_on_the_device_and_give_up_their_old_buffers():
    storage = ir.Storage((4, 4), ir.FLOAT64)
    view, step = storage.read(), compile_program(counting(storage), "xla")
    step.run([])
    first = storage._ahead
    step.run([])
    assert first.is_deleted() and not view.any()
    assert storage.address == view.ctypes.data and (view == 2).all()


def test_storages_never_share_a_buffer():
    a, b, c = (ir.Storage.holding(np.full((2, 2), n, float)) for n in range(3))
    compile_program(ir.Program([], [], {a: ir.read(c), b: ir.read(c)}), "xla").run([])
    for storage in (a, c, b):
        compile_program(counting(storage), "xla").run([])
    assert [x.item() for x in (a, b, c)] == [3, 3, 3]


def test_threads_share_a_storage():
    storage = ir.Storage((2, 2), ir.FLOAT64)
    step = compile_program(counting(storage), "xla")
    threads = [threading.Thread(target=lambda: [(step.run([]), storage.item()) for _ in range(50)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert storage.item() == 200
