"""`Function`: applying, copying, training and saving a graph."""

import enum
import importlib
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from cntk import graph
from cntk.device import DeviceDescriptor, check_device
from cntk.functions import tracing
from cntk.functions.running import Runnable, variables_of
from cntk.graph import Node, Operand, Variable
from cntk.graph.records import VariableType
from reknit import ir


class ModelFormat(enum.Enum):
    """The formats of model files."""

    CNTKv2 = 0
    ONNX = 1


class CloneMethod(enum.Enum):
    """What a clone does with parameters: use the same ones, copy them, or copy them into constants."""

    share = "share"
    clone = "clone"
    freeze = "freeze"


class Function(Runnable):
    """A computation over symbolic variables. As a decorator, it turns a Python function into one.

    Calling it on variables builds a new function that shares its parameters; calling it on data evaluates it.
    """

    #: For each `op_name` that has one, the callback that rebuilds a user function from a file.
    _udf_callback_map: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(
        self, f: Callable[..., Any], make_block: bool = False, op_name: str | None = None, name: str | None = None
    ) -> None:
        self.node = f.node if isinstance(f, Function) else tracing.trace(f, make_block, op_name, name)
        self._composite, self._name = True, self.node.name

    @classmethod
    def _public(cls) -> Any:
        return Function

    @staticmethod
    def with_signature(*args: Any, **kwargs: Any) -> Callable[[Callable[..., Any]], Function]:
        """A decorator like `@Function`, that takes the types of the arguments."""

        def decorate(f: Callable[..., Any]) -> Function:
            stand_ins = [Variable.make("Placeholder", name=name) for name in tracing.python_arguments(f)[0]]
            f.__annotations__ = {x.name: type for x, type in tracing.match(stand_ins, args, kwargs).items()}
            return Function(f)

        return decorate

    # Building

    def argument_map(self, *args: Any, **kwargs: Any) -> dict[Variable, Any]:
        """Pairs the `signature` with these arguments."""
        return tracing.match(self.signature, args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments, enclosing = self.arguments, tracing.enclosing.get()
        captured = {x: x for x in arguments if x in enclosing}
        given = tracing.match(self.signature if captured else arguments, args, kwargs)
        if not captured and not any(isinstance(x, Operand) for x in given.values()):
            if len(self.node.outputs) == 1:
                return self.eval(given)
            return tuple(map(self.forward(given)[1].get, self.outputs))
        dtype = graph.common_dtype(x for x in given.values() if isinstance(x, Operand))
        actuals = {formal: graph.as_variable(x, formal.dtype or dtype) for formal, x in given.items()}
        tracing.check_types(actuals)
        return Function.of(graph.clone(self.node, "share", actuals | captured), name=self.name)

    def __rshift__(self, other: Any) -> Any:
        """`other` applied to the outputs. A tuple of functions takes one output each, or all take the only one."""
        outputs = self.outputs
        if not isinstance(other, tuple):
            return other(*outputs) if len(outputs) > 1 else other(self)
        pairs = zip(other, outputs * len(other) if len(outputs) == 1 else outputs, strict=True)
        return Function.of(graph.Combine(y for f, x in pairs for y in _outputs(f(x))))

    def __lshift__(self, other: Any) -> Any:
        return self(other)

    def clone(self, method: Any, substitutions: Mapping[Any, Any] | None = None) -> Function:
        """A copy with new inputs, in which `substitutions` replace variables. See `CloneMethod` for `method`."""
        root = graph.clone(self.node, CloneMethod(method).value, _substitutions(substitutions), follow=True)
        return Function.of(root, name=self.name)

    def replace_placeholders(self, substitutions: Mapping[Any, Any]) -> Self:
        """Replaces placeholders in place. One that is replaced by something computed from it closes a recurrence."""
        graph.replace_placeholders(self.node, _substitutions(substitutions))
        return self

    def replace_placeholder(self, substitution: Operand) -> Self:
        """Replaces the only placeholder, in place."""
        placeholders = graph.placeholders(self.node)
        if len(placeholders) != 1:
            raise ValueError(f"the function has {len(placeholders)} placeholders: use replace_placeholders()")
        return self.replace_placeholders({placeholders[0]: substitution})

    def update_signature(self, *arg_types: Any, **kwarg_types: Any) -> None:
        """Makes the arguments inputs of these types or shapes, in place. None leaves an argument as it is."""
        given = self.argument_map(*arg_types, **kwarg_types)
        self.replace_placeholders({x: _input(type, x.name) for x, type in given.items() if type is not None})

    def declare_args(self, *arg_types: Any) -> None:
        """An older `update_signature`, which takes a shape or a variable for each placeholder."""
        warnings.warn("declare_args() is deprecated: use update_signature()", DeprecationWarning, stacklevel=2)
        given = tracing.match(self.placeholders, arg_types, {})
        self.replace_placeholders({x: y if isinstance(y, Variable) else _input(y, "") for x, y in given.items()})

    # Training

    def train(
        self,
        minibatch_source: Any,
        minibatch_size: Any = 32,
        streams: Any = None,
        model_inputs_to_streams: Any = None,
        parameter_learners: Any = (),
        callbacks: Any = (),
        progress_frequency: int | None = None,
        max_epochs: int | None = None,
        epoch_size: int | None = None,
        max_samples: int | None = None,
    ) -> Any:
        """Trains on a source or a tuple of arrays. The outputs are the loss and, if there is one, the metric."""
        from cntk.train.fitting import train

        data = minibatch_source, minibatch_size, streams, model_inputs_to_streams
        return train(
            self, *data, parameter_learners, callbacks, progress_frequency, max_epochs, epoch_size, max_samples
        )

    def test(
        self,
        minibatch_source: Any,
        minibatch_size: int = 32,
        streams: Any = None,
        model_inputs_to_streams: Any = None,
        callbacks: Any = None,
    ) -> Any:
        """The mean `metric` over a source or a tuple of arrays, and the number of `samples`."""
        from cntk.train.fitting import test

        return test(self, minibatch_source, minibatch_size, streams, model_inputs_to_streams, callbacks)

    # Files

    def save(
        self,
        filename: str | os.PathLike[str],
        format: ModelFormat = ModelFormat.CNTKv2,
        use_external_files_to_store_parameters: bool = False,
    ) -> None:
        """Writes a file that CNTK 2.7 can load, or an ONNX model. A failure leaves any earlier file as it was."""
        if ModelFormat(format) is ModelFormat.ONNX:
            _models().save_onnx_model(self.node, filename, self.name, use_external_files_to_store_parameters)
        elif use_external_files_to_store_parameters:
            raise ValueError("use_external_files_to_store_parameters applies to ONNX only")
        else:
            _models().save_model(self.node, filename, self.name)

    def serialize(self) -> dict[str, Any]:
        """What a model file holds of a user function. For a whole model, use `save` or `pickle`."""
        if not isinstance(self.node, graph.UserNode):
            raise ValueError(f"the {self.node.label} is not a user function: use save() or pickle")
        return self.node.serialize()

    def restore(self, filename: str | os.PathLike[str]) -> None:
        """Takes the parameters and constants from a saved model of the same structure."""
        _models().restore_model(self.node, filename)

    @staticmethod
    def load(model: Any, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2) -> Function:
        """The model in a file or in bytes, whether Python, BrainScript, NDL or an ONNX exporter wrote it."""
        check_device(device)
        root, name = _models().load_model(model, Function._revive, ModelFormat(format) is ModelFormat.ONNX)
        return Function.of(root, name=name)

    @staticmethod
    def register_udf_deserialize_callback(op_name: str, callback: Callable[..., Any]) -> None:
        """Has `load` rebuild the user functions with this `op_name` by `callback(inputs, name, state)`."""
        if op_name in Function._udf_callback_map:
            raise ValueError(f"the user function '{op_name}' already has a callback")
        Function._udf_callback_map[op_name] = callback

    @staticmethod
    def _revive(inputs: list[Variable], name: str, saved: dict[str, Any]) -> Node:
        """Only classes that the program has defined can be named, so a file never causes an import."""
        classes = ir.postorder(Function.__subclasses__(), type.__subclasses__)
        known = {(cls.__module__, cls.__name__): getattr(cls, "deserialize", None) for cls in classes}
        factory = Function._udf_callback_map.get(saved["op_name"]) or known.get((saved["module"], saved["class"]))
        if factory is None:
            raise ValueError(
                f"it has the user function {saved['module']}.{saved['class']}: "
                "import that class first, or call Function.register_udf_deserialize_callback()"
            )
        node: Node = factory(inputs, name, saved.get("state")).node
        return node


load_model = Function.load


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    """A decorator like `@Function`, whose result looks like a single operation."""
    return lambda f: Function(f, make_block=True, op_name=op_name, name=name)


def _models() -> Any:
    return importlib.import_module("cntk.formats.models")  # slow to import


def _input(type: Any, name: str) -> Variable:
    known = VariableType(type) if isinstance(type, int | tuple) else VariableType.of(type)
    if known is None:
        raise TypeError(f"expected a shape or a type such as Tensor[3], but got {type!r}")
    return tracing.declared(known, name)


def _outputs(result: Any) -> tuple[Variable, ...]:
    return result.outputs if isinstance(result, Function) else variables_of([result])


def _substitutions(given: Mapping[Any, Any] | None) -> dict[Variable, Variable]:
    if not isinstance(given or {}, Mapping):
        raise TypeError(f"substitutions must be a dict, not a {type(given).__name__}")
    pairs = dict(given or {})
    if any(x is None for pair in pairs.items() for x in pair):
        raise AttributeError("a substitution has None where a variable belongs; did find_by_name() find nothing?")
    return dict(zip(variables_of(pairs), variables_of(pairs.values())))
