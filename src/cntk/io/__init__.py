"""Reading data: deserializers describe files, and sources cut them into minibatches."""

from cntk.io import transforms
from cntk.io.cbf import CBFDeserializer
from cntk.io.ctf import CTFDeserializer, sequence_to_cntk_text_format
from cntk.io.ctf import _is_tensor as _is_tensor
from cntk.io.htk import HTKFeatureDeserializer
from cntk.io.images import Base64ImageDeserializer, ImageDeserializer
from cntk.io.memory import MinibatchSourceFromData
from cntk.io.minibatches import FULL_DATA_SWEEP, INFINITELY_REPEAT, MinibatchData
from cntk.io.mlf import HTKMLFDeserializer
from cntk.io.reader import DataError, Deserializer
from cntk.io.source import DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS, MinibatchSource
from cntk.io.streams import StreamConfiguration, StreamDef, StreamDefs, StreamInformation
from cntk.io.uci import UCIColumns, UCIDeserializer
from cntk.io.user import UserDeserializer, UserMinibatchSource
from cntk.trace_level import TraceLevel

__all__ = [
    "DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS",
    "FULL_DATA_SWEEP",
    "INFINITELY_REPEAT",
    "Base64ImageDeserializer",
    "CBFDeserializer",
    "CTFDeserializer",
    "DataError",
    "Deserializer",
    "HTKFeatureDeserializer",
    "HTKMLFDeserializer",
    "ImageDeserializer",
    "MinibatchData",
    "MinibatchSource",
    "MinibatchSourceFromData",
    "StreamConfiguration",
    "StreamDef",
    "StreamDefs",
    "StreamInformation",
    "TraceLevel",
    "UCIColumns",
    "UCIDeserializer",
    "UserDeserializer",
    "UserMinibatchSource",
    "sequence_to_cntk_text_format",
    "transforms",
]
