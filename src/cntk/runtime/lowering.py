"""Turns a graph into the IR."""

import contextlib
import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cntk import probes
from cntk.graph import Axes, Node, Primitive, Shape, Stored, UserNode, Variable
from cntk.graph.inference import cycle_order, explained, is_cycle, is_delayed
from cntk.graph.nodes import link, resolved, sources
from cntk.graph.types import UNKNOWN_SHAPE, compute_dtype
from cntk.runtime import host, layouts
from cntk.runtime.delays import Delays
from reknit import ir
from reknit.passes.gradients import gradients
from reknit.passes.loops import components

_MOST_GUESSES = 8


class Form(NamedTuple):
    """What a plan compiles in of the data for one input."""

    shape: Shape
    is_sparse: bool
    #: Whether its sequence axis has a batch size that differs from that of the inputs before it.
    own_batch: bool = False


class Lowering:
    """A program under construction. Operations see it as their `graph.Context`.

    Its inputs are the batch sizes and then, for each of `forms`, the lengths of an axis not seen before and the rows.
    """

    def __init__(
        self,
        forms: Mapping[Variable, Form],
        training: bool,
        watched: Collection[Variable] = (),
        replaced: Iterable[ir.Storage] = (),
        known: Collection[Variable] = (),
    ) -> None:
        """Gradients can be asked for the `watched` outputs of nodes. `replaced` storage becomes extra inputs.

        The caller has the values of the `known` outputs, and feeds them to the inputs in `recalled`.
        """
        self.training, self._watched, self._known = training, watched, known
        self.recalled: dict[Variable, ir.Node] = {}
        self.shared: dict[Any, Any] = {}
        self.updates: dict[ir.Storage, ir.Node] = {}
        self.calls_user_code = False
        #: The rank in a distributed job. Each worker draws other random numbers for its samples.
        self.worker = 0
        #: Values that nobody asked for, but whose computation the user can observe.
        self.effects: list[ir.Node] = []
        self._user_operands: list[ir.Node] = []
        self._values: dict[Variable, ir.Node] = {}
        self._layouts: dict[Axes, ir.Layout | None] = {(): None}
        self._cycle: Collection[Variable] = ()

        batch = ir.Layout()
        self.batch = batch if any(x.dynamic_axes for x in forms) else None
        self.inputs: list[ir.Layout | ir.Node] = [batch]
        for variable, form in forms.items():
            self._add_input(variable, form, batch)
        self.delays = Delays(self.batch)
        self.extra_inputs: list[ir.Layout | ir.Node] = []
        self._reads = {storage: self.extra_input(ir.Type(storage.dtype, storage.shape)) for storage in replaced}

    def _add_input(self, variable: Variable, form: Form, batch: ir.Layout) -> None:
        axes, dtype = variable.dynamic_axes, self.dtype(variable)
        if axes:
            self._layouts.setdefault(axes[:1], batch)
        if axes not in self._layouts:
            if form.own_batch:
                batch = ir.Layout()
                self.inputs.insert(0, batch)
            sequences = self._layouts[axes] = ir.Layout(batch)
            self.inputs.append(sequences)
        if form.is_sparse:
            name = f"the {variable.label}"
            node = ir.sparse_input(dtype, math.prod(form.shape), self._layouts[axes], name, variable.is_sparse)
        else:
            node = ir.dense_input(ir.Type(dtype, form.shape, self._layouts[axes]))
        self.inputs.append(node)
        self._values[variable] = ir.reshape(node, form.shape)

    def extra_input(self, type: ir.Type) -> ir.Node:
        """An argument that the caller passes after the user's data."""
        node = ir.dense_input(type)
        self.extra_inputs.append(node)
        return node

    def can_feed(self, type: ir.Type) -> bool:
        """Whether the sizes of a type follow from the arguments alone."""
        return type.layout in (None, *self.inputs) and all(isinstance(n, int) for n in type.shape)

    def value(self, variable: Variable) -> ir.Node:
        if variable not in self._values:
            self.lower([variable])
        return self._values[variable]

    def bind(self, variable: Variable, value: ir.Node) -> None:
        """Makes `value` that of `variable`, for all that is lowered from now on."""
        self._values[variable] = value

    def gradients(self, seeds: Mapping[Variable, ir.Node], wrt: Sequence[Variable]) -> list[ir.Node]:
        """The gradient of `sum(root * seed)`, over all seeds and the whole batch, for each of `wrt`."""
        merged: dict[ir.Node, ir.Node] = {}
        for variable, seed in seeds.items():
            root = self.value(variable)
            merged[root] = merged[root] + seed if root in merged else seed
        # As in CNTK, a user function's `backward` runs whenever an operand needs a gradient: many are there to look.
        found = gradients(merged, [*map(self.value, wrt), *self._user_operands])
        self.effects += found[len(wrt) :]
        return found[: len(wrt)]

    # The context of operations

    def dtype(self, variable: Variable) -> ir.DType:
        return compute_dtype(variable.dtype)

    def layout(self, variable: Variable) -> ir.Layout | None:
        if variable in self._values:
            return self._values[variable].layout
        if variable.dynamic_axes not in self._layouts:
            raise ValueError(f"no input gives the dynamic axes {variable.dynamic_axes} of the {variable.label}")
        return self._layouts[variable.dynamic_axes]

    def align(self, x: ir.Node, layout: ir.Layout | None) -> ir.Node:
        return layouts.align(x, layout)

    def count_draws(self, node: Node, more: int) -> ir.Node:
        count = self._read(node.draws)
        self.updates[node.draws] = count + more
        return count

    def random(self, node: Node, type: ir.Type, draw: int = 0) -> ir.Node:
        count = self.count_draws(node, 1)
        digest = hashlib.blake2b(f"{int(node.attributes.get('rngSeed', 0))} {draw}".encode(), digest_size=6).digest()
        key, size = int.from_bytes(digest), ir.product(type.shape)
        if type.layout or isinstance(size, ir.Size):
            return ir.random(count + (key + (self.worker << 32)), type)
        drawn = count * size  # successive calls go on in one stream, whatever their size
        return ir.random(ir.elementwise("floor", drawn / 2**32) + key, type, drawn)

    def assign(self, variable: Variable, value: ir.Node) -> None:
        variable = resolved(variable)
        if not isinstance(variable, Stored):
            raise ValueError(f"only a parameter or constant can be assigned to, not the {variable.label}")
        storage = variable.storage
        self.updates[storage] = ir.broadcast(ir.cast(value, storage.dtype), storage.shape, None)

    def delay(self, node: Node, x: ir.Node, initial: ir.Node, offset: int) -> ir.Node:
        value = self.delays.open(node, x.type._replace(shape=ir.joint_shape([x.shape, initial.shape])), initial, offset)
        self.delays.close(node, x)
        return value

    # The walk

    def lower(self, roots: Iterable[Variable]) -> None:
        for part in components(roots, lambda x: [] if x in self._values else sources(x)):
            if is_cycle(part) and part[0] not in self._values:
                self._lower_cycle(part)
            else:
                self._lower(part[0])

    def _read(self, storage: ir.Storage) -> ir.Node:
        if storage not in self._reads:
            self._reads[storage] = ir.read(storage)
        return self._reads[storage]

    def _lower(self, variable: Variable) -> None:
        if variable in self._values:
            return
        if linked := link(variable):
            self._define(variable, self._values[linked])
        elif isinstance(variable, Stored):
            view = variable.view() if variable.literal else None
            self._values[variable] = (
                self._read(variable.storage) if view is None else ir.constant(view.astype(self.dtype(variable)))
            )
        elif node := variable.node:
            with _blaming(node):
                for output, value in zip(node.outputs, self._results(node), strict=True):
                    for probe in probes.active.values():
                        value = probe(node, value)
                    self._define(output, value)
        else:
            raise ValueError(f"no data was given for the {variable.label}")

    def _define(self, variable: Variable, value: ir.Node) -> None:
        if variable in self._known and self.can_feed(value.type):
            self.recalled[variable] = ir.dense_input(value.type)
            value = ir.custom_gradient(self.recalled[variable], [value], _passed_on)
        if variable in self._watched:  # a node of its own, since it may be a mere alias
            value = ir.custom_gradient(value, [value], _passed_on)
        self._values[variable] = value
        self._layouts.setdefault(variable.dynamic_axes, value.layout)

    def _results(self, node: Node) -> Sequence[ir.Node]:
        if any(x.shape == UNKNOWN_SHAPE for x in node.outputs):
            raise ValueError("its shape could not be inferred")
        operands = self._aligned(node.inputs)
        if isinstance(node, UserNode):
            self.calls_user_code = True
            self._user_operands += [x for variable, x in zip(node.inputs, operands) if variable.needs_gradient]
            return host.lower(self, node, operands, looped=any(x in self._cycle for x in node.outputs))
        assert isinstance(node, Primitive)
        if node.operation.cast:
            operands = [ir.cast(x, self.dtype(node.outputs[0])) for x in operands]
        results = node.operation.lower(self, node, *operands)
        return [results] if isinstance(results, ir.Node) else results

    def _oldest(self, variables: Iterable[Variable], axes: Axes) -> ir.Layout | None:
        found = (self._values[x].layout for x in variables if x.dynamic_axes == axes)
        return min(filter(None, found), key=lambda layout: layout.serial, default=None)

    def _aligned(self, variables: list[Variable]) -> list[ir.Node]:
        """Values with equal dynamic axes on one layout, and all on one batch, which is that of any sequences."""
        values = [self._values[x] for x in variables]
        if len({x.layout for x in values} - {None}) < 2:
            return values
        targets = {axes: self._oldest(variables, axes) for axes in dict.fromkeys(x.dynamic_axes for x in variables)}
        batch = next((layout.batch for layout in targets.values() if layout and layout.batch), None)
        values = [self.align(value, targets[x.dynamic_axes]) for x, value in zip(variables, values)]
        return [self.align(value, batch) for value in values]

    def _lower_cycle(self, cycle: list[Variable]) -> None:
        """Lowers one step. Free dimensions of the state are guessed, until the step returns what it was given."""
        order, self._cycle = cycle_order(cycle), set(cycle)
        outside = [x for variable in cycle for x in sources(variable) if x not in self._cycle]
        shapes = {x: self._guess(x, outside) for x in order if is_delayed(x)}
        for _ in range(_MOST_GUESSES):
            for variable in order:
                if variable in shapes:
                    self._open(variable, shapes[variable], outside)
                elif all(x in self._values for x in sources(variable)):
                    self._lower(variable)
                else:
                    raise ValueError(f"the {variable.label} depends on itself without a past_value or future_value")
            found = {x: ir.joint_shape(self._values[y].shape for y in (x, *sources(x))) for x in shapes}
            if found == shapes:
                break
            shapes = found
            for variable in cycle:
                for output in variable.node.outputs if variable.node and not variable.node.body else [variable]:
                    self._values.pop(output, None)
        for node in (x.node for x in shapes if x.node):
            with _blaming(node):
                self.delays.close(node, ir.cast(self._values[node.inputs[0]], self.dtype(node.outputs[0])))
        self._cycle = ()

    def _guess(self, state: Variable, outside: list[Variable]) -> ir.Shape:
        alike = (self._values[x].shape for x in outside if x.shape == state.shape)
        return next(alike, tuple(n if n >= 0 else 1 for n in state.shape))

    def _open(self, state: Variable, shape: ir.Shape, outside: list[Variable]) -> None:
        node = state.node
        assert node
        with _blaming(node):
            if state.shape == UNKNOWN_SHAPE or len(state.dynamic_axes) < 2:
                raise ValueError("the shape and the sequence axis of its recurrence could not be inferred")
            layout = self._oldest(outside, state.dynamic_axes) or self.layout(state)
            assert layout
            initial = self.align(ir.cast(self._values[node.inputs[1]], self.dtype(state)), layout.batch)
            type = ir.Type(initial.dtype, shape, layout)
            self._define(state, self.delays.open(node, type, initial, node.delay * node.attributes["offset"]))


def _passed_on(gradient: ir.Node, result: ir.Node, x: ir.Node) -> list[ir.Node]:
    return [gradient]


@contextlib.contextmanager
def _blaming(node: Node) -> Iterator[None]:
    """Marks what is built, and what goes wrong, with the user's name for `node`."""
    token = ir.origin.set(node.label)
    try:
        yield
    except (ValueError, RuntimeError) as error:
        raise explained(error, node) from error
    finally:
        ir.origin.reset(token)
