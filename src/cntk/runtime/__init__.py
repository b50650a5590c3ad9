"""Runs graphs: lowers them to the IR, keeps the compiled plans, and moves users' data in and out."""

from cntk.runtime.batches import Batch, Holder, present
from cntk.runtime.calls import Call
from cntk.runtime.conversion import as_batch, sample_count
from cntk.runtime.evaluation import BackPropState, Runner
from cntk.runtime.lowering import Lowering
from cntk.runtime.memory import Memory
from cntk.runtime.plans import Fetch

__all__ = [
    "BackPropState", "Batch", "Call", "Fetch", "Holder", "Lowering", "Memory", "Runner", "as_batch", "present",
    "sample_count",
]  # fmt: skip
