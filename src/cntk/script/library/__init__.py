"""BrainScript's standard library. NDL shares its node functions. Arguments are named as CNTK names them."""

from cntk.script.library import decoding, images, layers, leaves, networks, nodes, recurrent, sequences, utilities
from cntk.script.library.exports import EXPORTS

__all__ = [
    "EXPORTS", "decoding", "images", "layers", "leaves", "networks", "nodes", "recurrent", "sequences", "utilities",
]  # fmt: skip
