import re

import numpy as np
from capi.handles import require, run

import cntk as C


def accuracies(printed):
    return [float(x) for x in re.findall(r"accuracy ([\d.]+)%", printed)]


def test_softmax_classifies_its_six_points_and_saves(make, tmp_path):
    assert "6 of 6 right" in run(make("softmax"), cwd=tmp_path)
    points = np.array([[5, 2], [3, 1], [7, 3], [0, 2], [1, 3], [2, 5]], np.float32)
    assert C.load_model(tmp_path / "softmax.model").eval(points).argmax(1).tolist() == [0, 0, 0, 1, 1, 1]


def test_online_goes_on_learning_after_a_reload_without_python(make, tmp_path):
    program = make("online")
    first, second, third = accuracies(run(program, cwd=tmp_path))
    assert first < second < third and third > 80
    assert b"python" not in program.read_bytes().lower()
    weights = sum(x.value.nbytes for x in C.load_model(tmp_path / "online.model").parameters)
    assert (program.parent / "build" / "online" / "cntk_model.o").stat().st_size - weights < 200_000


def test_c_sharp_learns_under_mono(make, tmp_path):
    require("mcs", "mono")
    assert accuracies(run("mono", make("Online.exe"), cwd=tmp_path))[-1] > 80
