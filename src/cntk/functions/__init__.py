"""Functions: graphs as users build, inspect, run and save them."""

from cntk.functions.function import BlockFunction, CloneMethod, Function, ModelFormat, load_model
from cntk.functions.tracing import python_arguments
from cntk.functions.user import UserFunction

__all__ = [
    "BlockFunction", "CloneMethod", "Function", "ModelFormat", "UserFunction", "load_model", "python_arguments",
]  # fmt: skip
