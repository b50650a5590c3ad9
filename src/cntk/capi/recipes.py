"""Decides what a C handle computes and how it learns, from a function, a trainer, a model file or a config."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cntk import graph, learners, ops
from cntk.capi import expressions
from cntk.cli.log import Log
from cntk.cli.networks import named_nodes, trained_network
from cntk.cli.optimizer import Optimizer, schedule_nodes
from cntk.cli.settings import Settings
from cntk.eval.criteria import as_function, as_functions
from cntk.graph import Operand, Variable
from cntk.learners import Learner, UserLearner
from cntk.script.building import has_builder
from cntk.script.config import Config
from cntk.script.network import Network
from cntk.train import Trainer
from cntk.train.distributed import DistributedLearner

#: A node or its name; for a loss, also a call such as `squared_error` or `cross_entropy_with_softmax(sparse=True)`.
type Choice = Operand | str
type _AnyLearner = Learner | UserLearner | DistributedLearner
#: Learners, or a call such as `sgd(lr=0.1)`, which then gets all parameters of the loss.
type Learners = _AnyLearner | Sequence[_AnyLearner] | str


@dataclass(frozen=True)
class Recipe:
    #: What is saved.
    network: Network
    outputs: list[Variable]
    #: The loss, and then the metrics. They count only if there are learners.
    criteria: list[Variable] = field(default_factory=list)
    learners: list[Learner] = field(default_factory=list)

    @staticmethod
    def of(model: Operand | Trainer) -> Recipe:
        if not isinstance(model, Trainer):
            return Recipe.of_network(Network.of(as_function(model, "the model").node))
        criteria = [x.output for x in (model.loss_function, *model.evaluation_functions)]
        recipe = Recipe.of(model.loss_function if model.model is None else model.model)
        return replace(recipe, criteria=criteria).choose(learner=model.parameter_learners)

    @staticmethod
    def of_network(network: Network) -> Recipe:
        if network.pending:
            kind, constant, _ = network.pending[0]
            raise ValueError(f"the {kind} '{constant.name}' is still to be computed from data: train the model first")
        criteria = [*network.criteria[:1], *network.evaluations] if network.criteria else []
        return Recipe(network, network.outputs or list(network.root.outputs), criteria)

    @staticmethod
    def of_config(config: Config) -> Recipe:
        """The first command with a network builder, or else the top level. It learns as in its first epoch."""
        commands = [config.block(name) for name in config.strings("command", ["train"]) if name in config]
        block, log = next(filter(has_builder, commands), config), Log(sys.stderr)
        network = trained_network(block, log)
        outputs = named_nodes(network, block, "outputNodeNames", []).values()
        recipe = Recipe.of_network(network).choose(outputs=list(outputs))
        if "SGD" not in block:
            return recipe
        settings = Settings(block.block("SGD"))
        losses = named_nodes(network, settings.config, "trainCriterionNodeName", network.criteria).values()
        metrics = named_nodes(network, settings.config, "evalCriterionNodeName", network.evaluations).values()
        if not (losses and settings.rates):
            raise block.error("SGD", "learning from C needs a node in criterionNodes, and a learning rate")
        criteria, samples = [next(iter(losses)), *metrics], settings.minibatch_sizes[0]
        optimizer = Optimizer(settings, network, criteria, settings.momentum(0, samples))
        optimizer.configure(settings.rate(0, samples), settings.momentum(0, samples))
        schedule_nodes(network, settings, 0, log)
        return replace(recipe, criteria=criteria, learners=optimizer.learners)

    def choose(
        self, outputs: Sequence[Choice] = (), loss: Choice | None = None, learner: Learners | None = None
    ) -> Recipe:
        """A copy in which what is given replaces what the source had."""
        recipe = replace(self, outputs=[x for choice in outputs for x in self._find(choice)] or self.outputs)
        if loss is not None:
            recipe = replace(recipe, criteria=recipe._loss(loss))
        if learner is not None:
            recipe = replace(recipe, learners=recipe._learners(learner))
        if loss is not None and not recipe.learners:
            raise ValueError("a loss needs a learner, such as sgd(lr=0.01)")
        if recipe.learners:
            Trainer(recipe.network.root.outputs[0], recipe.criteria, recipe.learners)  # for its checks
        return recipe

    def _find(self, choice: Choice) -> list[Variable]:
        if not isinstance(choice, str):
            return [x.output for x in as_functions(choice, "an output or a loss")]
        if found := self.network.find(choice):
            return found
        raise ValueError(f"the model has no node named '{choice}'")

    def _loss(self, choice: Choice) -> list[Variable]:
        """A loss function compares the only output with a new input, `labels`."""
        if not isinstance(choice, str) or self.network.find(choice):
            return self._find(choice)
        name, arguments = expressions.call(choice)
        expressions.look_up(name)
        if len(self.outputs) != 1:
            raise ValueError(f"the loss {name} needs one output, but the model has {len(self.outputs)}: choose one")
        (output,), is_sparse = self.outputs, arguments.named.pop("sparse", False)
        axes = output.dynamic_axes
        labels = ops.input_variable(output.shape, output.dtype, is_sparse=is_sparse, dynamic_axes=axes, name="labels")
        return self._find(expressions.apply(name, [output, labels], arguments))

    def _learners(self, given: Learners) -> list[Learner]:
        if not self.criteria:
            raise ValueError("a learner needs a loss, such as cross_entropy_with_softmax")
        if isinstance(given, str):
            name, arguments = expressions.call(given)
            if not expressions.is_from(name, learners):
                raise ValueError(f"{name} is not a learner, such as sgd(lr=0.01)")
            parameters = [x for x in graph.leaves(graph.Combine(self.criteria[:1])) if x.is_parameter]
            given = expressions.apply(name, [parameters], arguments)
        listed = list(given) if isinstance(given, Sequence) else [given]
        for x in listed:
            if not isinstance(x, Learner):
                raise ValueError(f"a {type(x).__name__} cannot learn in C: use a built-in learner, or universal()")
        return [x for x in listed if isinstance(x, Learner)]
