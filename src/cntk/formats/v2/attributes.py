"""The attributes of a node as a file holds them, where CNTK insists on the type of each."""

from collections.abc import Callable
from typing import Any

from cntk.formats.dictionary import Float, Int, Shape
from cntk.formats.v2.document import Entry
from cntk.graph import Node

#: The type of an attribute, or of its items if it is a list. The others are sizes, strings and axes.
_TYPES: dict[str, Callable[[Any], Any]] = {
    key: type
    for type, keys in (
        (Int, "beginIndex endIndex sliceStrides beginIndexVec endIndexVec sliceStridesVec inferInputRankToMap"),
        (Int, "newDataType DelayConstraint newSequenceAxisLengthAdditiveFactor"),
        (Float, "DeletionPenalty InsertionPenalty SubstitutionPenalty"),
        (float, "dropoutRate blendTimeConstant normalizationTimeConstant epsilon fillValue paddingConstantValue"),
        (float, "spatialScale randomDistributionArgs sequenceUnpackPaddingValue"),
        (bool, "autoPadding sharing spatial transpose sequential ceilOutDim includePad bidirectional allowDuplicates"),
        (bool, "useCuDNNEngine disableRegularization reductionKeepDimensions oneHotOutputSparse OutputSparse"),
        (bool, "SquashInputs sequenceUnpackSuppressMaskOutput"),
        (Shape, "newShape strides dilation kernelShape lowerPad upperPad outputShape roiOutputShape"),
        (Shape, "poolingWindowShape unpoolingWindowShape"),
    )
    for key in keys.split()
}


def stored(node: Node) -> Entry:
    entry = {key: _typed(key, value) for key, value in node.attributes.items()}
    if "rngSeed" in entry:
        entry["rngOffset"] = int(node.draws.item())
    if node.custom_attributes:
        entry["customAttributes"] = node.custom_attributes
    return entry


def _typed(key: str, value: Any) -> Any:
    convert = _TYPES.get(key)
    if convert is not Shape and isinstance(value, list | tuple):
        return [_typed(key, item) for item in value]
    return convert(value) if convert else value
