"""The dictionary of a v2 model: a list of variables and a list of functions, which refer to each other by uid."""

from typing import Any

from cntk.formats.files import FormatError
from cntk.graph.variables import Kind
from reknit import ir

type Entry = dict[str, Any]

KINDS: tuple[Kind, ...] = ("Input", "Output", "Parameter", "Constant", "Placeholder")
#: A file names an operation by its position here.
OPERATIONS = """
    Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal Softmax Hardmax TransposeAxes Where Slice Dropout Reshape
    Pooling SumAll Plus Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked
    ScatterPacked Times TransposeTimes Convolution SquaredError CrossEntropyWithSoftmax ClassificationError PastValue
    FutureValue ReduceElements BatchNormalization Clip Select Splice Combine RandomSample RandomSampleInclusionFrequency
    ROIPooling Logistic OptimizedRNNStack ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cos Pass Block
    Unpooling LambdaRank NDCG EditDistanceError NoOp LabelsToGraph StopGradient ELU ForwardBackward
    CosDistanceWithNegativeSamples OneHotOp Pow ToSequenceOp ToSequenceLikeOp UnpackSequenceOp Assign Gather
    StableSigmoid RandomDistribution Sinh Cosh UnpackBatchAxis ToBatchAxis Asin Acos Pad Crop Atanh Asinh TopK Squeeze
    ConstantOp LatticeSequenceWithSoftmax Cast EyeLikeOp CustomProxyOp StraightThrough Tan Atan ConvolutionSequenceShape
""".split()  # noqa: SIM905
USER_FUNCTION = "UserDefinedFunction"
BODY = "block_function_composite"
BLOCK_NAME = "block_function_op_name"
ARGUMENTS = "block_function_composite_arguments_map_keys"
ACTUALS = "block_function_composite_arguments_map_values"


def operation(function: Entry) -> str:
    if function["type"] == USER_FUNCTION:
        return USER_FUNCTION
    if not 0 <= function["op"] < len(OPERATIONS):
        raise FormatError(f"it uses operation number {function['op']}, which CNTK 2.7 does not have")
    name: str = OPERATIONS[function["op"]]
    return name


def output_uid(function_uid: str, index: int) -> str:
    return f"{function_uid}_Output_{index}"


def operands(function: Entry) -> list[str]:
    uids: list[str] = function[ACTUALS if BODY in function else "inputs"]
    return uids


class Document:
    def __init__(self, model: Entry) -> None:
        if model.get("type") != "CompositeFunction":
            hint = ", but a trainer's state: the model is the file without '.ckp'" if "Learners" in model else ""
            raise FormatError(f"it is not a model{hint}")
        self.model = model
        self.variables: dict[str, Entry] = {entry["uid"]: entry for entry in model["inputs"]}
        self.functions: dict[str, Entry] = {entry["uid"]: entry for entry in model["primitive_functions"]}
        if len(self.variables) + len(self.functions) < len(model["inputs"]) + len(model["primitive_functions"]):
            raise FormatError("two of its parts have the same uid")
        # Before version 3, the state of random functions stood apart from their attributes.
        for uid, state in model.get("state", {}).items():
            self.functions[uid]["attributes"].update(rngSeed=state["rng_seed"], rngOffset=state["rng_offset"])

    def owner(self, uid: str) -> str | None:
        """The uid of the function that computes a variable."""
        owner = uid.rpartition("_Output")[0]
        return owner if owner in self.functions else None

    def ordered(self) -> list[Entry]:
        """The functions that the model uses, each after its operands and its body, except around a cycle."""

        def needs(uid: str) -> list[str]:
            function = self.functions[uid]
            owners = [owner for operand in operands(function) if (owner := self.owner(operand))]
            return [*owners, function[BODY]["root"]] if BODY in function else owners

        return [self.functions[uid] for uid in ir.postorder([self.model["root"]], needs)]
