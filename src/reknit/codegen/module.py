"""LLVM modules and functions as text, with structured control flow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from reknit.codegen.values import BOOL, I8, I32, I64, PTR, VOID, Int, Number, Ty, Value


@dataclass(frozen=True)
class Symbol:
    """A function that can be called."""

    name: str
    result: Ty
    parameters: tuple[Ty, ...]


class _Fields:
    def __init__(self, place: Callable[[str], Value]) -> None:
        vars(self)["_place"] = place

    def __getattr__(self, name: str) -> Any:
        return self._place(name).load()

    def __setattr__(self, name: str, x: Number) -> None:
        self._place(name).store(x)


class Record:
    """A structure of named 64-bit words: integers and pointers."""

    def __init__(self, **types: Ty) -> None:
        self.types = types
        self.index = {name: i for i, name in enumerate(types)}

    def __len__(self) -> int:
        return len(self.types)

    def at(self, words: Value) -> Any:
        """The structure at an address. Each use of an attribute of the result is a load or a store."""
        return _Fields(lambda name: self.field(words, name))

    def field(self, words: Value, name: str) -> Value:
        return (words.to(I64.pointer) + self.index[name]).to(self.types[name].pointer)

    def new(self, f: Function, **values: Number) -> Value:
        """The address of such a structure on the stack."""
        words = f.array(I64, len(self))
        for name, value in values.items():
            self.field(words, name).store(value)
        return words


class Module:
    def __init__(self) -> None:
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._private: dict[str, Symbol] = {}
        self.public: list[str] = []

    @property
    def declared(self) -> list[str]:
        """The functions that this module needs from elsewhere."""
        return [name for name in self._declarations if name not in self._definitions]

    def declare(self, symbol: Symbol) -> None:
        if symbol.name not in self._declarations:
            parameters = ", ".join(map(str, symbol.parameters))
            self._declarations[symbol.name] = f"declare {symbol.result} @{symbol.name}({parameters})"

    def define(self, f: Function, name: str, public: bool = False) -> Symbol:
        """Adds a finished function. A private one gets a fresh name, unless an identical one exists already."""
        body = f.text()
        if body in self._private and not public:
            return self._private[body]
        symbol = Symbol(name if public else f"{name}.{len(self._definitions)}", f.result, f.parameters)
        self._definitions[symbol.name] = f"define {'' if public else 'internal '}{f.result} @{symbol.name}{body}"
        if public:
            self.public.append(name)
        else:
            self._private[body] = symbol
        return symbol

    def table(self, name: str, type: Ty, items: Sequence[int | Symbol], writable: bool = False) -> Symbol:
        """Adds a private array of integers or functions. `Function.data` gives its address."""
        entries = ", ".join(f"{type} {f'@{x.name}' if isinstance(x, Symbol) else x}" for x in items)
        name = f"{name}.{len(self._definitions)}"
        kind = "global" if writable else "constant"
        self._definitions[name] = f"@{name} = internal {kind} [{len(items)} x {type}] [{entries}], align 64"
        return Symbol(name, type, ())

    def text(self) -> str:
        declarations = [self._declarations[name] for name in self.declared]
        # Without the width, LLVM would split 512-bit vectors on the processors that prefer 256.
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        return "\n".join([*declarations, *self._definitions.values(), attributes, ""])


class Function:
    """The body of one function. Its loops are Python `for` statements, whose bodies run once to emit their code."""

    def __init__(self, module: Module, result: Ty, *parameters: Ty) -> None:
        self.module, self.result, self.parameters = module, result, parameters
        self.args = [Value(self, type, f"%a{i}") for i, type in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._exits: list[str] = []

    @staticmethod
    def like(module: Module, symbol: Symbol) -> Function:
        return Function(module, symbol.result, *symbol.parameters)

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def define(self, symbol: Symbol) -> None:
        """Adds this function to its module, as the public `symbol`."""
        self.module.define(self, symbol.name, public=True)

    def text(self) -> str:
        end = "ret void" if self.result == VOID else "unreachable"
        lines = "\n".join([*self._entry, *self._lines, end])
        return f"({', '.join(map(str, self.args))}) #0 {{\n{lines}\n}}"

    def emit(self, type: Ty, instruction: str) -> Value:
        name = "" if type is VOID else self._name("%v")
        self._lines.append(f"{name} = {instruction}" if name else instruction)
        return Value(self, type, name)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is emitted here runs once, at the start of the function. It must have no branches."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def data(self, table: Symbol) -> Value:
        return Value(self, table.result.pointer, f"@{table.name}")

    def const(self, x: Number, type: Ty = I64) -> Value:
        return Value(self, type, "").like(x)

    def steps(self, type: Ty) -> Value:
        """The vector 0, 1, 2..."""
        lanes = (f"{type.name} {type.vector(0).literal(i)}" for i in range(type.lanes))
        return Value(self, type, f"<{', '.join(lanes)}>")

    def array(self, type: Ty, count: int) -> Value:
        """Stack memory that lasts for the whole call."""
        name = self._name("%s")
        self._entry.append(f"{name} = alloca {type}, i64 {count}, align {64 if count > 16 else 8}")
        return Value(self, type.pointer, name)

    def var(self, initial: Number) -> Value:
        """A variable, used as `x.value`. A Python number makes an I64."""
        first = self.const(initial)
        variable = self.array(first.type, 1)
        variable.store(first)
        return variable

    def record(self, values: Sequence[Number]) -> Value:
        """An array of 64-bit words on the stack, holding integers and pointers."""
        words = self.array(I64, max(len(values), 1))
        for i, x in enumerate(values):
            words[i] = x
        return words

    # Calls

    def address(self, symbol: Symbol) -> Value:
        self.module.declare(symbol)
        return Value(self, PTR, f"@{symbol.name}")

    def call(self, symbol: Symbol, *args: Number) -> Value:
        typed = [self.const(x, type) for x, type in zip(args, symbol.parameters, strict=True)]
        return self.call_pointer(self.address(symbol), symbol.result, *typed)

    def call_pointer(self, function: Value, result: Ty, *args: Number) -> Value:
        return self.emit(result, f"call {result} {function.text}({', '.join(str(self.const(x)) for x in args)})")

    def external(self, name: str, result: Ty, *args: Number) -> Value:
        """Calls a function of another module or of the C library. Python numbers pass as I64."""
        return self.call(Symbol(name, result, tuple(self.const(x).type for x in args)), *args)

    def intrinsic(self, name: str, result: Ty, *args: Value) -> Value:
        return self.external(f"llvm.{name}", result, *args)

    def zero(self, pointer: Value, count: Int) -> None:
        size = self.const(count * pointer.element.bytes)
        self.intrinsic("memset.p0.i64", VOID, pointer, self.const(0, I8), size, self.const(0, BOOL))

    def copy(self, destination: Value, source: Value, count: Int) -> None:
        size = self.const(count * destination.element.bytes)
        self.intrinsic("memcpy.p0.p0.i64", VOID, destination, source, size, self.const(0, BOOL))

    def prefetch(self, pointer: Value, write: bool = False) -> None:
        """Starts to load a cache line. Any address is safe."""
        self.intrinsic("prefetch.p0", VOID, pointer, *(self.const(x, I32) for x in (write, 3, 1)))

    # Control flow

    def _jump(self, label: str, then: str) -> None:
        self._lines += [f"br label %{label}", f"{then}:"]

    def _branch(self, condition: Value | bool, yes: str, no: str, then: str) -> None:
        self._lines += [f"br {self.const(condition, BOOL)}, label %{yes}, label %{no}", f"{then}:"]

    def ret(self, x: Number | None = None) -> None:
        self._lines += ["ret void" if x is None else f"ret {self.const(x, self.result)}", f"{self._name('b')}:"]

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        body, end = self._name("b"), self._name("b")
        self._branch(condition, body, end, body)
        yield
        self._jump(end, end)

    def either(self, condition: Value | bool) -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
        """The two arms of an if-else, to be entered one right after the other."""
        yes, no, end = self._name("b"), self._name("b"), self._name("b")
        self._branch(condition, yes, no, yes)

        @contextmanager
        def arm(following: str) -> Iterator[None]:
            yield
            self._jump(end, following)

        return arm(no), arm(end)

    def forever(self) -> Iterator[None]:
        body, end = self._name("b"), self._name("b")
        self._jump(body, body)
        self._exits.append(end)
        yield
        self._jump(body, self._exits.pop())

    def break_if(self, condition: Value | bool) -> None:
        """Leaves the innermost loop."""
        rest = self._name("b")
        self._branch(condition, self._exits[-1], rest, rest)

    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        for _ in self.forever():
            self.break_if(~condition())
            yield

    def range(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Value]:
        """`start <= i < stop`, with a positive step. Bounds that are known to give one turn or none make no loop."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and stop - start <= step:
            yield from [self.const(start)] if start < stop else []
            return
        counter = self.var(start)
        body, end = self._name("b"), self._name("b")
        self._branch(start < stop, body, end, body)
        self._exits.append(end)
        index = counter.load()
        yield index
        counter.store(following := index + step)
        self._branch(following < stop, body, end, self._exits.pop())
