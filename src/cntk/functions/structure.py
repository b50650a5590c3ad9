"""The part of `Function` that describes its graph."""

import builtins
from typing import Any, Self

from cntk import graph
from cntk.default_options import get_global_option
from cntk.formats import dot
from cntk.functions import tracing
from cntk.graph import Axis, Block, Constant, Node, Operand, Parameter, Stored, Variable, edits
from cntk.graph.pickling import Wiring
from cntk.graph.records import VariableType


class Structure(Operand):
    """A composite stands for the whole graph under its root `node`, and a primitive for that node alone."""

    node: Node
    _composite = False
    _name = ""
    _leaves: tuple[Any, tuple[Variable, ...]] = None, ()
    #: Whether a function that has a name may be given another.
    _renaming = False

    @classmethod
    def of(cls, node: Node, composite: bool = True, name: str | None = None) -> Self:
        """The function for a node. There is only one primitive for each."""
        if not composite and node.face is not None:
            face: Self = node.face
            return face
        function = object.__new__(cls._public())
        function.node, function._composite, function._name = node, composite, node.name if name is None else name
        if not composite:
            node.face = function
        return function

    @classmethod
    def _public(cls) -> builtins.type[Self]:
        return cls

    def _composed(self) -> Any:
        return self if self._composite else self.of(self.node)

    def as_variable(self) -> Variable:
        return self.output

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The variables that the function computes."""
        return tuple(self.node.outputs)

    @property
    def output(self) -> Variable:
        """The only output."""
        outputs = self.node.outputs
        if len(outputs) != 1:
            raise RuntimeError(f"the {self.node.label} has {len(outputs)} outputs: pick one of its `outputs`")
        return outputs[0]

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The operands of a primitive; for a composite, all variables in it that no function computes."""
        return self._inputs(True)

    def _inputs(self, python_order: bool) -> tuple[Variable, ...]:
        if not self._composite:
            return tuple(self.node.inputs if python_order else self.node.stored_inputs)
        key, found = self._leaves
        if key != (edits.wiring, python_order):
            found = tuple(graph.leaves(self.node, python_order))
            self._leaves = (edits.wiring, python_order), found
        return found

    @property
    def arguments(self) -> tuple[Variable, ...]:
        """The inputs that are neither parameters nor constants, in the order of their first use."""
        inputs = self._inputs(get_global_option("python_operand_order", True))
        return tuple(dict.fromkeys(x for x in inputs if not isinstance(x, Stored)))

    @property
    def signature(self) -> tuple[Variable, ...]:
        """The `arguments` that a call must give."""
        return tuple(x for x in self.arguments if x not in tracing.enclosing.get())

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The inputs that learners update."""
        return tuple(dict.fromkeys(x for x in self._inputs(False) if isinstance(x, Parameter)))

    @property
    def constants(self) -> tuple[Constant, ...]:
        """The inputs that are constants."""
        return tuple(dict.fromkeys(x for x in self._inputs(False) if isinstance(x, Constant)))

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        """The inputs that are still to be replaced."""
        return tuple(dict.fromkeys(x for x in self._inputs(False) if x.is_placeholder))

    @property
    def name(self) -> str:
        """The name. It can be set only while it is empty."""
        return self._name if self._composite else self.node.name

    @name.setter
    def name(self, name: str) -> None:
        if self.name and not self._renaming:
            raise ValueError(f"the function already has the name '{self.name}'")
        self._name = name
        if not self._composite:
            self.node.name = name

    @property
    def uid(self) -> str:
        """A name that no other function of the process has."""
        return f"Composite{self.node.uid}" if self._composite else self.node.uid

    @property
    def op_name(self) -> str:
        """The name of the operation, such as 'Plus', or of the kind of block."""
        return "CompositeFunctionOpName" if self._composite else self.node.op_name

    @property
    def type(self) -> VariableType:
        """The type of the only output."""
        return self.output._type

    @property
    def root_function(self) -> Self:
        """The primitive that computes the outputs."""
        return self.of(self.node, composite=False)

    @property
    def is_composite(self) -> bool:
        return self._composite

    @property
    def is_primitive(self) -> bool:
        return not self._composite

    @property
    def is_block(self) -> bool:
        """Whether this is the primitive of a block; for a composite, ask its `root_function`."""
        return isinstance(self.node, Block) and not self._composite

    def _block(self) -> Block:
        if not isinstance(self.node, Block):
            raise ValueError(f"the {self.node.label} is not a block")
        return self.node

    @property
    def block_root(self) -> Self:
        """The root of the graph inside a block."""
        return self.of(self._block().body, composite=False)

    @property
    def block_arguments_mapping(self) -> list[tuple[Variable, Variable]]:
        """Each placeholder inside a block, with the variable that it stands for."""
        return list(zip(self._block().arguments, self._block().actuals))

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of the root's settings. As in CNTK, static axes count from the last."""
        node = self.node
        rank = len(node.inputs[0].shape) if node.inputs else 0
        draws = {"rngOffset": int(node.draws.item())} if "rngSeed" in node.attributes else {}
        flags = {key: node.attributes[key][::-1] for key in ("autoPadding", "sharing") if key in node.attributes}
        return {key: _shown(value, rank) for key, value in node.attributes.items()} | flags | draws

    def set_attribute(self, name: str, value: float) -> None:
        """Changes the root's 'dropoutRate' or 'rngSeed'."""
        if name not in ("dropoutRate", "rngSeed") or name not in self.node.attributes:
            raise ValueError(f"the attribute '{name}' of the {self.node.label} cannot be set")
        if name == "rngSeed":
            self.node.draws.write(0)
        graph.edit(self.node, name, int(value) if name == "rngSeed" else float(value))

    @property
    def custom_attributes(self) -> dict[str, Any]:
        """The user's own notes on the root, which are saved with the model."""
        return self.node.custom_attributes

    @custom_attributes.setter
    def custom_attributes(self, values: dict[str, Any] | None) -> None:
        if not isinstance(values or {}, dict):
            raise TypeError(f"custom attributes must be a dict, not a {type(values).__name__}")
        self.node.custom_attributes = dict(values or {})

    def _named(self, root: Node, name: str, depth: int) -> list[Any]:
        found = graph.search(root, lambda x: x.name == name, depth)
        return [self.of(x, composite=False) if isinstance(x, Node) else x for x in found]

    def _only(self, root: Node, name: str, depth: int) -> Any:
        if not isinstance(name, str):
            raise ValueError(f"a name must be a string, not a {type(name).__name__}")
        found = self._named(root, name, depth)
        if len(found) > 1:
            raise ValueError(f"{len(found)} functions or variables are named '{name}': use find_all_with_name()")
        return found[0] if found else None

    def find_all_with_name(self, name: str, depth: int = 0) -> list[Any]:
        """All primitives and variables of that name, looking `depth` blocks deep; -1 is no limit."""
        return self._named(self.node, name, depth)

    def find_by_name(self, name: str, depth: int = 0) -> Any:
        """The one primitive or variable of that name, or None. See `find_all_with_name`."""
        return self._only(self.node, name, depth)

    def __getattr__(self, name: str) -> Any:
        """An attribute of the only output, such as `shape`, or else the part of the graph with that name."""
        if name.startswith("_") or name in ("node", "outputs", "output") or "node" not in vars(self):
            raise AttributeError(f"the function has no attribute '{name}'")
        root = self.node if self._composite else self.node.body or self.node
        if not hasattr(Variable, name) and (part := self._only(root, name, 1)) is not None:
            return part
        outputs = self.node.outputs
        if len(outputs) != 1 or not hasattr(outputs[0], name):
            raise AttributeError(f"the function has no attribute or part named '{name}', nor one output that has")
        return getattr(outputs[0], name)

    def __eq__(self, other: object) -> bool:
        """As in CNTK, a function also equals its only output."""
        return self is other or (isinstance(other, Variable) and self.outputs == (other,))

    __hash__ = object.__hash__

    def __getstate__(self) -> dict[str, Any]:
        kept = {key: value for key, value in vars(self).items() if key not in ("_leaves", "_own_runner", "_evaluate")}
        return {"_wiring": Wiring(self.node), **kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({key: value for key, value in state.items() if key != "_wiring"})

    def __str__(self) -> str:
        simple = not self._composite or all(x is y for x, y in zip(self.inputs, self.node.inputs))
        arguments = ", ".join(f"{x.name}: {x._type}" if x.name else str(x._type) for x in self.signature)
        results = ", ".join(str(x._type) for x in self.outputs)
        results = f"Tuple[{results}]" if len(self.outputs) > 1 else results
        title = self.node.op_name if simple else "Composite"
        return f"{self.name}{': ' * bool(self.name)}{title}({arguments}) -> {results}"

    def _repr_svg_(self) -> str | None:
        """What Jupyter shows."""
        return dot.preview(self.outputs)

    def __repr__(self) -> str:
        arguments, results = (", ".join(map(repr, part)) for part in (self.arguments, self.outputs))
        title = f"Composite({self.node.op_name})" if self._composite else self.node.op_name
        return f"{title}: {arguments} -> {results}"


def _shown(value: Any, rank: int) -> Any:
    if isinstance(value, list):
        return [_shown(x, rank) for x in value]
    if not isinstance(value, Axis):
        return value
    if value.is_dynamic_axis:
        return "ordered" if value.is_ordered else "unordered", "dynamic", value.name
    index = value.mirrored().index
    return "ordered", "static", index + rank if index < 0 else index
