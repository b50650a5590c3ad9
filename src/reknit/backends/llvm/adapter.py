"""The native function through which Python calls a program: it takes and makes NumPy arrays, and lets go of the GIL.

The same in Python would cost more than a small network's whole step.
"""

from collections.abc import Iterator

from reknit.backends.llvm.workspace import ARRAY, HEADER
from reknit.codegen.module import Function, Module, Record, Symbol
from reknit.codegen.values import I32, I64, PTR, VOID, Value

#: call(owner, arguments), as a `METH_O` function. The owner is the tuple (plan as a bytearray, report, host, pull).
CALL = Symbol("reknit_call", PTR, (PTR, PTR))
#: close(plan) frees the frames.
CLOSE = Symbol("reknit_close", VOID, (PTR,))
#: A `template` is what a new frame holds. Idle frames are listed from `idle`, under the protection of the GIL.
PLAN = Record(
    run=PTR,
    fetch=PTR,
    release=PTR,
    words=I64,
    template=I64.pointer,
    idle=I64.pointer,
    threads=I64.pointer,
    devices_in_use=I64.pointer,
    arrays=I64,
    arguments=I64.pointer,
    outputs=I64,
    results=I64.pointer,
)
#: One array: the input that it is, or is `part` of if that is not -1. Without a dtype it is an `int`.
ARGUMENT = Record(input=I64, part=I64, dtype=PTR, word=I64)
RESULT = Record(dtype=PTR, rank=I64, word=I64)
#: The places in NumPy's table of C functions, which never change.
NUMPY_FUNCTIONS = {"reknit_array_size": 59, "reknit_as_array": 69, "reknit_new_array": 184}

_CALLER = Record(thread=PTR, host=PTR)
_CONTIGUOUS_ALIGNED_CAST = 0x0001 | 0x0100 | 0x0010


def _is_null(pointer: Value) -> Value:
    return pointer.to(I64).eq(0)


def _data(array: Value) -> Value:
    return (array + object.__basicsize__).to(PTR.pointer).load()


def _lent(f: Function, dtype: Value) -> Value:
    """NumPy's constructors take over a reference to the dtype."""
    f.external("Py_IncRef", VOID, dtype)
    return dtype


def _records(f: Function, first: Value, count: Value, record: Record) -> Iterator[tuple[Value, Value]]:
    return ((i, first + i * len(record)) for i in f.range(0, count))


def _hook(module: Module) -> Symbol:
    """Runs a host call, or the signal handlers. An exception stays pending until `call` returns."""
    f = Function(module, I64, I64.pointer, I64, I64, I64)
    frame, index, first, end = f.args
    caller = _CALLER.at(HEADER.at(frame).caller)
    f.external("PyEval_RestoreThread", VOID, caller.thread)
    poll, call = f.either(index < 0)
    with poll:
        f.external("PyErr_CheckSignals", I32)
    with call:
        f.external("Py_DecRef", VOID, _call_python(f, caller.host, frame.to(I64), index, first, end))
    failed = ~_is_null(f.external("PyErr_Occurred", PTR))
    caller.thread = f.external("PyEval_SaveThread", PTR)
    f.ret(failed.to(I64))
    return module.define(f, "hook")


def _call_python(f: Function, function: Value, *numbers: Value) -> Value:
    args = f.external("PyTuple_New", PTR, len(numbers))
    for i, number in enumerate(numbers):
        f.external("PyTuple_SetItem", I32, args, i, f.external("PyLong_FromLongLong", PTR, number))
    result = f.external("PyObject_CallObject", PTR, function, args)
    f.external("Py_DecRef", VOID, args)
    return result


def _work(module: Module) -> Symbol:
    """work(owner, plan, frame, arguments, held) gives the results or null. `held` gets the arrays to let go of."""
    f = Function(module, PTR, PTR, PTR, I64.pointer, PTR, PTR.pointer)
    owner, record, frame, arguments, held = f.args
    plan, header, null = PLAN.at(record), HEADER.at(frame), f.const(0, PTR)

    def checked(pointer: Value) -> Value:
        with f.when(_is_null(pointer)):
            f.ret(null)
        return pointer

    def item(sequence: Value, index: Value, keeper: Value) -> Value:
        """Replaces what `keeper` holds."""
        found = f.external("PySequence_GetItem", PTR, sequence, index)
        return replace(keeper, found)

    def replace(keeper: Value, found: Value) -> Value:
        f.external("Py_DecRef", VOID, keeper.load())
        keeper.store(found)
        return checked(found)

    for i, place in _records(f, plan.arguments, plan.arrays, ARGUMENT):
        argument, keeper = ARGUMENT.at(place), held + i
        item(arguments, argument.input, keeper)
        with f.when(argument.part >= 0):
            item(keeper.load(), argument.part, keeper)
        words = ARRAY.at(frame + argument.word)
        number, array = f.either(_is_null(argument.dtype))
        with number:
            words.count = f.external("PyLong_AsLongLong", I64, keeper.load())
            with f.when(words.count < 0), f.when(~_is_null(f.external("PyErr_Occurred", PTR))):
                f.ret(null)
        with array:
            options = (f.const(x, I32) for x in (0, 0, _CONTIGUOUS_ALIGNED_CAST))
            made = f.external("reknit_as_array", PTR, keeper.load(), _lent(f, argument.dtype), *options, null)
            words.data, words.count = _data(replace(keeper, made)), f.external("reknit_array_size", I64, made)

    with f.when(plan.devices_in_use.load().ne(0)):
        f.external("Py_DecRef", VOID, checked(_call_python(f, f.external("PyTuple_GetItem", PTR, owner, 3))))
    caller = _CALLER.new(f, host=f.external("PyTuple_GetItem", PTR, owner, 2))
    header.caller, header.hook, header.threads = caller, f.address(_hook(module)), plan.threads.load()
    _CALLER.at(caller).thread = f.external("PyEval_SaveThread", PTR)
    status = f.call_pointer(plan.run, I64, frame)
    f.external("PyEval_RestoreThread", VOID, _CALLER.at(caller).thread)
    with f.when(status.ne(0)):
        with f.when(_is_null(f.external("PyErr_Occurred", PTR))):
            _call_python(f, f.external("PyTuple_GetItem", PTR, owner, 1), status)
        f.ret(null)

    results = replace(held + plan.arrays, f.external("PyList_New", PTR, plan.outputs))
    for i, place in _records(f, plan.results, plan.outputs, RESULT):
        result = RESULT.at(place)
        shape, value = frame + result.word + 1, f.var(null)
        number, array = f.either(_is_null(result.dtype))
        with number:
            value.value = checked(f.external("PyLong_FromLongLong", PTR, shape.load()))
        with array:
            made = f.external(
                "reknit_new_array", PTR, result.rank.to(I32), shape, _lent(f, result.dtype), f.const(0, I32)
            )
            value.value = checked(made)
            frame[result.word] = _data(made).to(I64)
        f.external("PyList_SetItem", I32, results, i, value.value)
    f.call_pointer(plan.fetch, I64, frame)
    held[plan.arrays] = null
    f.ret(results)
    return module.define(f, "work")


def define(module: Module) -> None:
    f = Function.like(module, CALL)
    owner, arguments = f.args
    record = f.external("PyByteArray_AsString", PTR, f.external("PyTuple_GetItem", PTR, owner, 0))
    plan, frame = PLAN.at(record), f.var(f.const(0, I64.pointer))
    fresh, reused = f.either(_is_null(plan.idle))
    with fresh:
        # After its own words, a frame has room for the objects that a call holds.
        frame.value = f.external("calloc", I64.pointer, plan.words + plan.arrays + 1, 8)
        with f.when(_is_null(frame.value)):
            f.ret(f.external("PyErr_NoMemory", PTR))
        f.copy(frame.value, plan.template, plan.words)
    with reused:
        frame.value = plan.idle
        plan.idle = HEADER.at(frame.value).next
    held = (frame.value + plan.words).to(PTR.pointer)
    results = f.call(_work(module), owner, record, frame.value, arguments, held)
    for i in f.range(0, plan.arrays + 1):
        f.external("Py_DecRef", VOID, held[i])
        held[i] = 0
    HEADER.at(frame.value).next = plan.idle
    plan.idle = frame.value
    f.ret(results)
    f.define(CALL)

    f = Function.like(module, CLOSE)
    plan = PLAN.at(f.args[0])
    for _ in f.while_(lambda: ~_is_null(plan.idle)):
        idle = plan.idle
        plan.idle = HEADER.at(idle).next
        f.call_pointer(plan.release, I64, idle)
        f.external("free", VOID, idle)
    f.define(CLOSE)
