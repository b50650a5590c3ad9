"""The definitions of all operations. Importing a module enters its operations in the table."""

from cntk.graph.operations import (  # noqa: F401
    alignment,
    convolution,
    criteria,
    cropping,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    ranking,
    recurrent,
    reductions,
    sampling,
    sequences,
    shapes,
    structural,
)
