"""Rewriting a model."""

from cntk.misc.converter import convert
from cntk.misc.optimized_rnnstack_converter import convert_optimized_rnnstack

__all__ = ["convert", "convert_optimized_rnnstack"]
