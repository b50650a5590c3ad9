"""CNTK 2.7's Python API, compiled by Reknit."""

# ruff: noqa: F401, F403

import numpy as np

from cntk import cntk_py, debugging, internal, io, layers, logging, misc, random, tensor
from cntk.axis import Axis
from cntk.cntk_py import FreeDimension, InferredDimension
from cntk.core import *
from cntk.default_options import *
from cntk.device import *
from cntk.eval import *
from cntk.eval import evaluator
from cntk.functions import *
from cntk.initializer import *
from cntk.io import INFINITELY_REPEAT, MinibatchData
from cntk.learners import *
from cntk.losses import *
from cntk.metrics import *
from cntk.ops import *
from cntk.train import *
from cntk.train import distributed, trainer
from cntk.variables import *

#: The release of CNTK whose API this is.
__version__ = "2.7"
DATATYPE = np.float32
