"""One compiled program, with the way from its results to what the caller asked for."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk.device import DeviceDescriptor, current_device
from cntk.graph import Variable
from cntk.runtime import host, sparse
from cntk.runtime.batches import Batch, present, split
from cntk.runtime.lowering import Lowering
from cntk.runtime.memory import Memory
from reknit import ir
from reknit.backends import compile_for_gpu, compile_program, gpus
from reknit.backends.executable import Executable
from reknit.passes.gradients import touched_rows


class Fetch(NamedTuple):
    """Asks for the value of a variable, or for a `node` of its type, as users get it or else `packed` in a `Batch`."""

    variable: Variable
    node: ir.Node | None = None
    packed: bool = False


type Request = Fetch | ir.Node | ir.Layout
#: Makes one answer from the results of the program and its arguments.
type Answer = Callable[[list[Any], list[Any]], Any]


class _OnCurrentDevice:
    """A program that is compiled for each device when it first runs there."""

    def __init__(self, program: ir.Program) -> None:
        self._program = program
        self._compiled: dict[DeviceDescriptor, Executable] = {}

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        device = current_device()
        if device not in self._compiled:
            program, index = self._program, device.gpu_index
            self._compiled[device] = compile_program(program) if index is None else compile_for_gpu(program, index)
        return self._compiled[device].run(arguments)


class Plan:
    def __init__(self, cx: Lowering, requests: Sequence[Request], effects: bool = True) -> None:
        """Without `effects`, the plan writes to no storage and leaves no recurrent state."""
        self._inputs, self._outputs = [*cx.inputs, *cx.delays.inputs, *cx.extra_inputs], list[ir.Node | ir.Layout]()
        self._outputs += [(x.node or cx.value(x.variable)) if isinstance(x, Fetch) else x for x in requests]
        answers = {i: self._answer(x, i) for i, x in enumerate(requests) if isinstance(x, Fetch)}
        self._answers = [(i, answer) for i, answer in answers.items() if answer]
        self._outputs += cx.effects
        self._count = len(requests)
        self.schema, state = cx.delays.state() if effects else ((), None)
        self.state_dtype = state.dtype if state else ir.FLOAT32
        self._outputs += [state] if state else []
        self.program = ir.Program(self._inputs, self._outputs, cx.updates if effects else {})
        self.program.deferred = (len(self._outputs) - 1,) if state else ()
        self._run = _OnCurrentDevice(self.program).run if gpus.may_exist() else compile_program(self.program).run
        self._calls_user_code = cx.calls_user_code
        #: What its call knows it by.
        self.key: Any = None
        #: What others have built on this plan, and that is to go with it.
        self.derived: dict[Any, Any] = {}

    def _answer(self, fetch: Fetch, index: int) -> Answer | None:
        node, dtype = self._outputs[index], fetch.variable.dtype
        assert isinstance(node, ir.Node)
        layout, as_sparse = node.layout, fetch.variable.is_sparse and fetch.node is None
        plain = not (fetch.packed or as_sparse or dtype is np.float16)
        sparse_gradient = fetch.packed and fetch.node and fetch.variable.is_parameter and touched_rows(node)
        if plain and not (layout and layout.batch):
            return None
        given = layout in self._inputs
        if layout and layout.batch and not given and layout not in self._outputs:
            self._outputs.append(layout)
        slot = (self._inputs if given else self._outputs).index(layout) if layout and layout.batch else None
        if plain and slot is not None:
            return lambda results, arguments: split(results[index], (arguments if given else results)[slot])

        def answer(results: list[Any], arguments: list[Any]) -> Any:
            rows = results[index].astype(dtype or np.float32, copy=False)
            lengths = None if slot is None else (arguments if given else results)[slot]
            count = len(rows if lengths is None else lengths) if layout else None
            batch = Batch(rows, rows.shape[bool(layout) :], count, lengths)
            if sparse_gradient:  # as in CNTK
                return batch._replace(rows=sparse.from_dense(rows))
            return batch if fetch.packed else present(batch, as_sparse)

        return answer

    def run(self, arguments: list[Any], memory: Memory, tape: host.Tape | None = None) -> list[Any]:
        if self._calls_user_code:
            token = host.tape.set(tape or host.Tape())
            try:
                results = self._run(arguments)
            finally:
                host.tape.reset(token)
        else:
            results = self._run(arguments)
        if self.schema:
            memory.store(self.schema, results.pop())
        if self._answers or self._calls_user_code:
            for index, answer in self._answers:
                results[index] = answer(results, arguments)
            del results[self._count :]
        return results
