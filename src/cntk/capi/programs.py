"""The programs behind the steps of a C handle."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from cntk import graph, runtime
from cntk.capi.recipes import Recipe
from cntk.eval.criteria import Criterion
from cntk.graph import Parameter, Variable, edits
from cntk.learners.base import scalar_storage
from cntk.learners.pipeline import TOUCHED
from cntk.runtime.calls import inputs_of
from cntk.train.step import Step
from reknit import ir
from reknit.passes.gradients import touched_rows

#: Each array of a handle has a key, by which programs share it: a storage, a pair that says what it is, or this.
BATCH = "batch"
Results = dict[Hashable, ir.Node | ir.Layout]


@dataclass
class Source:
    """A program, with the keys of its arguments and results. A sparse input has three arguments."""

    program: ir.Program
    inputs: list[Variable] = field(default_factory=list)
    arguments: list[Hashable] = field(default_factory=list)
    results: list[Hashable] = field(default_factory=list)
    #: Whose carried state it reads, if any, and how many numbers that has for each sequence.
    stream: str | None = None
    state_size: int = 0


class Programs:
    """`sources` are in the order of the shell's `EVALUATE`, `TRAIN` and so on."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.criteria = recipe, recipe.criteria if recipe.learners else []
        roots = [*recipe.outputs, *self.criteria]
        graph.refresh(roots)
        self.inputs = list(dict.fromkeys([*self._ordered(recipe.outputs), *self._ordered(roots)]))
        for x in self.inputs:
            if min(x.shape, default=1) < 1:
                raise ValueError(f"the {x.label} needs a fixed shape for use from C, but has {x.shape}")
        everything = graph.leaves(graph.Combine([*recipe.network.root.outputs, *roots]))
        self.parameters = [x for x in everything if isinstance(x, Parameter)]
        learning = {x for learner in recipe.learners for x in learner.parameters}
        #: Where `backward` leaves its results.
        self.gradients = {x: ir.Storage(x.shape, x.storage.dtype) for x in self.parameters if x in learning}
        self.touched: dict[Parameter, ir.Storage] = {}
        self.samples = scalar_storage()
        self.cannot_carry = ""
        self.sources: dict[str, Source] = {}
        edition = None
        while edition != edits.meaning:  # lowering an assignment to a folded constant is itself an edit
            edition = edits.meaning
            self.sources["evaluate"] = self._lower(recipe.outputs, "evaluation", self._outputs)
            if recipe.learners:
                self.sources["train"] = self._lower(roots, "training", self._train)
                self.sources["forward"] = self._lower(roots, "training", self._forward, effects=False)
                self.sources["backward"] = self._lower(roots, "training", self._backward)
                self.sources["update"] = self._update()

    def _ordered(self, roots: Sequence[Variable]) -> list[Variable]:
        """The inputs of these roots, in the order of the model's `arguments`."""
        order = {x: i for i, x in enumerate(graph.leaves(graph.Combine(roots)))}
        return sorted(inputs_of(roots), key=order.__getitem__)

    def _lower(
        self, roots: list[Variable], stream: str, build: Callable[[runtime.Lowering], Results], effects: bool = True
    ) -> Source:
        call = runtime.Call(roots, lambda cx: [], training=stream == "training")
        try:
            cx = call.lowering((), continued=True)  # which also serves new sequences
        except ValueError as error:
            cx, self.cannot_carry = call.lowering((), continued=False), str(error)
        results = build(cx)
        cx.lower(roots)

        arguments: list[Hashable] = [BATCH]
        for x in call.inputs:
            if len(x.dynamic_axes) > 1 and ("lengths", x.dynamic_axes) not in arguments:
                arguments.append(("lengths", x.dynamic_axes))
            arguments += [("starts", x), ("columns", x)] * x.is_sparse + [("input", x)]
        source = Source(ir.Program([*cx.inputs, *cx.delays.inputs], [], cx.updates if effects else {}), call.inputs)
        if cx.delays.inputs:
            arguments += [("frames", stream), ("going on", stream)]
            schema, state = cx.delays.state()
            source.stream, source.state_size = stream, sum(size for _, size in schema)
            results |= {("next frames", stream): state} if effects and state else {}
        source.arguments, source.results, source.program.outputs = arguments, list(results), list(results.values())
        return source

    def _outputs(self, cx: runtime.Lowering) -> Results:
        results: Results = {}
        for x in self.recipe.outputs:
            results["output", x] = value = cx.value(x)
            if value.layout and value.layout.batch:
                results["output lengths", x] = value.layout
        return results

    def _step(self, cx: runtime.Lowering, fused: bool) -> tuple[Results, ir.Node, list[ir.Node]]:
        """The averages of the criteria, the number of samples and, unless `fused`, the gradients."""
        loss, *metrics = self.criteria
        criteria = [Criterion.of_loss(loss), *map(Criterion.of_metric, metrics)]
        totals = [(scalar_storage(), scalar_storage()) for _ in criteria]
        learned = list(self.gradients)
        step = Step(criteria, totals, self.recipe.learners) if fused else Step(criteria, totals, [], [], learned)
        gradients = step.build(cx)
        sums, counts = ([cx.updates.pop(storage) for storage in column] for column in zip(*totals))
        return {("criterion", i): x / counts[0] for i, x in enumerate(sums)}, counts[0], gradients

    def _train(self, cx: runtime.Lowering) -> Results:
        averages, _, _ = self._step(cx, fused=True)
        for learner in self.recipe.learners:
            learner.add_schedules(cx)
        return self._outputs(cx) | averages

    def _forward(self, cx: runtime.Lowering) -> Results:
        return self._outputs(cx) | self._step(cx, fused=False)[0]

    def _backward(self, cx: runtime.Lowering) -> Results:
        """Repeats the forward pass, whose random draws are still the same."""
        _, cx.updates[self.samples], gradients = self._step(cx, fused=False)
        for (x, storage), gradient in zip(self.gradients.items(), gradients):
            cx.updates[storage] = gradient
            if rows := touched_rows(gradient):
                self.touched[x] = ir.Storage(tuple(n for n in rows.shape if isinstance(n, int)), rows.dtype)
                cx.updates[self.touched[x]] = rows
        return {}

    def _update(self) -> Source:
        cx = runtime.Lowering({}, training=False)
        gradients = {x: ir.read(storage) for x, storage in self.gradients.items()}
        for x, storage in self.touched.items():  # as in the fused step; but the caller may have filled in more rows
            across = [axis for axis, n in enumerate(storage.shape) if n == 1]
            filled = ir.reduce("max", ir.elementwise("ne", gradients[x], 0), across)
            cx.shared[TOUCHED, gradients[x]] = ir.elementwise("maximum", ir.read(storage), filled)
        for learner in self.recipe.learners:
            learner.add_updates(cx, [gradients[x] for x in learner.parameters], ir.read(self.samples))
            learner.add_schedules(cx)
        return Source(ir.Program([], [], cx.updates))
