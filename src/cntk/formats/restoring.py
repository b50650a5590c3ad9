"""Copies the values of a saved model into a graph that was built anew, and so has other uids."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cntk import graph
from cntk.formats import files
from cntk.formats.files import FormatError
from cntk.formats.v2 import document, writer
from cntk.formats.v2.document import Document, Entry


class _Role(NamedTuple):
    """Parts of the same role are paired in the order in which the two graphs use them."""

    kind: str
    name: str = ""
    shape: tuple[int, ...] = ()
    dtype: str = ""

    def __str__(self) -> str:
        details = f" of shape {self.shape} and type {self.dtype}" if self.dtype else ""
        return f"{self.kind} '{self.name}'{details}" if self.name else f"unnamed {self.kind}{details}"


@dataclass
class State:
    """What training can change in a model."""

    operations: list[str]
    parts: dict[_Role, list[Entry]]

    @staticmethod
    def of(model: Document) -> State:
        operations, parts, seen = [], defaultdict(list), set()
        for function in model.ordered():
            operations.append(document.operation(function))
            if "rngSeed" in (stored := function.get("attributes", {})):
                seed, draws = int(stored["rngSeed"]), float(stored.get("rngOffset", 0))
                parts[_Role("random function")].append({"uid": function["uid"], "seed": seed, "draws": draws})
            for index, uid in enumerate(document.operands(function)):
                entry = model.variables.get(uid, {})
                if "value" in entry and uid not in seen:
                    seen.add(uid)
                    kind, name = document.KINDS[entry["kind"]].lower(), entry.get("name", "")
                    if (operations[-1], index) == ("BatchNormalization", 5):
                        kind = "sample count"  # often an unnamed number, but not one of a formula
                    value = entry["value"].reshape(entry["shape"])
                    parts[_Role(kind, name, value.shape, value.dtype.name)].append({"uid": uid, "value": value})
        return State(operations, dict(parts))


def restore(root: graph.Node, saved: State, source: files.Source) -> None:
    """Changes nothing unless everything fits."""
    model, by_uid = writer.to_document(root, "")
    own = State.of(model)
    pairs: list[tuple[Entry, Entry]] = []
    for role in {**own.parts, **saved.parts}:
        ours, theirs = own.parts.get(role, []), saved.parts.get(role, [])
        if role[:3] == ("constant", "", ()) and (own.operations, len(ours)) != (saved.operations, len(theirs)):
            continue  # numbers in formulas, which another version of the library may write otherwise
        if len(ours) != len(theirs):
            with files.blaming(source):
                raise FormatError(f"it is of another model: it has {len(theirs)} of the {role}, and not {len(ours)}")
        pairs += zip(ours, theirs)

    for old, new in pairs:
        part = by_uid[old["uid"]]
        if isinstance(part, graph.Node):
            graph.edit(part, "rngSeed", new["seed"])
            part.draws.write(new["draws"])
        elif isinstance(part, graph.Stored) and not (part.literal and np.array_equal(old["value"], new["value"])):
            part.value = new["value"]
