"""Evaluates one graph, and differentiates it on request."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cntk import graph
from cntk.device import DeviceDescriptor, computing_on, current_device
from cntk.graph import Node, Stored, Variable, edits
from cntk.graph.nodes import resolved, sources
from cntk.graph.types import compute_dtype
from cntk.runtime.batches import Batch, copied, present
from cntk.runtime.calls import Call
from cntk.runtime.conversion import as_batch
from cntk.runtime.host import Tape
from cntk.runtime.lowering import Lowering
from cntk.runtime.memory import Memory
from cntk.runtime.plans import Fetch, Plan, Request
from reknit import ir

type Variables = tuple[Variable, ...]
#: A product of so many terms costs more to repeat in the backward pass than to copy out and in again.
_COSTLY_TERMS = 256


@dataclass(eq=False, repr=False)
class BackPropState:
    """All that is needed to repeat a forward pass exactly. It shares no memory, so any number may live."""

    call: Call
    plan: Plan
    arguments: list[Any]
    #: What the pass itself went on to overwrite, such as running statistics and counts of random draws.
    overwritten: dict[ir.Storage, ir.Array]
    versions: dict[Stored, int]
    edition: int
    tape: Tape
    roots: dict[Variable, Batch]
    products: dict[Variable, ir.Array]
    #: What `assign` is to write. As in CNTK, that waits for the backward pass.
    deferred: dict[ir.Storage, ir.Array]
    #: The backward pass runs there too.
    ran_on: DeviceDescriptor = field(default_factory=current_device)

    def device(self) -> DeviceDescriptor:
        return self.ran_on


class _Recording(NamedTuple):
    """The call for a forward pass, what it reads, what its assignments are to write, and the products it keeps."""

    call: Call
    stored: list[Stored]
    assigned: list[ir.Storage]
    products: list[Variable]


class Runner:
    """The calls on the graph under `root`, cached by what they ask for. They share one recurrent state."""

    def __init__(self, root: Node) -> None:
        self._root, self._memory = root, Memory()
        self._calls: dict[Any, Call] = {}
        self._recordings: dict[tuple[Variables, bool], _Recording] = {}

    def _require_own(self, variables: Variables) -> None:
        nodes = graph.nodes_under(self._root, into_blocks=True)
        own = {x for node in nodes for x in (*node.inputs, *node.outputs)}
        for x in variables:
            if x not in own:
                raise ValueError(f"the {x.label} is not part of this function")

    def _call(self, roots: Variables, build: Callable[[Lowering], Sequence[Request]], **options: Any) -> Call:
        self._require_own(roots)
        arguments = [x for x in graph.leaves(self._root) if not isinstance(x, Stored)]
        return Call(roots, build, memory=self._memory, arguments=arguments, **options)

    def evaluation(self, outputs: Variables, packed: bool = False) -> Call:
        key = outputs, packed
        if key not in self._calls:
            self._calls[key] = self._call(outputs, lambda cx: [Fetch(x, None, packed) for x in outputs])
        return self._calls[key]

    def gradients(self, data: Any, root: Variable, wrt: Variables, outputs: Variables, packed: bool) -> list[Any]:
        """The gradients of the sum of `root`, and then the values of `outputs`, from a single program."""

        def build(cx: Lowering) -> list[Fetch]:
            found = cx.gradients({root: ir.full(1, ir.Type(cx.value(root).dtype, ()))}, wrt)
            return [*map(Fetch, wrt, found, [packed] * len(wrt)), *(Fetch(x, None, packed) for x in outputs)]

        _require_gradients(wrt)
        key = root, wrt, outputs, packed
        if key not in self._calls:
            self._calls[key] = self._call((root, *outputs, *wrt), build, training=True, watched=wrt)
        return self._calls[key].run(data)

    def _recording(self, fetched: Variables, on_cpu: bool) -> _Recording:
        reached = ir.postorder(fetched, sources)
        targets = [resolved(x.node.inputs[0]) for x in reached if x.node and x.node.op_name == "Assign"]
        assigned = list(dict.fromkeys(x.storage for x in targets if isinstance(x, Stored)))
        products = list(filter(_is_costly, reached)) if on_cpu else []

        def build(cx: Lowering) -> list[Request]:
            cx.lower(fetched)
            return [*(Fetch(x, packed=True) for x in fetched), *map(cx.updates.pop, assigned), *map(cx.value, products)]

        stored = [x for x in reached if isinstance(x, Stored)]
        return _Recording(self._call(fetched, build, training=True), stored, assigned, products)

    def forward(self, data: Any, outputs: Variables, roots: Variables, packed: bool) -> tuple[BackPropState, list[Any]]:
        """Evaluates in training mode, so that `backward` can start from any of `roots`."""
        fetched = tuple(dict.fromkeys((*outputs, *roots)))
        key = fetched, current_device().gpu_index is None
        if key not in self._recordings:
            self._recordings[key] = self._recording(*key)
        call, stored, assigned, costly = self._recordings[key]
        plan, arguments = call.prepare(data, self._memory)
        arguments = list(map(copied, arguments))
        overwritten = {storage: storage.read().copy() for storage in plan.program.updates}
        versions = {x: x.version for x in stored if not overwritten or x.literal or x.storage not in overwritten}
        tape = Tape()
        results = iter(plan.run(arguments, self._memory, tape))
        batches, deferred = dict(zip(fetched, results)), dict(zip(assigned, results))
        products = dict(zip(costly, results))
        kept = {x: batches[x] for x in roots}
        state = BackPropState(
            call, plan, arguments, overwritten, versions, edits.meaning, tape, kept, products, deferred
        )
        return state, [batches[x] if packed else present(batches[x], x.is_sparse) for x in outputs]

    def backward(self, state: BackPropState, seeds: Mapping[Variable, Any], wrt: Variables, packed: bool) -> list[Any]:
        """Repeats the forward pass of `state`, and gives the gradients of `sum(root * seed)` over all seeds."""
        for x, version in state.versions.items():
            if x.version != version:
                raise RuntimeError(f"the {x.label} has changed since the forward pass: run forward again")
        key = tuple(seeds), wrt, packed
        if key not in state.plan.derived:
            self._require_own(wrt)
            state.plan.derived[key] = _backward_plan(state, *key)
        plan, direct, recalled = state.plan.derived[key]
        arguments = [*state.arguments, *state.overwritten.values()]
        for (root, seed), is_direct in zip(seeds.items(), direct):
            batch = _seed(root, seed, state.roots[root])
            if is_direct:
                arguments.append(batch.dense())
            else:
                flat = batch.padded().ravel()
                arguments += len(flat), flat
        arguments += map(state.products.__getitem__, recalled)
        with computing_on(state.ran_on):
            results: list[Any] = plan.run(arguments, state.call.memory, Tape(state.tape))
        for storage, value in state.deferred.items():
            storage.write(value)
        return results


def _is_costly(x: Variable) -> bool:
    if not (x.node and x.node.op_name == "Times" and x.dynamic_axes):
        return False
    left, right = x.node.inputs
    return not left.is_sparse and math.prod(right.shape[: -x.node.attributes["outputRank"]]) >= _COSTLY_TERMS


def _backward_plan(
    state: BackPropState, roots: Variables, wrt: Variables, packed: bool
) -> tuple[Plan, list[bool], list[Variable]]:
    """The plan, whether it takes each seed as it is, and the products that it takes after them."""
    for root in roots:
        if root not in state.roots:
            raise ValueError(f"the {root.label} was not among the keep_for_backward of the forward pass")
    if state.edition != edits.meaning:
        raise RuntimeError("a function was changed after the forward pass: run forward again")
    _require_gradients(wrt)
    cx = state.call.lowering(*state.plan.key, watched=wrt, replaced=state.overwritten, known=set(state.products))
    types = [cx.value(root).type for root in roots]
    direct = list(map(cx.can_feed, types))
    seeds = [cx.extra_input(x) if is_direct else _padded_input(cx, x) for x, is_direct in zip(types, direct)]
    found = cx.gradients(dict(zip(roots, seeds)), wrt)
    cx.extra_inputs += cx.recalled.values()
    plan = Plan(cx, [Fetch(x, gradient, packed) for x, gradient in zip(wrt, found)], effects=False)
    return plan, direct, list(cx.recalled)


def _padded_input(cx: Lowering, type: ir.Type) -> ir.Node:
    """An input whose sizes the program computes itself. It is fed as its number of elements, and those, padded."""
    elements = ir.Layout()
    cx.extra_inputs.append(elements)
    flat = ir.unpack(cx.extra_input(ir.Type(type.dtype, (), elements)))
    layouts = [x for x in (type.layout.batch, type.layout) if x] if type.layout else []
    shape = (*(x.extent for x in layouts), *type.shape)
    return functools.reduce(ir.pack, layouts, ir.reshape(ir.slice_axis(flat, 0, 0, ir.product(shape)), shape))


def _seed(root: Variable, seed: Any, value: Batch) -> Batch:
    dtype = compute_dtype(root.dtype)
    if value.lengths is None and type(seed) is np.ndarray and seed.shape == value.rows.shape and seed.dtype is dtype:
        return Batch(np.asarray(seed, order="C"), *value[1:])
    batch = as_batch(root, seed).astype(dtype)
    same_lengths = value.lengths is None or np.array_equal(batch.lengths, value.lengths)  # type: ignore[arg-type]
    if (batch.shape, batch.count) != (value.shape, value.count) or not same_lengths:
        raise ValueError(f"the gradient of the {root.label} differs from its value in shape, batch size or lengths")
    return batch


def _require_gradients(variables: Sequence[Variable]) -> None:
    for x in variables:
        if not x.needs_gradient:
            raise ValueError(f"the {x.label} has no gradient: only parameters and inputs with needs_gradient=True do")
