"""Variables: inputs, placeholders, parameters, constants and the outputs of functions."""

from cntk.graph import Constant, Parameter, Variable
from cntk.graph.records import Record

__all__ = ["Constant", "Parameter", "Record", "Variable"]
