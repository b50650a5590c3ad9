"""MEL: NDL statements add nodes to the default model, and commands load, change and save models."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

from cntk.graph import DType, Variable
from cntk.script.config import Config
from cntk.script.drafts import loading, parameters
from cntk.script.drafts.draft import TAGS, Draft, matching, under
from cntk.script.drafts.vertices import PARAMETER, Vertex
from cntk.script.ndl import syntax
from cntk.script.ndl.interpreter import Interpreter, literal
from cntk.script.ndl.syntax import Term
from cntk.script.network import Network
from cntk.script.source import ScriptError, native_path, warn
from cntk.script.values import Place

#: Writes some nodes of a network to a text file, with their values or without.
type Dump = Callable[[Network, list[Variable], Path, bool], None]

_GRADIENT = ("needsgradient", "needgradient", "computegradient")
_PROPERTIES = ("learningRateMultiplier", "needsGradient", "freezeParameters", *TAGS)
#: The commands, and the methods of `Editor` that carry them out.
_COMMANDS = {
    "CreateModel": "create", "CreateModelWithName": "create_named", "LoadModel": "load",
    "LoadModelWithName": "load_named", "LoadNDLSnippet": "load_snippet", "SaveModel": "save",
    "SaveDefaultModel": "save_default", "SetDefaultModel": "set_default", "UnloadModel": "unload",
    "DumpModel": "dump_nodes", "Dump": "dump_nodes", "DumpNode": "dump_nodes", "CopyNode": "copy", "Copy": "copy",
    "CopySubTree": "copy_tree", "CopyNodeInputs": "copy_inputs", "CopyInputs": "copy_inputs",
    "SetNodeInput": "set_input", "SetInput": "set_input", "SetNodeInputs": "set_inputs", "SetInputs": "set_inputs",
    "SetProperty": "set_property", "SetPropertyForSubTree": "set_tree_property", "RemoveNode": "remove",
    "Remove": "remove", "DeleteNode": "remove", "Delete": "remove", "Rename": "rename", "ReviseParameter": "revise",
}  # fmt: skip
_METHODS = {command.lower(): method for command, method in _COMMANDS.items()}


def _truth(text: str) -> bool:
    if literal(text) not in (0, 1):
        raise ValueError(f"expected true or false, not '{text}'")
    return bool(literal(text))


class Editor:
    """A command is a method that takes its arguments as text. `model.name` picks nodes, with `*` for any text."""

    def __init__(self, config: Config, macros: list[Term], dtype: DType, dump: Dump) -> None:
        self.config, self.macros, self.dtype, self.dump = config, macros, dtype, dump
        self.models: dict[str, Draft] = {}
        self.default = Draft(dtype)
        self.ndl = Interpreter(lambda: self.default.vertices, _COMMANDS)

    def run(self, statements: Iterable[Term]) -> None:
        def is_command(term: Term) -> bool:
            return term.kind == "call" and not term.body and term.text.lower() in _METHODS

        for commands, terms in itertools.groupby([*self.macros, *statements], is_command):
            if commands:
                for term in terms:
                    self._command(term)
            else:
                self.ndl.run(terms, self.default)
                # From here on the model knows the new nodes, by whatever names later commands give them.
                symbols = self.ndl.globals.members
                for name in [name for name, x in symbols.items() if getattr(x.force(), "name", "").lower() == name]:
                    del symbols[name]

    def _command(self, term: Term) -> None:
        method = getattr(self, _METHODS[term.text.lower()])
        signature = inspect.signature(method)
        spellings = {p.name.lower(): p.name for p in signature.parameters.values() if p.kind == p.KEYWORD_ONLY}
        options = {spellings[x.name.lower()]: self._text(x) for x in term.options() if x.name.lower() in spellings}
        for unknown in (x for x in term.options() if x.name.lower() not in spellings):
            warn(f"{term.text} has no option '{unknown.name}'", unknown.position, unknown.name, spellings.values())
        arguments = [self._text(x) for x in term.positional()]
        try:
            signature.bind(*arguments, **options)
        except TypeError:
            names = [name for name in signature.parameters if name not in spellings.values()]
            raise ScriptError(f"{term.text} takes the arguments ({', '.join(names)})", term.position) from None
        try:
            method(*arguments, **options)
        except (ValueError, OSError) as error:
            if isinstance(error, ScriptError) and error.position:
                raise
            raise ScriptError(str(error), term.position) from None
        if term.name:
            self.models[term.name.lower()] = self.default

    def _text(self, term: Term) -> str:
        """An argument. A variable stands for its text or number, or for the name of its node."""
        if term.kind not in ("word", "string"):
            raise ScriptError("a command takes only names, numbers and strings", term.position)
        if term.kind == "string" or term.text.lower() not in self.ndl.globals.members:
            return term.text
        value = self.ndl.thunk(term, self.ndl.globals, Place("", None)).force()
        return value.name if isinstance(value, Vertex) else str(value).removesuffix(".0" * isinstance(value, float))

    def _model(self, name: str) -> Draft:
        if name.lower() not in self.models:
            raise ScriptError(f"there is no model '{name}'", None, name, self.models)
        return self.models[name.lower()]

    def _split(self, symbol: str) -> tuple[Draft, str]:
        model, _, pattern = symbol.partition(".")
        return (self.models[model.lower()], pattern or "*") if model.lower() in self.models else (self.default, symbol)

    def _nodes(self, symbol: str) -> tuple[Draft, list[Vertex]]:
        draft, pattern = self._split(symbol)
        if names := matching(pattern, draft.vertices):
            return draft, [draft.vertices[name] for name in names]
        raise ScriptError(f"there is no node '{symbol}'", None, pattern, draft.vertices)

    def _node(self, symbol: str, draft: Draft) -> Vertex:
        owner, found = self._nodes(symbol)
        if owner is not draft or len(found) > 1:
            raise ValueError(f"'{symbol}' must be a single node of the same model")
        return found[0]

    def _pairs(self, source: str, target: str) -> tuple[Draft, list[tuple[Vertex, str]]]:
        """The model of `target`, and nodes with their names there: its `*` takes what that of `source` matched."""
        (_, found), (_, pattern), (draft, wanted) = self._nodes(source), self._split(source), self._split(target)
        if "*" not in pattern and "*" in wanted:
            return draft, [(found[0], x.name) for x in self._nodes(target)[1]]
        if len(found) > 1 and "*" not in wanted:
            raise ValueError(f"'{source}' matches several nodes, so '{target}' needs a * too")
        head, _, tail = pattern.partition("*")
        return draft, [(x, wanted.replace("*", x.name[len(head) : len(x.name) - len(tail)], 1)) for x in found]

    # Models

    def create(self) -> None:
        self.create_named("default")

    def create_named(self, model: str) -> None:
        self.default = self.models[model.lower()] = Draft(self.dtype)

    def load(self, path: str, *, format: str = "") -> None:
        self.load_named("default", path)

    def load_named(self, model: str, path: str, *, format: str = "") -> None:
        """The content of a file tells its format."""
        self.default = self.models[model.lower()] = loading.load_draft(native_path(path))
        self.default.next_seed += len(self.default.vertices)  # so that each edit draws other values

    def load_snippet(self, model: str, path: str, *, section: str = "") -> None:
        self.create_named(model)
        statements = syntax.parse(self.config.read(native_path(path)))
        Interpreter().run([*self.macros, *syntax.selected(statements, {"run": section.split()})], self.default)

    def set_default(self, model: str) -> None:
        self.default = self._model(model)

    def unload(self, *models: str) -> None:
        for model in models:
            if self._model(model) is self.default:
                self.default = Draft(self.dtype)
            del self.models[model.lower()]

    def _network(self, draft: Draft) -> Network:
        for vertex in draft.vertices.values():
            if lost := next((x for x in vertex.operands if x not in draft), None):
                raise ValueError(f"'{vertex.name}' has the input '{lost.name}', which is not in the model")
        return Network.of_draft(draft)

    def save(self, model: str, path: str, *, format: str = "") -> None:
        self._network(self._model(model)).save(native_path(path))

    def save_default(self, path: str, *, format: str = "") -> None:
        self._network(self.default).save(native_path(path))

    def dump_nodes(self, nodes: str, path: str, *, includeData: str = "false") -> None:
        draft, found = self._nodes(nodes)
        network = self._network(draft)
        variables = [network.nodes[x.name] for x in found if x.name in network.nodes]
        self.dump(network, variables, native_path(path), _truth(includeData))

    # Nodes

    def _copy(self, draft: Draft, pairs: list[tuple[Vertex, str]], what: str) -> None:
        """Makes or overwrites nodes. A link to a node that is not copied leads to the one of its name in `draft`."""
        if what.lower() not in ("all", "value"):
            raise ValueError(f"copy must be 'all' or 'value', not '{what}'")
        copies = [(x, draft.vertices.setdefault(name, Vertex(x.type, name=name))) for x, name in pairs]
        twins = dict(copies)
        for x, twin in copies:
            twin.type, twin.attrs = x.type, dict(x.attrs)
            if what.lower() == "all":
                twin.operands = [twins.get(y) or draft.vertices.get(y.name, y) for y in x.operands]

    def copy(self, source: str, target: str, *, copy: str = "all") -> None:
        self._copy(*self._pairs(source, target), copy)

    def copy_tree(self, source: str, model: str, prefix: str, *, copy: str = "all") -> None:
        self._copy(self._model(model), [(x, prefix + x.name) for x in under(self._nodes(source)[1])], copy)

    def copy_inputs(self, source: str, target: str) -> None:
        draft, pairs = self._pairs(source, target)
        for x, name in pairs:
            if name not in draft.vertices:
                raise ScriptError(f"there is no node '{name}'", None, name, draft.vertices)
            draft.vertices[name].operands = [draft.vertices.get(y.name, y) for y in x.operands]

    def set_input(self, nodes: str, index: str, input: str) -> None:
        draft, found = self._nodes(nodes)
        for vertex in found:
            if not index.isdecimal() or int(index) > len(vertex.operands):
                raise ValueError(f"'{vertex.name}' has {len(vertex.operands)} inputs, and none at {index}")
            vertex.operands[int(index) : int(index) + 1] = [self._node(input, draft)]

    def set_inputs(self, node: str, *inputs: str) -> None:
        draft, _ = self._split(node)
        self._node(node, draft).operands = [self._node(x, draft) for x in inputs]

    def _set(self, draft: Draft, vertices: list[Vertex], name: str, value: str) -> None:
        key = name.lower()
        if key == "learningratemultiplier" or key in _GRADIENT:
            factor = float(_truth(value) if key in _GRADIENT else value)
            learned = [x for x in vertices if x.type == PARAMETER]
            if not learned:
                warn(f"{name} has no effect on '{vertices[0].name}', which is not a parameter")
            for vertex in learned:
                vertex.attrs["learningRateMultiplier"] = factor
        elif key == "freezeparameters":
            for vertex in vertices * _truth(value):
                vertex.freeze()
        elif key in TAGS:
            for vertex in vertices:
                draft.tag(vertex, TAGS[key], _truth(value))
        elif key != "recurrent":  # cycles are found without it
            raise ScriptError(f"there is no property '{name}'", None, name, _PROPERTIES)

    def set_property(self, nodes: str, name: str, value: str) -> None:
        self._set(*self._nodes(nodes), name, value)

    def set_tree_property(self, nodes: str, name: str, value: str) -> None:
        draft, found = self._nodes(nodes)
        self._set(draft, under(found), name, value)

    def remove(self, *nodes: str) -> None:
        for draft, found in map(self._nodes, nodes):
            for vertex in found:
                del draft.vertices[vertex.name]
                for group in draft.groups:
                    draft.tag(vertex, group, member=False)

    def rename(self, nodes: str, names: str) -> None:
        draft, pairs = self._pairs(nodes, names)
        for vertex, name in pairs:
            if vertex not in draft or draft.vertices.get(name, vertex) is not vertex:
                raise ValueError(f"'{name}' is taken, or is in another model than '{vertex.name}'")
            draft.vertices[name] = draft.vertices.pop(vertex.name)
            vertex.name = name

    def revise(self, nodes: str, path: str) -> None:
        found = [x for x in self._nodes(nodes)[1] if x.type == PARAMETER]
        if not found:
            raise ValueError(f"'{nodes}' is not a parameter")
        for vertex in found:
            attrs = vertex.attrs
            vertex.attrs = parameters.from_file(attrs["shape"], path, attrs.get("learningRateMultiplier", 0)).attrs
