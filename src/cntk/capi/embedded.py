"""Serves `cntk.h` inside a C program: makes a model, compiles it, and hands it to the shell."""

from typing import Any

import numpy as np

from cntk import graph, layers, ops
from cntk.capi import description, expressions, legacy
from cntk.capi.bridge import Bridge
from cntk.capi.programs import Programs
from cntk.capi.recipes import Recipe
from cntk.graph import Operand, Stored
from cntk.script.config import Config
from cntk.script.network import Network
from reknit import settings
from reknit.backends.llvm.compiled import host_caller
from reknit.backends.llvm.export import Bundle
from reknit.backends.llvm.program import Generated
from reknit.codegen import target


def serve(ffi: Any, lib: Any) -> None:
    bridge = Bridge(ffi, lib)
    x = _Models(bridge)
    bridge.offer(x.load, x.build, x.graph_create, x.graph_add, x.graph_set, x.graph_replace, x.graph_compile)
    legacy.serve(bridge)


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Operand] = []

    def at(self, number: int) -> Operand:
        if not 0 <= number < len(self.nodes):
            raise ValueError(f"there is no node {number}: the graph has {len(self.nodes)}")
        return self.nodes[number]

    def listed(self, numbers: Any, count: int) -> list[Operand]:
        if count < 0:
            raise ValueError(f"there cannot be {count} nodes")
        return [self.at(numbers[i]) for i in range(count)]


class _Models:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge, self.ffi, self.lib = bridge, bridge.ffi, bridge.lib

    def load(self, path: Any, *rest: Any) -> Any:
        return self._open_chosen(Recipe.of_network(Network.load(self.bridge.text(path))), *rest)

    def build(self, config: Any, *rest: Any) -> Any:
        return self._open_chosen(Recipe.of_config(Config.parse(self.bridge.text(config))), *rest)

    def graph_create(self, handle: Any) -> None:
        handle[0] = self.bridge.hold(_Graph())

    def graph_add(self, handle: Any, operation: Any, numbers: Any, count: int, result: Any) -> None:
        draft = self.bridge.held(handle, _Graph)
        operands, (name, arguments) = draft.listed(numbers, count), expressions.call(self.bridge.text(operation))
        if expressions.is_from(name, layers):
            node = expressions.apply(name, [], arguments)(*operands)
        else:
            node = expressions.apply(name, operands, arguments)
        if not isinstance(node, Operand):
            raise ValueError(f"{name} makes no node")
        result[0] = len(draft.nodes)
        draft.nodes.append(node)

    def graph_set(self, handle: Any, number: int, values: Any, count: int) -> None:
        x = self.bridge.held(handle, _Graph).at(number).as_variable()
        if not isinstance(x, Stored):
            raise ValueError(f"the {x.label} is not a parameter or a constant")
        if count != x.view().size:
            raise ValueError(f"the {x.label} takes {x.view().size} numbers, but got {count}")
        x.value = np.frombuffer(self.ffi.buffer(values, 4 * count), np.float32).reshape(x.shape)

    def graph_replace(self, handle: Any, placeholder: int, number: int) -> None:
        draft = self.bridge.held(handle, _Graph)
        old, new = draft.at(placeholder).as_variable(), draft.at(number).as_variable()
        graph.replace_placeholders(ops.combine(draft.nodes).node, {old: new})
        draft.nodes[placeholder] = new

    def graph_compile(self, handle: Any, outputs: Any, count: int, loss: int, learner: Any, model: Any) -> Any:
        draft = self.bridge.held(handle, _Graph)
        if not (roots := draft.listed(outputs, count)):
            raise ValueError("a model needs at least one output")
        recipe = Recipe.of(roots[0] if count == 1 else ops.combine(roots))
        chosen = recipe.choose((), None if loss == -1 else draft.at(loss), self.bridge.text(learner) or None)
        return self._open(chosen, model)

    def _open_chosen(self, recipe: Recipe, outputs: Any, loss: Any, learner: Any, model: Any) -> Any:
        names = [name.strip() for name in self.bridge.text(outputs).split(",") if name.strip()]
        return self._open(
            recipe.choose(names, self.bridge.text(loss) or None, self.bridge.text(learner) or None), model
        )

    def _open(self, recipe: Recipe, model: Any) -> Any:
        programs = Programs(recipe)
        bundle = Bundle({name: x.program for name, x in programs.sources.items()}, target.host())
        loaded, hooks = bundle.load(), [self._hook(x) for x in bundle.programs.values()]
        addresses = [
            self.ffi.cast("void *", address)
            for program, hook in zip(bundle.programs.values(), hooks)
            for address in (
                *(loaded.addresses[program.entries[name].name] for name in ("run", "fetch", "release")),
                hook,
            )
        ]
        plan, code = (
            self.ffi.from_buffer(description.pack(description.describe(programs, [bundle]))),
            self.ffi.new("void *[]", addresses),
        )
        status = self.lib.open_model(plan, 0, code, self.lib.python_forget, int(settings.threads[0]), model)
        if not status:
            self.bridge.hold((plan, code, loaded, hooks), plan)
        return status

    def _hook(self, program: Generated) -> Any:
        """Only a program with host calls ever comes back to Python."""
        if not program.host_calls:
            return 0
        host = host_caller(program)

        def hook(frame: int, index: int, first: int, end: int) -> None:
            if index >= 0:
                host(frame, index, first, end)

        return self.ffi.callback("int64_t(int64_t, int64_t, int64_t, int64_t)", self.bridge.guarded(hook))
