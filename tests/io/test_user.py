import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk.io import MinibatchSourceFromData, StreamInformation
from cntk.layers.typing import Sequence, Tensor

X = np.arange(10, dtype=np.float32).reshape(5, 2)
csr = scipy.sparse.csr_matrix


class Chunks(C.io.UserDeserializer):
    def __init__(self, storage, *chunks):
        super().__init__()
        self.storage, self.chunks = storage, chunks

    def stream_infos(self):
        return [StreamInformation("x", 0, self.storage, np.float32, (2,))]

    def num_chunks(self):
        return len(self.chunks)

    def get_chunk(self, chunk_id):
        return {"x": self.chunks[chunk_id]}


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, csr, scipy.sparse.coo_array, lambda x: x.astype(int)])
def test_user_chunks_hold_samples_or_sequences(read, storage, form):
    result = read(Chunks(storage, form(X[:2]), [], [form(X[2:4]), form(X[4:])]))
    assert result["x"] == [[[0, 1]], [[2, 3]], [[4, 5], [6, 7]], [[8, 9]]]


def test_user_chunks_join_files(read, tmp_path):
    (tmp_path / "y.ctf").write_text("".join(f"|y {i}\n" for i in range(5)))
    labels = C.io.CTFDeserializer("y.ctf", {"y": C.io.StreamDef("y", 1)})
    result = read([Chunks("dense", X[:2], X[:0], X[2:]), labels], randomize=True)
    assert [x[0][0] for x in result["x"]] == [2 * y[0][0] for y in result["y"]] != []


def test_user_chunks_of_the_wrong_shape_or_none_at_all(read):
    with pytest.raises(ValueError, match=r"'x' has samples of shape \(2,\)"):
        read(Chunks("dense", X.T))
    with pytest.raises(C.io.DataError, match="no sequence"):
        read(Chunks("dense", [], []))


def test_a_user_source_must_restore_what_it_saves():
    class Counting(C.io.UserMinibatchSource):
        def stream_infos(self):
            return [StreamInformation("x", 0, "dense", np.float32, (2,))]

    source = Counting()
    assert source["x"] == source.streams.x
    source.restore_from_checkpoint(source.get_checkpoint_state())
    with pytest.raises(NotImplementedError, match="Counting"):
        source.restore_from_checkpoint({"position": 1})


def minibatches(source, *request):
    return [minibatch[source["x"]] for minibatch in iter(lambda: source.next_minibatch(*request), {})]


@pytest.mark.parametrize("data", [X, X.astype(int), list(X), csr(X), (X, Tensor[2])])
def test_data_in_memory_repeats_without_crossing_a_sweep(data):
    found = minibatches(MinibatchSourceFromData({"x": data}, max_samples=9), 3)
    assert [(m.num_samples, m.end_of_sweep) for m in found] == [(3, False), (2, True), (3, False), (1, True)]
    x = C.input_variable(2)
    assert np.concatenate([(x + 0).eval({x: m}) for m in found]).tolist() == [*X.tolist(), *X[:4].tolist()]


def test_a_long_sequence_comes_alone():
    data = {"x": ([np.ones((n, 2)) for n in (2, 2, 7, 1, 3)], Sequence[Tensor[2]]), "y": X}
    found = minibatches(MinibatchSourceFromData(data, C.io.FULL_DATA_SWEEP), 4)
    assert [[len(s) for s in m.as_sequences()] for m in found] == [[2, 2], [7], [1, 3]]


@pytest.mark.parametrize("data", [X, (list(X[:, None]), Sequence[Tensor[2]])])
def test_workers_share_data_in_memory(data):
    shares = [minibatches(MinibatchSourceFromData({"x": data}, 5), 4, 3, rank) for rank in range(3)]
    firsts = [[m.asarray().ravel()[::2].tolist() if len(m) else [] for m in share] for share in shares]
    assert firsts == [[[0, 6], [8]], [[2], []], [[4], []]]


def test_data_in_memory_restores():
    source, other = (MinibatchSourceFromData({"x": X}, 7) for _ in range(2))
    source.next_minibatch(3)
    other.restore_from_checkpoint(source.get_checkpoint_state())
    assert [m.asarray().tolist() for m in minibatches(other, 3)] == [X[3:].tolist(), X[:2].tolist()]


@pytest.mark.parametrize("data", [{}, {"x": X[:0]}, {"x": X, "y": X[1:]}, {"x": (X, Tensor[3])}, {"x": "text"}])
def test_bad_data_in_memory(data):
    with pytest.raises((ValueError, TypeError), match=r"stream|empty"):
        MinibatchSourceFromData(data)
