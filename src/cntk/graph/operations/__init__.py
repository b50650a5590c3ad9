"""The definitions of all operations. Importing a module enters its operations in the table."""

from cntk.graph.operations import structural

__all__ = ["structural"]
