"""`SimpleNetworkBuilder`: standard networks from a list of layer sizes."""

import itertools
from collections.abc import Callable

from cntk.script.config import Config
from cntk.script.drafts import parameters
from cntk.script.drafts.draft import MAX_NODES, Draft
from cntk.script.drafts.vertices import Vertex, late, node
from cntk.script.library import leaves, sequences

_CLASS_BASED = ("CLASSLM", "CLASSLSTM", "CLSTM")
_KINDS = ("SIMPLENET", "SIMPLERNN", "LSTM", "LBLM", "NPLM", *_CLASS_BASED)
_ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "rectifiedlinear": "RectifiedLinear", "none": "Pass"}
_LOSSES = ("CrossEntropyWithSoftmax", "SquareError", "Logistic")
_CLASS_LOSS = "ClassCrossEntropyWithSoftmax"


def build(config: Config) -> Draft:
    return _Builder(config).draft()


class _Builder:
    """Nodes have CNTK's names, and weights take their seeds in CNTK's order. The sizes of inputs are inferred."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.kind = config.choice("rnnType", _KINDS, "SIMPLENET")
        self.sizes = config.integers("layerSizes")
        if not 2 <= len(self.sizes) <= MAX_NODES or min(self.sizes) < 1:
            raise config.error(
                "layerSizes", "layerSizes needs the sizes of the input, any hidden layers and the output"
            )
        self.hidden = len(self.sizes) - 2
        self.recurrent = config.integers("recurrentLayer", [])
        self.activations = config.strings("layerTypes", ["Sigmoid"])
        self.init = "uniform" if config.boolean("uniformInit", True) else "gaussian"
        self.scale = config.number("initValueScale", 1.0)
        self.dropout = config.boolean("addDropoutNodes", False)
        self.initial_state = config.number("defaultHiddenActivity", 0.1)
        self.seeds = itertools.count(1)
        self.roots: list[Vertex] = []
        config.ignore("vocabSize", "addPrior")  # the last layer has the size of the vocabulary

    def draft(self) -> Draft:
        dense = self.kind in ("SIMPLENET", "LBLM") or (
            self.kind == "LSTM" and not self.config.boolean("sparseInput", False)
        )
        x = self.input("features", self.sizes[0], "feature", sparse=not dense)
        if self.config.boolean("applyMeanVarNorm", False):
            statistics = node("Mean", x).named("MeanOfFeatures"), node("InvStdDev", x).named("InvStdOfFeatures")
            x = node("PerDimMeanVarNormalization", x, *statistics).named("MVNormalizedFeatures")
        bodies = {"SIMPLENET": self.feed_forward, "LBLM": self.log_bilinear, "NPLM": self.word_window}
        x = bodies.get(self.kind, self.lstms if "LSTM" in self.kind else self.elman)(x)
        if self.kind in _CLASS_BASED:
            self.class_based_output(x)
        else:
            self.output(x)
        for root in self.roots:
            root.position = self.config.position
        return Draft.of(self.roots, {})

    # Parts

    def input(self, name: str, size: int, tag: str, sparse: bool = False) -> Vertex:
        return leaves.input_value((size,), sparse=sparse, tag=tag).named(name)

    def weights(self, name: str, rows: int, columns: int = 0) -> Vertex:
        return parameters.drawn((rows, columns), self.init, self.scale, seed=next(self.seeds)).named(name)

    def bias(self, name: str, size: int, value: float = 0.0) -> Vertex:
        return parameters.filled((size, 1), value).named(name)

    def activated(self, x: Vertex, layer: int) -> Vertex:
        name = self.activations[min(layer, len(self.activations) - 1)]
        if name.lower() not in _ACTIVATIONS:
            known = ("Sigmoid", "Tanh", "RectifiedLinear", "None")
            raise self.config.error("layerTypes", f"there is no type of layer '{name}'", name, known)
        return node(_ACTIVATIONS[name.lower()], x)

    def dropped(self, x: Vertex) -> Vertex:
        return node("Dropout", x).named(x.name and f"Drop{x.name}") if self.dropout else x

    def previous(self, target: Callable[[], Vertex], steps: int = 1) -> Vertex:
        return sequences.delay(late(target), timeStep=steps, defaultHiddenActivation=self.initial_state)

    def affine(self, x: Vertex, layer: int, operand: str) -> Vertex:
        size = self.sizes[layer + 1]
        return (self.weights(f"W{layer}", size) @ x).named(f"W{layer}*{operand}") + self.bias(f"B{layer}", size)

    def embedded(self, x: Vertex) -> tuple[Vertex, int]:
        """The words of `x` after any lookup table, and the number of layers that this takes."""
        order = self.config.integer("lookupTableOrder", 0)
        if order < 1:
            return x, 0
        table = self.weights("E0", self.sizes[1], self.sizes[0] // order)
        return self.dropped(node("LookupTable", table, x).named("LookupTable")), 1

    # Hidden layers

    def feed_forward(self, x: Vertex) -> Vertex:
        for layer in range(self.hidden):
            operand = f"H{layer}" if layer else "features"
            total = self.affine(x, layer, operand).named(f"W{layer}*{operand}+B{layer}")
            x = self.dropped(self.activated(total, layer).named(f"H{layer + 1}"))
        return x

    def elman_layer(self, x: Vertex, layer: int, recurrent: bool) -> Vertex:
        size = self.sizes[layer + 1]
        total = self.weights(f"U{layer}", size) @ x
        if recurrent:
            total += self.weights(f"W{layer}", size, size) @ self.previous(lambda: h)
        else:
            total += self.bias(f"B{layer}", size)
        h: Vertex = self.activated(total, layer).named(f"H{layer + 1}")
        return self.dropped(h)

    def elman(self, x: Vertex, first: int = 0) -> Vertex:
        for layer in range(first, self.hidden):
            x = self.elman_layer(x, layer, layer + 1 in self.recurrent)
        return x

    def word_window(self, x: Vertex) -> Vertex:
        """The first layer sees the word and the four before it."""
        tables = {age: self.weights(f"WXI{age or ''}", self.sizes[1]) for age in (2, 3, 4, 1, 0)}
        total = tables[0] @ x
        for age in range(1, 5):
            total += tables[age] @ self.previous(lambda: x, age)
        return self.elman(self.dropped(node("Tanh", total) + self.bias("bi0", self.sizes[1])), 1)

    def log_bilinear(self, x: Vertex) -> Vertex:
        """All is linear: a moving average of the words, and then layers that may feed themselves."""
        words, first = self.embedded(x)
        size = self.sizes[1] * self.config.integer("lookupTableOrder") if first else self.sizes[0]
        x = words
        for age in range(1, min(self.config.integer("maOrder", 0), MAX_NODES) + 1):
            x += self.weights(f"DD{age}", size) @ self.previous(lambda: words, age)
        x = self.dropped(x)
        for layer in range(first, self.hidden):
            x = self.dropped(self.linear_layer(x, layer) + self.bias(f"bi{layer}", self.sizes[layer + 1]))
        return x

    def linear_layer(self, x: Vertex, layer: int) -> Vertex:
        size = self.sizes[layer + 1]
        total: Vertex = self.weights(f"U{layer}", size) @ x
        if layer + 1 in self.recurrent:
            total += self.weights(f"R{layer + 1}", size, size) @ self.previous(lambda: total)
        return total

    def lstms(self, x: Vertex) -> Vertex:
        x, first = self.embedded(x)
        for layer in range(first, self.hidden):
            if layer == first or self.kind != "LSTM" or layer in self.recurrent:
                x = self.lstm(x, 0 if layer == first else layer, self.sizes[layer + 1])
            else:
                x = self.elman_layer(x, layer, recurrent=False)
        if self.kind == "CLSTM":
            topic = self.input("binaryFeature", self.config.integer("auxFeatDim", 20), "feature")
            x += self.activated(self.weights("AuxTrans0", self.sizes[-2]) @ topic, self.hidden)
        return x

    def lstm(self, x: Vertex, number: int, size: int) -> Vertex:
        """An LSTM with peepholes. Each gate has its own weights: from the input X, the output H and the cell C."""
        columns = {"X": 0, "H": size, "C": 1}
        names = ["XO", "XI", "XF", "XC", "HI", "CI", "HF", "CF", "HO", "CO", "HC"]
        w = {name: self.weights(f"W{name}{number}", size, columns[name[0]]) for name in names}
        last_h, last_c = self.previous(lambda: h), self.previous(lambda: c)

        def total(key: str, bias: float) -> Vertex:
            return w[f"X{key}"] @ x + self.bias(f"b{key.lower()}{number}", size, bias) + w[f"H{key}"] @ last_h

        def gated(gate: str, cell: Vertex, value: Vertex) -> Vertex:
            if self.config.boolean(f"const{gate}GateValue", False):
                return value
            bias = self.config.number(f"{gate}GateInitVal", -1.0)
            return self.activated(total(gate[0], bias) + w[f"C{gate[0]}"] * cell, 0) * value

        c: Vertex = gated("Forget", last_c, last_c) + gated("Input", last_c, node("Tanh", total("C", 0.0)))
        h: Vertex = gated("Output", c, node("Tanh", c))
        return self.dropped(h)

    # Outputs and criteria

    def root(self, vertex: Vertex, name: str, *tags: str) -> None:
        vertex.tags += tags
        self.roots.append(vertex.named(name))

    def output(self, x: Vertex) -> None:
        if self.kind == "SIMPLENET":
            z = self.affine(x, self.hidden, f"H{self.hidden - 1}").named("HLast")
        else:
            z = (self.weights(f"W{self.hidden}", self.sizes[-1]) @ x).named("outputs")
        labels = self.input("labels", self.sizes[-1], "label", sparse=self.kind == "NPLM")
        loss = self.config.choice("trainingCriterion", _LOSSES)
        metric = self.config.choice("evalCriterion", (*_LOSSES, "ClassificationError", "ErrorPrediction"))
        metric = metric.replace("ErrorPrediction", "ClassificationError")
        names = ("criterion", "eval") if self.kind == "SIMPLERNN" else (loss, metric.replace("Class", "EvalClass"))
        self.root(node(loss, labels, z), names[0], "criterion", *["evaluation"] * (metric == loss))
        if metric != loss:
            self.root(node(metric, labels, z), names[1], "evaluation")
        if self.config.boolean("needPrior", False):
            prior = node("Log", node("Mean", labels).named("Prior")).named("LogOfPrior")
            self.root(z - prior, "ScaledLogLikelihood", "output")
        else:
            self.root(z, z.name, "output")
        self.root(node("Softmax", z), "PosteriorProb")

    def class_based_output(self, x: Vertex) -> None:
        """A label is the word, its class, and the range of the words in that class."""
        for setting in ("trainingCriterion", "evalCriterion"):
            self.config.choice(setting, [_CLASS_LOSS])
        words = self.weights(f"W{self.hidden}", self.sizes[-2], self.sizes[-1])
        classes = (self.weights("WeightForClassPostProb", self.config.integer("nbrClass")) @ x).named("ClassPostProb")
        loss = node("ClassBasedCrossEntropyWithSoftmax", self.input("labels", 4, "label"), x, words, classes)
        self.root(loss, "TrainNodeClassBasedCrossEntropy", "criterion", "evaluation")
        z = node("TransposeTimes", words, x)
        self.root(z, "outputs", "output")
        self.root(node("Softmax", z), "PosteriorProb")
