"""The trainer and learners that an SGD block describes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cntk import graph, learners
from cntk.cli.evaluation import ScriptEvaluator
from cntk.cli.log import Log
from cntk.cli.networks import operation, vertices
from cntk.cli.parallel import ParallelTrain
from cntk.cli.reader import Minibatch
from cntk.cli.settings import Settings
from cntk.graph import Parameter, Variable
from cntk.learners import learning_parameter_schedule_per_sample as per_sample
from cntk.script.network import Network
from cntk.train.distributed.learner import local_state
from cntk.train.trainer import AnyLearner, Trainer

_UPDATES = ("none", "normal", "simple", "adagrad", "rmsProp", "fsAdagrad")
_SUMMED = ("CrossEntropyWithSoftmax", "CrossEntropy", "SquareError", "Logistic")
_RMSPROP = {"rms_gamma": 0.99, "rms_wgt_inc": 1.2, "rms_wgt_dec": 0.75, "rms_wgt_max": 10.0, "rms_wgt_min": 0.1}


class _Trainer(Trainer, ScriptEvaluator):
    """Scales momentum, clipping and regularization by the samples of the `counted` inputs, if there are any."""

    def __init__(self, criteria: Sequence[Variable], rules: list[AnyLearner], counted: list[Variable]) -> None:
        self._counted = counted
        super().__init__(None, criteria, rules)


def _counted_inputs(network: Network, loss: Variable) -> list[Variable]:
    """For a loss that CNTK sums itself, it counts the features: in a sequence classifier, words and not labels."""
    if loss.dynamic_axes and operation(vertices(network)[loss]) not in _SUMMED:
        return []
    return [x for x in graph.leaves(graph.Combine([loss])) if x in network.features]


class Optimizer:
    """Minimizes the first of `criteria`, and measures the others."""

    def __init__(self, settings: Settings, network: Network, criteria: Sequence[Variable], momentum: float) -> None:
        config = settings.config
        self._criteria, self._counted = criteria, _counted_inputs(network, criteria[0])
        self._update = config.choice("gradUpdateType", _UPDATES, "none")
        if config.boolean("useAdagrad", False):
            self._update = "adagrad"
        self._has_momentum = any(settings.momenta.values)
        self._config = config
        if self._update in ("adagrad", "rmsProp") and self._has_momentum and (name := settings.momentum_name):
            config.warn(name, f"{name} has no effect with gradUpdateType = {self._update}")
        if config.number("fsAdagradTargetAvDenom", 1) != 1:
            raise config.error("fsAdagradTargetAvDenom", "fsAdagradTargetAvDenom is not supported; scale the rate")
        self._penalties = {f"l{n}_regularization_weight": config.number(f"L{n}RegWeight", 0, least=0) for n in (1, 2)}
        self._options = {
            "gaussian_noise_injection_std_dev": config.number("gaussianNoiseInjectStd", 0, least=0),
            "gradient_clipping_threshold_per_sample": config.number("clippingThresholdPerSample", math.inf, least=0),
            "gradient_clipping_with_truncation": config.boolean("gradientClippingWithTruncation", True),
        }

        loss = graph.Combine(criteria[:1])
        self.parameters = [x for x in graph.leaves(loss) if isinstance(x, Parameter)]
        if not self.parameters:
            raise config.error(
                "trainCriterionNodeName", f"the criterion '{criteria[0].name}' has no parameters to learn"
            )
        unpenalized = _normalization_parameters(loss) if config.boolean("disableRegInBatchNormalization", False) else ()
        # There is a learner for each pair of a rate multiplier and whether regularization applies.
        self._groups: dict[tuple[float, bool], list[Parameter]] = defaultdict(list)
        for parameter in self.parameters:
            self._groups[network.rate_multipliers.get(parameter, 1), parameter not in unpenalized].append(parameter)
        self._momentum, self._parallel, self._bits = momentum, ParallelTrain(config), 0
        self.reset()

    def reset(self) -> None:
        """Forgets all smoothed gradients."""
        self.learners = [self._learner(group, penalized) for (_, penalized), group in self._groups.items()]
        rules: list[AnyLearner] = [self._parallel.distribute(learner, self._bits) for learner in self.learners]
        self._trainer = _Trainer(self._criteria, rules, self._counted)

    def _rebuild(self) -> None:
        state = self.state()
        self.reset()
        self.restore(state)

    @property
    def is_shared(self) -> bool:
        """Whether the workers of the job each take a part of every minibatch."""
        return self._bits > 0

    def distribute(self, epoch: int) -> None:
        """Has the workers train together as the `ParallelTrain` block says for this epoch."""
        if self._bits != (bits := self._parallel.bits(epoch)):
            self._bits = bits
            self._rebuild()

    def synchronize(self) -> None:
        """Gives all workers the same model."""
        if self._trainer._team:
            self._trainer._team.synchronize("ends an epoch")

    def configure(self, rate: float, momentum: float) -> None:
        """Sets the learning rate and the momentum, both per sample."""
        if momentum != self._momentum:
            self._momentum = momentum
            self._rebuild()
        for (multiplier, _), learner in zip(self._groups, self.learners):
            learner.reset_learning_rate(per_sample(rate * multiplier))

    def step(self, minibatch: Minibatch) -> Sequence[tuple[float, int]]:
        """Learns from a minibatch, and gives the sum and the number of samples of each criterion."""
        self._trainer.train_minibatch(minibatch)
        return self._trainer.previous_minibatch_totals

    def state(self) -> list[dict[str, Any]]:
        return [learner.create_checkpoint() for learner in self._trainer.parameter_learners]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for learner, checkpoint in zip(self._trainer.parameter_learners, state, strict=True):
            learner.restore_from_checkpoint(checkpoint if self.is_shared else local_state(checkpoint))

    def _learner(self, parameters: list[Parameter], penalized: bool) -> learners.Learner:
        """It reads only the settings of its own kind of update, so that the others get a warning."""
        config = self._config
        options: dict[str, Any] = self._options | (self._penalties if penalized else {})
        rate, momentum = per_sample(1), learners.momentum_schedule_per_sample(self._momentum)
        if self._update in ("adagrad", "rmsProp"):
            normalize = config.boolean("normWithAveMultiplier", True)
            if self._update == "adagrad":
                return learners.adagrad(parameters, rate, normalize, **options)
            gamma, longer, shorter, most, least = (config.number(name, default) for name, default in _RMSPROP.items())
            return learners.rmsprop(parameters, rate, gamma, longer, shorter, most, least, normalize, **options)
        if self._update == "fsAdagrad":
            variance = learners.momentum_as_time_constant_schedule(config.number("varianceTimeConstant", 720_000))
            return learners.fsadagrad(parameters, rate, momentum, True, variance, **options)
        make = learners.nesterov if config.boolean("useNAG", False) else learners.momentum_sgd
        if not self._has_momentum:
            return learners.sgd(parameters, rate, **options)
        return make(parameters, rate, momentum, True, **options)


def schedule_nodes(network: Network, settings: Settings, epoch: int, log: Log) -> None:
    """Applies the schedules of dropout and batch normalization. Until they leave 0, nodes keep their own values."""
    nodes, norm = graph.nodes_under(network.root, into_blocks=True), "BatchNormalization"
    for op_name, attribute, title, schedule in [
        ("Dropout", "dropoutRate", "dropout rate", settings.dropout_rates),
        (norm, "normalizationTimeConstant", "batch normalization time constant", settings.normalization_times),
        (norm, "blendTimeConstant", "batch normalization blend time constant", settings.blend_times),
    ]:
        if not any(schedule.values[: epoch + 1]):
            continue
        targets = [node for node in nodes if node.op_name == op_name and not node.body]
        if epoch == 0 or schedule[epoch] != schedule[epoch - 1]:
            log(f"Setting {title} to {schedule[epoch]:.8g}.")
            if not targets:
                log(f"WARNING: The network has no {op_name} node.")
        for node in targets:
            if not node.custom_attributes.get("fixedRate"):
                graph.edit(node, attribute, schedule[epoch])


def _normalization_parameters(root: graph.Node) -> set[Variable]:
    nodes = graph.nodes_under(root, into_blocks=True)
    return {x for node in nodes if node.op_name == "BatchNormalization" for x in node.inputs if x.is_parameter}
