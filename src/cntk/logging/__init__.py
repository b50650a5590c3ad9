"""Progress writers, and tools to search and draw a graph."""

from cntk.logging.progress_print import (
    ProgressPrinter,
    TensorBoardProgressWriter,
    TrainingSummaryProgressCallback,
    log_number_of_parameters,
)
from cntk.logging.writer import ProgressWriter

__all__ = [
    "ProgressPrinter",
    "ProgressWriter",
    "TensorBoardProgressWriter",
    "TrainingSummaryProgressCallback",
    "log_number_of_parameters",
]
