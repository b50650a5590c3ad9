"""Evaluates a model on flat buffers, a sequence or a frame at a time: CNTK's extended evaluation API."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cntk import graph, runtime
from cntk.eval.criteria import as_function
from cntk.graph import DType, Operand, Variable
from cntk.graph.nodes import sources
from reknit import ir


class VariableLayout(NamedTuple):
    """An input or an output. One frame of it has `num_elements` values."""

    name: str
    num_elements: int
    is_sparse: bool = False
    dtype: DType = np.float32


class VariableSchema(list[VariableLayout]):
    """The inputs or the outputs of a model, in the order of their buffers."""

    def create_buffers(self, frames: int | Sequence[int] = 1) -> list[ir.Array]:
        """A flat array of zeros for each variable. `frames` is their length: one for all, or one for each."""
        lengths = [frames] * len(self) if isinstance(frames, int) else frames
        if len(lengths) != len(self):
            raise ValueError(f"there are {len(self)} variables, but {len(lengths)} lengths")
        return [np.zeros(length * layout.num_elements, layout.dtype) for layout, length in zip(self, lengths)]


def _schema(variables: Iterable[Variable]) -> VariableSchema:
    return VariableSchema(
        VariableLayout(x.name or x.uid, math.prod(x.shape), x.is_sparse, x.dtype or np.float32) for x in variables
    )


class ModelEvaluation:
    """Runs one stream through a model, and carries its recurrent state from call to call.

    Instances that are made from one `Function` share its parameters, but not their state. Give each thread its own.
    """

    def __init__(self, model: Operand) -> None:
        self._root = as_function(model, "the model").node
        self._select(self._root.outputs)

    @classmethod
    def create_network(cls, config: str) -> Self:
        """From the text of a config file, which has a network builder or a `modelPath`."""
        from cntk.script.building import build_network
        from cntk.script.config import Config

        settings = Config.parse(config)
        network = build_network(settings)
        network.warn_of_pending()
        self = cls.__new__(cls)
        self._root = network.root
        self._select(network.outputs or network.root.outputs)
        if "outputNodeNames" in settings:
            self.start_forward_evaluation(settings.strings("outputNodeNames"))
        return self

    @property
    def input_schema(self) -> VariableSchema:
        """The inputs that the chosen outputs need."""
        return _schema(self._inputs)

    @property
    def output_schema(self) -> VariableSchema:
        """The chosen outputs: at first, the model's own."""
        return _schema(self._outputs)

    def start_forward_evaluation(self, names: str | Iterable[str]) -> None:
        """Chooses the outputs from among all named nodes, and clears the recurrent state."""
        outputs = [x for node in graph.nodes_under(self._root) for x in (*node.inputs, *node.outputs)]
        known = {key.lower(): x for x in outputs for key in (x.uid, x.name) if key}
        known |= {x.name: x for x in outputs if x.name}  # the exact spelling wins
        chosen = []
        for name in [names] if isinstance(names, str) else names:
            if name not in known and name.lower() not in known:
                listed = ", ".join(x.name or x.uid for x in self._root.outputs)
                raise ValueError(f"the model has no node named '{name}'; its outputs are {listed}")
            chosen.append(known[name if name in known else name.lower()])
        self._select(chosen)

    def _select(self, outputs: Sequence[Variable]) -> None:
        if not outputs:
            raise ValueError("name at least one output to evaluate")
        inputs = [x for x in graph.leaves(graph.Combine(outputs)) if x.is_input]
        for x in inputs:
            if min(x.shape, default=1) < 1:
                raise ValueError(f"the {x.label} needs a fixed shape, but has {x.shape}")
        self._inputs, self._outputs, self._memory = inputs, list(outputs), runtime.Memory()
        self._call = runtime.Call.fetching(self._outputs, packed=True)

    @property
    def state(self) -> dict[str, ir.Array]:
        """A copy of the frames that each delay carries into the next call. Assign one to go on from there.

        A delay without a name of its own is known by its number. The state is empty at the start of a stream.
        """
        frames = self._memory.read()
        return {name: frames[node][0].copy() for name, node in self._delays().items() if node in frames}

    @state.setter
    def state(self, state: Mapping[str, Any]) -> None:
        delays = self._delays() if state else {}
        needed = {name: node.attributes["offset"] * math.prod(node.outputs[0].shape) for name, node in delays.items()}
        given = {name: np.size(frames) for name, frames in state.items()}
        if given != needed:
            raise ValueError(f"the state must have these names and sizes: {needed}, but has {given}")
        self._memory.write({node: np.array([state[name]], node.outputs[0].dtype) for name, node in delays.items()})

    def _delays(self) -> dict[str, graph.Node]:
        variables = ir.postorder(self._outputs, sources)
        nodes = [x.node for x in variables if x.node and x.node.delay > 0]
        uses = Counter(node.name for node in nodes)
        return {node.name if node.name and uses[node.name] == 1 else str(n): node for n, node in enumerate(nodes)}

    def forward_pass(
        self, inputs: Sequence[Any], reset: bool = True, out: Sequence[ir.Array] | None = None
    ) -> list[ir.Array]:
        """Evaluates some frames, and returns a flat array for each output.

        Each input is an array of whole frames, or a SciPy sparse matrix with a row for each frame. Unless `reset`, the
        frames follow those of the last call. With `out`, the results are the filled starts of those buffers.
        """
        if len(inputs) != len(self._inputs):
            names = ", ".join(layout.name for layout in self.input_schema)
            raise ValueError(f"expected {len(self._inputs)} input buffers ({names}), but got {len(inputs)}")
        data: Any = {x: _as_frames(x, buffer) for x, buffer in zip(self._inputs, inputs)}
        if self._memory and not reset:
            data = data, [False]
        if out is None:
            return [batch.dense().ravel() for batch in self._call.run(data, memory=self._memory)]
        if len(out) != len(self._outputs) or not all(type(b) is np.ndarray and b.ndim == 1 for b in out):
            raise ValueError(f"out must be {len(self._outputs)} flat arrays, as output_schema.create_buffers() makes")
        # Only the results tell how long the buffers must be, and a refused call must not move the stream on.
        memory = copy.copy(self._memory)
        results = [batch.dense().ravel() for batch in self._call.run(data, memory=memory)]
        for x, buffer, result in zip(self._outputs, out, results):
            if len(buffer) < len(result):
                raise ValueError(f"the buffer for the {x.label} holds {len(buffer)} values, but needs {len(result)}")
        for buffer, result in zip(out, results):
            buffer[: len(result)] = result
        self._memory = memory
        return [buffer[: len(result)] for buffer, result in zip(out, results)]


def _as_frames(x: Variable, buffer: Any) -> Any:
    """A buffer as the runtime takes one sequence; or, for an input without a sequence axis, one batch."""
    if hasattr(buffer, "tocsr"):
        return buffer.tocsr()
    array, size = np.asarray(buffer), math.prod(x.shape)
    if array.size % size or not array.size:
        raise ValueError(f"the {x.label} takes whole frames of {size} values, but got {array.size} values")
    return array.reshape((-1, *x.shape) if x.dynamic_axes else x.shape)
