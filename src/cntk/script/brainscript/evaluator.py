"""Evaluates BrainScript. Members, arguments and the items of arrays are computed only when they are needed."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cntk.script import parsing
from cntk.script.brainscript import objects, operators, syntax
from cntk.script.drafts.draft import Draft
from cntk.script.drafts.vertices import Vertex, constant, node
from cntk.script.library import EXPORTS
from cntk.script.source import Position, ScriptError, Text
from cntk.script.values import MAX_ITEMS, NONE, Array, Function, Place, Record, Thunk, deep_recursion

MAX_STEPS = 200_000  # expressions that are evaluated for one network
#: A tree or a token of the parser.
Syntax = Any


def evaluate(text: Text, folders: Sequence[Path] = (), **predefined: Any) -> Thunk:
    """The value of an expression, which sees the standard library and the `predefined` names."""
    text = syntax.with_includes(text, folders)
    tree = parsing.parse(syntax.GRAMMAR, text)
    return _Evaluator(text).thunk(tree, _standard_scope(predefined), "")


def build(text: Text, folders: Sequence[Path] = (), **predefined: Any) -> Draft:
    """The network that an expression gives, or that the members of a record make up."""
    with deep_recursion():
        result = evaluate(text, folders, **predefined)
        value = result.force()
        return objects.network(value, result.at) if isinstance(value, Record) else result.expect(Draft)


def _standard_scope(predefined: Mapping[str, Any]) -> Record:
    """The library as nested records. `CNTK2` also has all that stands at the top."""
    constants = {"BS.Constants.Zero": constant(0.0), "BS.Constants.One": constant(1.0)}
    top = Record({})
    for path, value in {**EXPORTS, **constants, **predefined}.items():
        *spaces, name = path.split(".")
        scope = top
        for space in spaces:
            scope = scope.members.setdefault(space, Thunk.of(Record({}, scope), Place(space, None))).force()
        scope.members[name] = Thunk.of(value, Place(path, None))
    return top


class _Closure(Function):
    def __init__(self, parameters: list[str], defaults: dict[str, Thunk], scope: Record, body: Callable[..., Any]):
        self.parameters, self.options, self.defaults = parameters, defaults, defaults
        self.scope, self.body = scope, body

    def apply(self, at: Place, arguments: Sequence[Thunk], options: Mapping[str, Thunk]) -> Any:
        return self.body(
            Record({**self.defaults, **options, **dict(zip(self.parameters, arguments))}, self.scope), at.path
        )


class _Evaluator:
    """Has a method for each rule of the grammar, which takes the scope, the place and the rule's children."""

    def __init__(self, text: Text) -> None:
        self.text, self.steps = text, 0

    def position(self, syntax: Syntax) -> Position:
        located: Any = getattr(syntax, "meta", syntax)
        return self.text.position(located.start_pos)

    def thunk(self, tree: Syntax, scope: Record, path: str) -> Thunk:
        return Thunk(functools.partial(self.value, tree, scope, path), Place(path, self.position(tree)))

    def value(self, tree: Syntax, scope: Record, path: str) -> Any:
        at = Place(path, self.position(tree))
        self.spend(1, at)
        return getattr(self, f"_{tree.data}")(scope, at, *tree.children)

    def spend(self, steps: int, at: Place) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise at.error(f"the script takes more than {MAX_STEPS:,} steps; does a recursion not end?")

    # Plain values

    def _number(self, scope: Record, at: Place, token: str) -> float:
        return float(token)

    def _string(self, scope: Record, at: Place, token: str) -> str:
        return token[1:-1]

    def _boolean(self, scope: Record, at: Place, token: str) -> bool:
        return token == "true"

    def _name(self, scope: Record, at: Place, name: str) -> Any:
        return scope.lookup(name, at.position).force()

    # Operators

    def _unary(self, scope: Record, at: Place, symbol: str, operand: Syntax) -> Any:
        title = {"+": at, "-": at / "_negate", "!": at / "_not"}[symbol]
        return operators.unary(symbol, self.thunk(operand, scope, title.path))

    def _binary(self, scope: Record, at: Place, left: Syntax, symbol: str, right: Syntax) -> Any:
        operands = at / f"{operators.TITLES[symbol]}Args"
        a, b = self.thunk(left, scope, operands.item(0).path), self.thunk(right, scope, operands.item(1).path)
        place = Place(at.path, self.position(symbol))
        return Thunk.of(operators.binary(symbol, a, b, place), place).force()

    def _conditional(self, scope: Record, at: Place, condition: Syntax, yes: Syntax, no: Syntax) -> Any:
        test = self.thunk(condition, scope, (at / "if").path)
        if not isinstance(test.force(), Vertex):
            return self.value(yes if test.expect(bool) else no, scope, at.path)
        branches = self.thunk(yes, scope, (at / "then").path), self.thunk(no, scope, (at / "else").path)
        return node("If", test.vertex(), *(branch.vertex() for branch in branches))

    # Records

    def _record(self, scope: Record, at: Place, *members: Syntax) -> Record:
        record = Record({}, scope)
        self.spend(len(members), at)
        for member in members:
            name = member.children[0]
            place = Place(at.path, self.position(name)) / str(name)
            if name in record.members:
                raise place.error(f"'{name}' is already defined, at {record.members[name].at.position}")
            record.members[str(name)] = Thunk(functools.partial(self.member, record, place, *member.children), place)
        return record

    def member(self, scope: Record, at: Place, name: str, range: Syntax, parameters: Syntax, body: Syntax) -> Any:
        """The value of `name = body`, `name(parameters) = body` or `name[index:first..last] = body`."""

        def compute(inner: Record, path: str) -> Any:
            if not parameters:
                return self.value(body, inner, path)
            positional, defaults = self.split(parameters, inner, Place(path, at.position))
            if odd := next((x for x in positional if x.data != "name"), None):
                raise ScriptError("a parameter must be a name", self.position(odd))
            names = [str(x.children[0]) for x in positional]
            function = _Closure(names, defaults, inner, functools.partial(self.value, body))
            function.name = name
            return function

        if not range:
            return compute(scope, at.path)
        index, first, last = range.children
        return self.items(scope, at, first, last, _Closure([str(index)], {}, scope, compute))

    def _attribute(self, scope: Record, at: Place, owner: Syntax, name: str) -> Any:
        return objects.member(self.thunk(owner, scope, at.path), str(name), Place(at.path, self.position(name)))

    def _new(self, scope: Record, at: Place, name: str, members: Syntax) -> Any:
        if name not in objects.CLASSES:
            raise ScriptError(f"there is no class '{name}'", self.position(name), name, objects.CLASSES)
        record = self.value(members, scope, "" if name == "ComputationNetwork" else at.path)
        return Thunk.of(objects.CLASSES[name](record, at), at).force()

    # Arrays

    def _list(self, scope: Record, at: Place, *items: Syntax) -> Array:
        self.spend(len(items), at)
        return (
            Array([self.thunk(item, scope, at.item(index).path) for index, item in enumerate(items)]) if items else NONE
        )

    def _array(self, scope: Record, at: Place, first: Syntax, last: Syntax, function: Syntax) -> Array:
        return self.items(scope, at, first, last, self.thunk(function, scope, at.path).expect(Function))

    def items(self, scope: Record, at: Place, first: Syntax, last: Syntax, function: Function) -> Array:
        begin, end = (self.thunk(bound, scope, at.path).integer() for bound in (first, last))
        if end - begin >= MAX_ITEMS:
            raise at.error(f"an array can hold at most {MAX_ITEMS:,} items")
        self.spend(max(end - begin, 0), at)
        indices = range(begin, end + 1)
        return Array([Thunk(functools.partial(function, at.item(i), i), at.item(i)) for i in indices], begin)

    def _index(self, scope: Record, at: Place, owner: Syntax, index: Syntax) -> Any:
        array, given = self.thunk(owner, scope, (at / "_vector").path).expect(Array), self.thunk(index, scope, at.path)
        first, last = array.first, array.first + len(array.items) - 1
        if not first <= given.integer() <= last:
            raise given.at.error(f"the index {given.integer()} is outside the array's range {first}..{last}")
        return array.items[given.integer() - first].force()

    # Functions

    def _arrow(self, scope: Record, at: Place, parameter: str, body: Syntax) -> Function:
        return _Closure([str(parameter)], {}, scope, functools.partial(self.value, body))

    def _call(self, scope: Record, at: Place, callee: Syntax, arguments: Syntax) -> Any:
        function = self.thunk(callee, scope, at.path).expect(Function)
        positional, options = self.split(arguments, scope, at)
        function.check(at, len(positional), options)
        given = [self.thunk(x, scope, function.place_of(at, index).path) for index, x in enumerate(positional)]
        return function.apply(at, given, options)

    def split(self, arguments: Syntax, scope: Record, at: Place) -> tuple[list[Syntax], dict[str, Thunk]]:
        """The arguments without names, and the values of those with names."""
        options: dict[str, Thunk] = {}
        for name, value in (x.children for x in arguments.children if x.data == "option"):
            place = Place(at.path, self.position(name)) / str(name)
            if name in options:
                raise place.error(f"the option '{name}' is given twice")
            options[str(name)] = Thunk(functools.partial(self.value, value, scope, place.path), place)
        return [x for x in arguments.children if x.data != "option"], options
