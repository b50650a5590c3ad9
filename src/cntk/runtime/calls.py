"""A question to a graph that is asked again and again, with its plans."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from cntk import graph
from cntk.graph import INFERRED, Stored, Variable, edits
from cntk.graph.nodes import sources
from cntk.runtime import repeats
from cntk.runtime.feeding import Feeder, Surprises
from cntk.runtime.lowering import Form, Lowering
from cntk.runtime.memory import Memory
from cntk.runtime.plans import Fetch, Plan, Request
from reknit import ir

#: Free dimensions make a plan per size, so only the newest are kept.
_MOST_PLANS = 64


def inputs_of(roots: Iterable[Variable]) -> list[Variable]:
    """The inputs from which `roots` are computed."""
    found = [x for x in ir.postorder(roots, sources) if not (sources(x) or x.node or isinstance(x, Stored))]
    for x in found:
        if x.is_placeholder:
            raise ValueError(f"the {x.label} must be replaced before the function can run")
    return found


def _fetches(outputs: Sequence[Variable], packed: bool, cx: Lowering) -> list[Fetch]:
    return [Fetch(x, packed=packed) for x in outputs]


class Call:
    """Computes what `build` asks for, from data for the inputs of `roots`. Any number of threads may run it.

    `build` runs once for each plan: per form of the data, and for new or continued sequences, but not per length.
    """

    def __init__(
        self,
        roots: Iterable[Variable],
        build: Callable[[Lowering], Sequence[Request]],
        training: bool = False,
        memory: Memory | None = None,
        arguments: Sequence[Variable] | None = None,
        watched: Collection[Variable] = (),
    ) -> None:
        self.roots, self.training, self.memory = list(roots), training, Memory() if memory is None else memory
        self.inputs = inputs_of(self.roots)
        graph.refresh(self.roots)
        self._build, self._watched = build, watched
        self._arguments = self.inputs if arguments is None else arguments
        self.reset()

    @staticmethod
    def fetching(outputs: Sequence[Variable], packed: bool = False, **options: Any) -> Call:
        """The call that gives the values of `outputs`."""
        return Call(outputs, functools.partial(_fetches, outputs, packed), **options)

    def reset(self) -> None:
        """Drops the plans, so that `build` is asked again."""
        self._feeder = Feeder(self.inputs, self._arguments)
        self._plans: dict[tuple[Surprises, bool], Plan] = {}
        self._edition = edits.meaning
        self._repeat: repeats.Repeat = repeats.never

    def __getstate__(self) -> dict[str, Any]:
        """Plans hold the addresses of this graph's parameters, so a copy compiles its own."""
        return vars(self) | {"_feeder": None, "_plans": {}, "_edition": None, "_repeat": repeats.never}

    def run(self, data: Any, extra: Sequence[Any] = (), memory: Memory | None = None) -> list[Any]:
        """One answer for each request. `extra` holds the arguments for `Lowering.extra_input`."""
        if extra or memory is not None:
            memory = self.memory if memory is None else memory
            plan, arguments = self.prepare(data, memory)
            return plan.run([*arguments, *extra], memory)
        results = self._repeat(data)
        if results is None:
            plan, arguments = self.prepare(data, self.memory)
            self._repeat = repeats.repeat(data, self._feeder.places, plan, arguments, self.memory)
            return plan.run(arguments, self.memory)
        return results

    def prepare(self, data: Any, memory: Memory) -> tuple[Plan, list[Any]]:
        if self._edition != edits.meaning:
            self.reset()
        arguments, surprises, marks = self._feeder.feed(data)
        key = surprises, marks is not None
        plan = self._plans.get(key) or self._compile(*key)
        if marks is not None and plan.schema:
            arguments += memory.recall(plan.schema, plan.state_dtype, marks)
        return plan, arguments

    def lowering(self, surprises: Surprises, continued: bool, **options: Any) -> Lowering:
        """An empty program with the inputs of this call."""
        forms = {x: Form(x.shape, x.is_sparse) for x in self.inputs}
        forms.update({self.inputs[index]: form for index, form in surprises})
        options.setdefault("watched", self._watched)
        cx = Lowering(forms, self.training, **options)
        if continued:
            fresh = self.lowering(surprises, False)
            fresh.lower(self.roots)
            for node, size in fresh.delays.sizes().items():
                if not isinstance(size, int):
                    raise ValueError(f"the {node.label} cannot continue a sequence: the size of its state varies")
            schema, state = fresh.delays.state()
            if state:
                cx.delays.resume(schema, state.dtype)
        return cx

    def _compile(self, surprises: Surprises, continued: bool) -> Plan:
        self._infer_inputs(surprises)
        edition = None
        while edition != edits.meaning:  # lowering an assignment to a folded constant is itself an edit
            edition = edits.meaning
            cx = self.lowering(surprises, continued)
            requests = self._build(cx)
            cx.lower(self.roots)
        plan = Plan(cx, requests)
        plan.key = surprises, continued
        kept = list(self._plans.items())[1 - _MOST_PLANS :] if edition == self._edition else []
        self._plans, self._edition = dict([*kept, (plan.key, plan)]), edits.meaning
        return plan

    def _infer_inputs(self, surprises: Surprises) -> None:
        """The first data fixes the inferred dimensions of an input for good, and with them those of parameters."""
        before = {x: x.shape for x in self.inputs if INFERRED in x.shape}
        for index, form in surprises:
            x = self.inputs[index]
            x.shape = tuple(found if n == INFERRED else n for n, found in zip(x.shape, form.shape))
        if before:
            try:
                graph.settle(self.roots)
            except Exception:
                for x, shape in before.items():
                    x.shape = shape
                raise
            self._feeder = Feeder(self.inputs, self._arguments)
