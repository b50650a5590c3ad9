"""A graph with the names and groups that a script gave its nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cntk import graph
from cntk.formats import files, models
from cntk.graph import Node, Stored, Variable
from cntk.script.drafts import description, loading
from cntk.script.drafts.draft import Draft, matching, under
from cntk.script.drafts.realization import realize
from cntk.script.drafts.vertices import INPUTS, PARAMETER, STATISTICS, Vertex
from cntk.script.source import ScriptError, warn


@dataclass(eq=False)
class Network:
    #: The tuple of the criteria, the outputs and all nodes that no other uses.
    root: Node
    #: Operands come before their users, except around a cycle.
    nodes: dict[str, Variable]
    features: list[Variable]
    outputs: list[Variable]
    labels: list[Variable] = field(default_factory=list)
    criteria: list[Variable] = field(default_factory=list)
    evaluations: list[Variable] = field(default_factory=list)
    #: The parameters whose learning rate is scaled. One that is scaled by 0 is a constant.
    rate_multipliers: dict[Variable, float] = field(default_factory=dict)
    #: What must be computed over the data before training: "Mean" or "InvStdDev", where it goes, and of what.
    pending: list[tuple[str, Stored, Variable]] = field(default_factory=list)
    #: The draft that it was made from, and the variables of its vertices.
    origin: tuple[Draft, dict[Vertex, Variable]] | None = None

    @classmethod
    def of(cls, root: Node) -> Network:
        """Any graph. Its inputs are the features, and its outputs the outputs."""
        variables = [*graph.leaves(root), *(x for node in graph.nodes_under(root) for x in node.outputs)]
        nodes = {x.name or x.uid: x for x in variables}
        return cls(root, nodes, [x for x in variables if x.is_input], list(root.outputs))

    @classmethod
    def of_draft(cls, draft: Draft) -> Network:
        results = [x for group in ("criterion", "evaluation", "output") for x in draft.groups[group]]
        results += [x for x in draft.roots() if x.operands]
        if not results:
            raise ScriptError("the network computes nothing")
        variables = realize([*(x for x in draft.vertices.values() if x.type in INPUTS), *results], draft.dtype)
        # A statistic is a constant in the graph, so what it is taken of may have to be a root of its own.
        present = set(graph.leaves(graph.Combine(variables[x] for x in results)))
        for vertex in [x for x in variables if x.type in STATISTICS]:
            if any(x.type in (PARAMETER, *STATISTICS) and variables[x] not in present for x in under(vertex.operands)):
                results += vertex.operands
        for vertex, variable in variables.items():
            if graph.INFERRED in variable.shape:
                raise ScriptError(f"the shape of '{vertex.name}' cannot be inferred from its use", vertex.position)

        groups = {group: [variables[x] for x in members if x in variables] for group, members in draft.groups.items()}
        multipliers = {x: float(vertex.attrs.get("learningRateMultiplier", 1)) for vertex, x in variables.items()}
        statistics = [(x, variables[x]) for x in variables if x.type in STATISTICS and not x.attrs.get("hasComputed")]
        return cls(
            root=graph.Combine(variables[x] for x in sorted(set(results), key=lambda x: x.name)),
            nodes={vertex.name: x for vertex, x in variables.items()},
            features=[x for x in groups["feature"] if x.is_input and x not in groups["label"]],
            outputs=groups["output"],
            labels=groups["label"],
            criteria=groups["criterion"],
            evaluations=groups["evaluation"],
            rate_multipliers={x: factor for x, factor in multipliers.items() if x.is_parameter and factor != 1},
            pending=[(vertex.type, x.as_constant(), variables[vertex.operands[0]]) for vertex, x in statistics],
            origin=(draft, variables),
        )

    @classmethod
    def load(cls, path: files.FileName) -> Network:
        """Reads a v1 or v2 model."""
        loaded = loading.load(path)
        with files.blaming(path), files.distrusting():
            return cls.of_draft(loaded) if isinstance(loaded, Draft) else cls.of(loaded)

    def save(self, path: files.FileName) -> None:
        """Writes a v2 model, which keeps the groups and can be edited by scripts."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        models.save_model(self.described_root(), path, "")

    def described_root(self) -> Node:
        """The root, with what a model file is to keep of the script's names and groups."""
        if self.origin:
            pending: set[Variable] = {constant for _, constant, _ in self.pending}
            self.root.custom_attributes[description.KEY] = description.describe(*self.origin, pending, self.root)
        return self.root

    @property
    def is_new(self) -> bool:
        """Whether no part of it comes from a model file."""
        return self.origin is not None and not any(vertex.loaded for vertex in self.origin[1])

    def warn_of_pending(self) -> None:
        """For a network that is about to be used without training."""
        for kind, constant, _ in self.pending:
            warn(f"the {kind} node '{constant.name}' has not been computed by training, and is {int(kind != 'Mean')}")

    def replaced(self, replacements: Mapping[Variable, Variable]) -> Network:
        """A copy in which other graphs take the place of some named nodes."""
        draft = description.described(self.described_root()) or loading.of_graph(self.root)
        new = loading.vertices_of(replacements.values())
        return self.of_draft(draft.edited({draft.vertices[old.name]: new[x] for old, x in replacements.items()}, []))

    def find(self, pattern: str) -> list[Variable]:
        """The node of this name, or else all that match it in any case, with `*` for any text."""
        return [self.nodes[name] for name in matching(pattern, self.nodes)]
