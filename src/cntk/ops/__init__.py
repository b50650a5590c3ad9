"""The operations from which models are built. Each returns a `Function`."""

import types
import typing

from cntk.ops import functions as functions
from cntk.ops import sequence as sequence
from cntk.ops.activations import *  # noqa: F403
from cntk.ops.arithmetic import *  # noqa: F403
from cntk.ops.building import AUTO_SEED
from cntk.ops.functions import *  # noqa: F403
from cntk.ops.images import *  # noqa: F403
from cntk.ops.normalization import *  # noqa: F403
from cntk.ops.reductions import *  # noqa: F403
from cntk.ops.sampling import *  # noqa: F403
from cntk.ops.shapes import *  # noqa: F403
from cntk.ops.speech import *  # noqa: F403
from cntk.ops.structure import *  # noqa: F403
from cntk.ops.unary import *  # noqa: F403

SentinelValueForAutoSelectRandomSeed = AUTO_SEED

if not typing.TYPE_CHECKING:  # of the submodules only `sequence`, so that none hides a module of `cntk`
    __all__ = ["sequence", *(k for k, v in vars().items() if k[0] != "_" and not isinstance(v, types.ModuleType))]
