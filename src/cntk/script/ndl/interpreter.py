"""Evaluates NDL. Names ignore case, and may be used before the line that defines them."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cntk.script.drafts.draft import MAX_NODES, TAGS, Draft
from cntk.script.drafts.vertices import INPUTS, PARAMETER, Vertex
from cntk.script.ndl.functions import FUNCTIONS
from cntk.script.ndl.syntax import Term
from cntk.script.source import ScriptError, warn
from cntk.script.values import Array, Function, Place, Record, Thunk, Unknown

_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|1\.?#inf)")
_LISTS = {f"{tag}nodes": group for tag, group in TAGS.items()}


def literal(text: str) -> Any:
    """The number or truth value that a word spells, or else the word."""
    if _NUMBER.fullmatch(text.lower()):
        return float(re.sub(r"1\.?#", "", text))
    return {"true": True, "false": False}.get(text.lower(), text)


class _Macro(Function):
    """Its value is that of the symbol with the macro's own name, or else of its last statement."""

    def __init__(self, definition: Term, body: Term, interpreter: Interpreter) -> None:
        if odd := next((x for x in definition.positional() if x.kind != "word"), None):
            raise ScriptError("a parameter of a macro must be a name", odd.position)
        self.name, self.body, self.interpreter = definition.text, body, interpreter
        self.parameters = [x.text for x in definition.positional()]
        self.defaults = {x.name: x for x in definition.options()}
        self.options = [*self.defaults, "tag"]

    def mentions(self, name: str) -> bool:
        """Whether the body uses this word. A call may then supply it as an option that the macro does not declare."""
        waiting = [self.body]
        while waiting:
            term = waiting.pop()
            if term.kind == "word" and term.text.lower() == name.lower():
                return True
            waiting += term.items
        return False

    def apply(self, at: Place, arguments: Sequence[Thunk], options: Mapping[str, Thunk]) -> Any:
        interpreter = self.interpreter
        defaults = {
            name: interpreter.thunk(term, interpreter.globals, at / name) for name, term in self.defaults.items()
        }
        given = {**defaults, **options, **dict(zip(self.parameters, arguments))}
        scope = Record({}, Record({name.lower(): value for name, value in given.items()}, interpreter.globals))
        if self.body.kind != "group":
            result = interpreter.thunk(self.body, scope, at)
        elif values := interpreter.define(self.body.items, scope, at.path):
            result = scope.members.get(self.name.lower(), values[-1])
        else:
            raise at.error(f"the macro {self.name} is empty")
        if isinstance(vertex := result.force(), Vertex):
            interpreter.insides[vertex].insert(0, scope)
        if "tag" in options and "tag" not in self.defaults:
            FUNCTIONS["Identity"].apply(at, [result], {"tag": options["tag"]})
        return result.force()


class Interpreter:
    """`existing` gives the nodes of a model that is being edited, by name, and `commands` the words of its editor."""

    def __init__(self, existing: Callable[[], Mapping[str, Vertex]] = dict, commands: Iterable[str] = ()) -> None:
        self.existing, self.commands = existing, commands
        self.globals = Record({})
        self.functions: dict[str, Function] = {name.lower(): function for name, function in FUNCTIONS.items()}
        #: The scopes of the macro calls that gave each vertex, outermost first. A dot after a name looks into them.
        self.insides: dict[Vertex, list[Record]] = defaultdict(list)
        self._made: list[Vertex] = []
        self._calls = 0

    def run(self, statements: Iterable[Term], draft: Draft) -> None:
        """Adds all the nodes that the statements make to `draft`."""
        statements = list(statements)
        self.define(statements, self.globals, "")
        for name in (x.name.lower() for x in statements if x.name.lower() in _LISTS):
            for member in self.globals.members[name].flattened():
                draft.tag(member.expect(Vertex), _LISTS[name])
        # Parameters come first, so that they take their seeds in the order of the script.
        made, self._made = self._made, []
        for vertex in made:
            if draft.vertices.get(vertex.name, vertex) is not vertex and "[" not in vertex.name:
                message = f"the model already has a node '{vertex.name}'; choose another name, and link it by SetInput"
                raise ScriptError(message, vertex.position or statements[0].position)
        draft.add(sorted(made, key=lambda vertex: vertex.type != PARAMETER))
        draft.warn_of_slips({x.name: x.position for x in statements if x.name.lower() not in _LISTS})

    def define(self, statements: Sequence[Term], scope: Record, path: str) -> list[Thunk]:
        """Enters statements in a scope, and then evaluates them in order."""
        values, names = [], set()
        for term in statements:
            at = Place(path, term.position) / (term.name or term.text)
            if term.body and not term.name:
                self.functions[term.text.lower()] = _Macro(term, term.body, self)
            elif not term.name and term.kind != "call":
                raise at.error("expected a statement, such as name = Function(...)")
            elif term.name.lower() in names:
                raise at.error(f"'{term.name}' is already defined, at {scope.members[term.name.lower()].at.position}")
            else:
                values.append(self.thunk(term, scope, at))
                if term.name:
                    scope.members[term.name.lower()] = values[-1]
                    names.add(term.name.lower())
        for value in values:
            value.force()
        for alias in (x for x in statements if x.kind == "word" and x.text.lower() in names):
            self._rename(scope.members[alias.text.lower()], scope.members[alias.name.lower()].at.path)
        return values

    def _rename(self, symbol: Thunk, path: str) -> None:
        """As in CNTK, `b = a` gives the nodes of `a` the name `b`. An input keeps the name that readers know it by."""
        for vertex in self._made if isinstance(symbol.force(), Vertex) else ():
            if vertex.type not in INPUTS and f"{vertex.name}.".startswith(f"{symbol.at.path}."):
                vertex.name = path + vertex.name.removeprefix(symbol.at.path)

    def thunk(self, term: Term, scope: Record, at: Place) -> Thunk:
        at = Place(at.path, term.position)
        return Thunk(functools.partial(self._value, term, scope, at), at)

    def _value(self, term: Term, scope: Record, at: Place) -> Any:
        if term.kind == "call":
            return self._call(term, scope, at)
        if term.kind == "group":
            return Array([self.thunk(item, scope, at.item(index)) for index, item in enumerate(term.items)])
        value = literal(term.text)
        is_tag = term.name.lower() == "tag" and term.text.lower() in TAGS  # even if a node is called `output`
        return self._lookup(value, scope) if term.kind == "word" and isinstance(value, str) and not is_tag else value

    def _lookup(self, word: str, scope: Record) -> Any:
        first, *members = word.lower().split(".")
        found = scope.find(word.lower())
        if not found and (found := scope.find(first)):
            for name in members:
                owner = found.force() if found else None
                scopes = self.insides.get(owner, []) if isinstance(owner, Vertex) else []
                found = next((inside.members[name] for inside in scopes if name in inside.members), None)
        if found:
            return found.force()
        nodes = self.existing()
        if vertex := nodes.get(word) or next((x for name, x in nodes.items() if name.lower() == word.lower()), None):
            return vertex
        unknown = Unknown(word)
        unknown.known = lambda: [*nodes, *(name for outer in scope.chain() for name in outer.members)]
        return unknown

    def _call(self, term: Term, scope: Record, at: Place) -> Any:
        if term.body:
            raise at.error("a macro cannot be defined here")
        if term.text.lower() not in self.functions:
            known = [*FUNCTIONS, *self.commands, *(function.name for function in self.functions.values())]
            raise at.error(f"there is no function or macro '{term.text}'", term.text, known)
        self._calls += 1
        if self._calls > MAX_NODES:
            raise at.error(f"the script makes more than {MAX_NODES:,} calls")
        function, terms = self.functions[term.text.lower()], term.positional()
        spellings = {name.lower(): name for name in function.options}
        options, undeclared = {}, {}
        for option in term.options():
            if name := spellings.get(option.name.lower()):
                options[name] = self.thunk(option, scope, at / name)
            elif isinstance(function, _Macro) and function.mentions(option.name):
                undeclared[option.name] = self.thunk(option, scope, at / option.name)
            else:
                warn(f"{function.name} has no option '{option.name}'", option.position, option.name, function.options)
        function.check(at, len(terms), options)
        arguments = [self.thunk(x, scope, function.place_of(at, index)) for index, x in enumerate(terms)]
        for x, argument in zip(terms, arguments):
            if x.kind == "call":
                argument.force()
        result = function.apply(at, arguments, options | undeclared)
        if isinstance(result, Vertex):
            self._made.append(result)
        return result
