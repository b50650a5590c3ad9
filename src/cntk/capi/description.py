"""All that the C shell needs to know of a model, as one block of bytes. `c/shell.h` declares the same records."""

import math
import struct
import zlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk.capi.programs import BATCH, Programs, Source
from cntk.formats import dictionary
from cntk.formats.v2 import writer
from cntk.graph import Stored, Variable
from cntk.graph.types import compute_dtype
from reknit import ir, settings
from reknit.backends.llvm.export import Bundle
from reknit.backends.llvm.library.memory import Status
from reknit.backends.llvm.program import Generated
from reknit.backends.llvm.workspace import HEADER

NONE = -1


class ArrayPlan(NamedTuple):
    width: int  # the bytes of a number
    length: int = NONE  # unless it varies
    initial: bytes = b""  # or else zeros, or what the file has


class TensorPlan(NamedTuple):
    name: str
    shape: list[int]
    size: int
    dynamic_axes: int
    is_sparse: bool
    array: int
    lengths: int


class Binding(NamedTuple):
    """Ties an array to a word of a frame. Only a result has a rank."""

    array: int
    word: int
    rank: int = 0


class ProgramPlan(NamedTuple):
    words: int
    inputs: list[int]
    storages: list[Binding]
    arguments: list[Binding]
    results: list[Binding]
    messages: list[str]  # by status
    stream: int  # the array of the carried frames
    state_size: int


class RatePlan(NamedTuple):
    array: int
    share: float  # of the first learner's rate


class ModelPlan(NamedTuple):
    threads_word: int
    hook_word: int
    most_threads: int
    alignment: int
    slack: int
    no_memory: int
    stopped: int
    learner_kind: int  # tells a file with the state of other learners
    arrays: list[ArrayPlan]
    tensors: list[list[TensorPlan]]  # by role
    programs: list[list[ProgramPlan]]  # by target
    rates: list[RatePlan]
    cannot_carry: str  # why not
    file: bytes
    file_arrays: list[int]  # for each array in the file, in order; `NONE` for one that is compiled in
    learner_arrays: list[int]  # all else that training changes


def describe(programs: Programs, bundles: Sequence[Bundle]) -> ModelPlan:
    """Each bundle holds the programs for one target."""
    return _Planner(programs, bundles).plan


def pack(plan: ModelPlan) -> bytearray:
    """Numbers are 64-bit words, and a record is its fields. A list or text lies apart, known by offset and count."""
    block, offsets = bytearray(), dict[bytes, int]()

    def words(x: Any) -> bytes:
        if isinstance(x, tuple):
            return b"".join(map(words, x))
        if isinstance(x, int | float):
            return struct.pack("<d" if isinstance(x, float) else "<q", x)
        content = x.encode() if isinstance(x, str) else words(tuple(x)) if isinstance(x, list) else x
        if content not in offsets:
            offsets[content] = len(block)
            block.extend(content)
            block.extend(bytes(8 - len(block) % 8))  # at least one, to end a text
        return words((offsets[content], len(x)))

    size = sum(8 if isinstance(x, int) else 16 for x in plan)
    block.extend(bytes(size))
    block[:size] = words(plan)
    return block


class _Planner:
    def __init__(self, programs: Programs, bundles: Sequence[Bundle]) -> None:
        self.programs, self.numbers = programs, dict[Hashable, int]()
        self.arrays: list[ArrayPlan] = []
        self._add(BATCH, 0)
        recipe = programs.recipe

        document, parts = writer.to_document(recipe.network.described_root(), "")
        owners = {id(entry["value"]): parts[uid] for uid, entry in document.variables.items() if "value" in entry}
        stored = [owners.get(id(array)) for array in _arrays(document.model)]
        saved = [x.storage if isinstance(x, Stored) and not x.literal else None for x in stored]
        file_arrays = [self._add(x, x.dtype.itemsize, math.prod(x.shape)) if x else NONE for x in saved]

        tensors = [
            [self._input(x) for x in programs.inputs],
            [self._output(x) for x in recipe.outputs],
            [_tensor(x, self._storage(x.storage)) for x in programs.parameters],
            [_tensor(x, self._storage(storage)) for x, storage in programs.gradients.items()],
            [self._criterion(index, x) for index, x in enumerate(programs.criteria)],
        ]
        rates = [x.rate_storage for x in recipe.learners if x.rate_storage]
        shares = [x.item() / rates[0].item() if rates[0].item() else 1.0 for x in rates]
        changing = [
            *rates,
            *(x.storage for x in programs.parameters),
            *(programs.sources["train"].program.updates if recipe.learners else ()),
        ]
        learner_arrays = [self._storage(x) for x in dict.fromkeys(changing) if x not in saved]
        plans = [
            [self._program(source, x.programs[name]) for name, source in programs.sources.items()] for x in bundles
        ]

        file = b"".join(dictionary.encode(document.model).chunks)
        sizes = [self.arrays[number].width * self.arrays[number].length for number in learner_arrays]
        kind = zlib.crc32(repr(([type(getattr(x, "_rule", x)).__name__ for x in recipe.learners], sizes)).encode())
        if len(file) + sum(sizes) > dictionary.MOST_MESSAGE_BYTES:
            raise ValueError("the weights and the learner's state exceed 2 GB, which is the most that C can save")
        self.plan = ModelPlan(
            HEADER.index["threads"], HEADER.index["hook"], settings.MOST_THREADS, ir.ALIGNMENT, ir.SLACK,
            Status.NO_MEMORY, Status.STOPPED, kind, self.arrays, tensors, plans,
            [RatePlan(self._storage(x), share) for x, share in zip(rates, shares)],
            programs.cannot_carry, file, file_arrays, learner_arrays,
        )  # fmt: skip

    def _add(self, key: Hashable, width: int, count: int = NONE, initial: bytes = b"") -> int:
        if key not in self.numbers:
            self.numbers[key] = len(self.arrays)
            self.arrays.append(ArrayPlan(width, count, initial))
        return self.numbers[key]

    def _storage(self, storage: ir.Storage) -> int:
        value = storage.read()
        initial = value.tobytes() if storage not in self.numbers and value.any() else b""
        return self._add(storage, value.itemsize, value.size, initial)

    def _input(self, x: Variable) -> TensorPlan:
        array = self._add(("input", x), compute_dtype(x.dtype).itemsize)
        for part in ("starts", "columns") if x.is_sparse else ():
            self._add((part, x), 4)
        lengths = self._add(("lengths", x.dynamic_axes), 8) if len(x.dynamic_axes) > 1 else NONE
        return _tensor(x, array)._replace(is_sparse=x.is_sparse, lengths=lengths)

    def _output(self, x: Variable) -> TensorPlan:
        array = self._add(("output", x), compute_dtype(x.dtype).itemsize)
        has_lengths = ("output lengths", x) in self.programs.sources["evaluate"].results
        return _tensor(x, array)._replace(lengths=self._add(("output lengths", x), 8) if has_lengths else NONE)

    def _criterion(self, index: int, x: Variable) -> TensorPlan:
        return TensorPlan(x.name or x.uid, [], 1, 0, False, self._add(("criterion", index), 8), NONE)

    def _program(self, source: Source, generated: Generated) -> ProgramPlan:
        arguments = [argument for arrays in generated.arguments() for argument in arrays]
        stream = NONE
        if source.stream and (dtype := arguments[-1][0]):
            stream, *_ = (
                self._add((part, source.stream), dtype.itemsize) for part in ("frames", "next frames", "going on")
            )
        results = zip(source.results, generated.results, strict=True)
        statuses = range(1, len(Status) + len(generated.messages))
        return ProgramPlan(
            words=generated.workspace.size,
            inputs=[self.programs.inputs.index(x) for x in source.inputs],
            storages=[Binding(self._storage(x), word) for x, word in generated.workspace.storages.items()],
            arguments=[
                Binding(self.numbers[x], word) for x, (_, word) in zip(source.arguments, arguments, strict=True)
            ],
            results=[Binding(self.numbers[key], result.word, result.rank) for key, result in results],
            messages=["", *map(generated.message, statuses)],
            stream=stream,
            state_size=source.state_size,
        )


def _tensor(x: Variable, array: int) -> TensorPlan:
    shape = [max(int(n), NONE) for n in x.shape]
    size = NONE if NONE in shape else math.prod(shape)
    return TensorPlan(x.name or x.uid, shape, size, len(x.dynamic_axes), False, array, NONE)


def _arrays(value: Any) -> Iterator[ir.Array]:
    """The arrays in a dictionary, in the order of its file."""
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item)
