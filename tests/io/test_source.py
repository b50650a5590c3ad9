import json
import multiprocessing
import re
import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk.io import CTFDeserializer, DataError, MinibatchSource, StreamDef

RECORD = runpy.run_path(str(Path(__file__).with_name("record.py")))
RECORDED = dict(line.split(": ") for line in Path(RECORD["RECORDED"]).read_text().splitlines())
COUNT = 300


def ctf(name, lines, **streams):
    Path(name).write_text("\n".join(lines))
    return CTFDeserializer(name, {key: StreamDef(key, dim, is_sparse=dim > 1) for key, dim in streams.items()})


@pytest.fixture
def data(small_chunks):
    """Sequence i has 1 + i % 4 samples, which all hold i."""
    return ctf("a.ctf", [f"{i} |x {i} |s {i}:1" for i in range(COUNT) for _ in range(1 + i % 4)], x=1, s=COUNT)


def ids(source, size=10, **partition):
    minibatch = source.next_minibatch(size, **partition)
    if not minibatch:
        return None
    dense, sparse = (minibatch[source[name]].as_sequences() for name in "xs")
    assert [x[:, 0].tolist() for x in dense] == [s.indices.tolist() for s in sparse]
    return [int(x[0, 0]) for x in dense]


def everything(source):
    return [id for minibatch in iter(lambda: ids(source), None) for id in minibatch]


@pytest.mark.parametrize("case", RECORD["CASES"])
@pytest.mark.parametrize("chunked", [False, True])
def test_minibatches_are_cut_where_cntk_cuts_them(case, chunked, tmp_path, request):
    if chunked:
        request.getfixturevalue("small_chunks")
    found, recorded = RECORD["describe"](case, tmp_path), RECORDED[case]
    if case.startswith("partition"):  # the same sequences, but CNTK's partitions do not keep in step
        found, recorded = (re.findall(r"\d+", text) for text in (found, recorded))
    assert found == recorded


WINDOWS = [{}, {"randomization_window_in_chunks": 2}, {"randomization_window_in_samples": 40}]


@pytest.mark.parametrize("window", WINDOWS)
def test_each_sweep_is_a_new_permutation_that_follows_from_the_seed(data, window):
    order = everything(MinibatchSource(data, max_sweeps=2, **window))
    first, second = order[:COUNT], order[COUNT:]
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first != second
    assert np.mean(np.abs(np.diff(first)) == 1) < 0.3
    assert everything(MinibatchSource(data, max_sweeps=1, randomization_seed=1, **window)) == second


@pytest.mark.parametrize("options", [*WINDOWS, {"randomize": False}, {"frame_mode": True}, {"truncation_length": 3}])
def test_a_restored_source_continues_exactly(data, options):
    source = MinibatchSource(data, max_sweeps=2, **options)
    states, minibatches = [], []
    while not minibatches or minibatches[-1]:
        states.append(json.dumps(source.current_position))
        minibatches.append(ids(source, 30))
    for step in [0, 1, 13, 24, 25, 26, len(states) - 1]:
        for restored in (source, MinibatchSource(data, max_sweeps=2, **options)):
            restored.current_position = json.loads(states[step])
            assert [ids(restored, 30) for _ in minibatches[step : step + 4]] == minibatches[step : step + 4]


def test_a_checkpoint_of_cntk_restores_the_sample_count(data):
    source = MinibatchSource(data, randomize=False)
    assert source.samples_per_sweep() == 750
    source.restore_from_checkpoint({"minibatchSourcePosition": 750 * 10**6 + 13})
    assert ids(source) == [6, 7, 8, 9]


@pytest.mark.parametrize("size", [2, 25])
def test_partitions_share_each_minibatch(data, size):
    whole, *parts = (MinibatchSource(data, max_sweeps=1) for _ in range(4))
    while minibatch := ids(whole, size):
        shares = [ids(part, size, num_data_partitions=3, partition_index=i) for i, part in enumerate(parts)]
        assert sorted(id for share in shares for id in share) == sorted(minibatch)
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_epochs_stop_at_their_end_and_at_the_sweep_s(data):
    source = MinibatchSource(data, randomize=False)
    sizes = [m[source["x"]].num_samples for m in iter(lambda: source.next_in_epoch(500, 1002), {})]
    assert (sizes, source.samples_read) == ([500, 250, 253], 1003)


def test_frame_mode_shuffles_single_samples(data):
    frames = everything(MinibatchSource(data, max_sweeps=1, frame_mode=True))
    assert np.bincount(frames).tolist() == [1 + i % 4 for i in range(COUNT)]
    assert np.mean(np.diff(frames) == 0) < 0.1


@pytest.mark.parametrize("options", [{"frame_mode": True}, {"truncation_length": 2}])
def test_frames_and_pieces_need_equal_lengths(read, options):
    with pytest.raises(DataError, match="2 samples of 'x' and 1 of 'y'"):
        read(ctf("a.ctf", ["0 |x 1 |y 1", "0 |x 1"], x=1, y=1), **options)


@pytest.mark.parametrize("partitions", [1, 2])
def test_recurrences_continue_through_truncated_sequences(partitions):
    lengths = [3, 1, 7, 2, 2, 5, 1, 1, 9, 4, 6]
    deserializer = ctf("a.ctf", [f"{i} |x 1 |t {t + 1}" for i, n in enumerate(lengths) for t in range(n)], x=1, t=1)
    x, samples = C.sequence.input_variable(1), 0
    for partition in range(partitions):
        source = MinibatchSource(deserializer, max_sweeps=2, truncation_length=4)
        running_sum = C.layers.Recurrence(C.plus)(x)
        while minibatch := source.next_minibatch(12, {x: source["x"], "t": source["t"]}, None, partitions, partition):
            expected = [t.tolist() for t in minibatch["t"].as_sequences()]
            assert [sums.tolist() for sums in running_sum.eval({x: minibatch[x]})] == expected
            samples += minibatch[x].num_samples
    assert samples == 2 * sum(lengths)


@pytest.mark.parametrize("truncation_length", [0, 3])
def test_training_resumes_from_a_checkpoint_file_with_the_same_bits(data, truncation_length):
    def start():
        x, step = C.sequence.input_variable(1), C.layers.RNNStep(2, init=0.01)
        state = C.layers.Recurrence(step)(x)
        source = MinibatchSource(data, truncation_length=truncation_length, randomization_window_in_chunks=1)
        return C.Trainer(state, C.reduce_sum(state), C.sgd(state.parameters, 1e-5)), source, {x: source["x"]}

    def train(trainer, source, input_map):
        for _ in range(5):
            trainer.train_minibatch(source.next_minibatch(12, input_map))
        return [parameter.value.tolist() for parameter in trainer.model.parameters]

    first, second = start(), start()
    train(*first)
    first[0].save_checkpoint("saved", first[1].get_checkpoint_state())
    second[1].restore_from_checkpoint(second[0].restore_from_checkpoint("saved"))
    assert train(*first) == train(*second)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("text", ["|x 0 1 0 2", "|x 1:1 3:2"])
def test_streams_feed_any_input_of_their_size(text, is_sparse, dtype):
    Path("a.ctf").write_text(text)
    source = MinibatchSource(CTFDeserializer("a.ctf", {"x": StreamDef("x", 4, is_sparse=":" in text)}))
    x = C.input_variable(4 if is_sparse else (2, 2), dtype, is_sparse=is_sparse)
    total = C.times(C.reshape(x, 4) if not is_sparse else x, np.arange(4, dtype=dtype).reshape(4, 1))
    assert total.eval(source.next_minibatch(2, {x: source["x"]})).tolist() == [[7], [7]]


def test_minibatches_belong_to_the_caller(data):
    source = MinibatchSource(data, randomize=False)
    kept = source.next_minibatch(750, {"x": source["x"]})
    for sequence in kept["x"].as_sequences():
        sequence[:] = -1
    assert ids(source, 750) == list(range(COUNT))
    assert kept["x"].num_samples == 750


def test_joins_match_ids_in_any_order_and_skip_the_unmatched(data, read):
    order = np.random.default_rng(0).permutation(np.arange(2, COUNT + 5))
    with pytest.warns(UserWarning, match="b.ctf lacks 2 of the sequences of a.ctf, such as 0"):
        result = read([data, ctf("b.ctf", [f"{i} |y {-i}" for i in order], y=1)])
    assert [(x[0], y) for x, y in zip(result["x"], result["y"])] == [([i], [[-i]]) for i in range(2, COUNT)]


def test_files_without_ids_join_by_position_even_past_a_bad_line(read, small_chunks):
    first = ctf("a.ctf", [f"|x {i if i != 5 else 'bad'}" for i in range(50)], x=1)
    second = ctf("b.ctf", [f"|y {i if i != 9 else 'bad'}.000" for i in range(50)], y=1)
    result = read([first, second], max_errors=2, trace_level=0)
    assert result["x"] == result["y"] == [[[i]] for i in range(50) if i not in (5, 9)]


@pytest.mark.parametrize(
    ("lines", "cause"), [(["999 |y 1"], "in common"), (["1 |y 1", "2 |y 1", "1 |y 1"], "the id 1")]
)
def test_joins_that_cannot_be_made(data, lines, cause):
    with pytest.raises(DataError, match=f"b.ctf.*{cause}"):
        MinibatchSource([data, ctf("b.ctf", lines, y=1)])


def test_an_error_does_not_move_the_source(data):
    source = MinibatchSource(data, randomize=False)
    with pytest.raises(KeyError, match="other"):
        source.next_minibatch(10, {"x": C.io.StreamInformation("other", 0, "dense", np.float32, (1,))})
    assert ids(source) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"max_samples": 5, "max_sweeps": 1},
        {"randomization_window_in_chunks": 2, "randomization_window_in_samples": 2},
        {"frame_mode": True, "truncation_length": 2},
        {"max_errors": -1},
    ],
)
def test_contradictory_arguments(data, options):
    with pytest.raises(ValueError, match=r"not both|neither|negative"):
        MinibatchSource(data, **options)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_reads_on(data):
    source = MinibatchSource(data, max_sweeps=1, randomize=False)
    ids(source)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(everything(source)), daemon=True).start()
    assert results.get(timeout=60) == everything(source) == list(range(4, COUNT))


def test_a_thread_reads_on_after_the_main_thread_has_ended(data):
    script = """if True:
        import threading, cntk.io as io
        source = io.MinibatchSource(io.CTFDeserializer("a.ctf", {"x": io.StreamDef("x", 1)}))
        report = lambda: threading.main_thread().join() or print(len(source.next_minibatch(750)[source["x"]]))
        threading.Thread(target=report).start()"""
    assert int(subprocess.check_output([sys.executable, "-c", script], timeout=60)) == COUNT


def test_memory_follows_the_window_and_not_the_file(monkeypatch):
    monkeypatch.setattr("cntk.io.text.CHUNK_BYTES", 1 << 14)
    peaks = []
    for lines in (10, 50_000, 500_000):  # the first loads the scanner
        source = MinibatchSource(ctf("a.ctf", ["|x 1"] * lines, x=1), max_sweeps=1, randomization_window_in_chunks=1)
        tracemalloc.start()
        while source.next_minibatch(1000):
            pass
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]
