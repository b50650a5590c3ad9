"""The place where CNTK keeps `Function` and its relatives."""

from cntk.functions import BlockFunction, CloneMethod, Function, ModelFormat, UserFunction, load_model

__all__ = ["BlockFunction", "CloneMethod", "Function", "ModelFormat", "UserFunction", "load_model"]
