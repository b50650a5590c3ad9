"""Layers: factories that create parameters, and return a Function that uses them.

Scripts start with `from cntk.layers import *`, and then expect the other names here too.
"""

# ruff: noqa: F401, F403
import numpy as np

from cntk.axis import Axis
from cntk.default_options import default_options, default_override_or, get_default_override, is_default_override
from cntk.functions import BlockFunction, Function
from cntk.graph import INFERRED as InferredDimension
from cntk.initializer import glorot_uniform
from cntk.layers.blocks import *
from cntk.layers.higher_order_layers import *
from cntk.layers.layers import *
from cntk.layers.models import *
from cntk.layers.sequence import *
from cntk.layers.typing import *
from cntk.ops import (
    alias,
    batch_normalization,
    combine,
    convolution,
    convolution_transpose,
    dropout,
    placeholder,
    pooling,
    reconcile_dynamic_axes,
    reduce_mean,
    reshape,
    sequence,  # in place of the submodule, as scripts expect
    sigmoid,
    slice,
    softplus,
    splice,
    sqrt,
    tanh,
    times,
    unpooling,
)
from cntk.variables import Constant, Parameter, Record, Variable
