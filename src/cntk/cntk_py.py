"""The few names of CNTK's C++ binding that scripts use."""

from cntk.core import NDArrayView, Value
from cntk.debugging import set_checked_mode, set_computation_network_trace_level
from cntk.device import DeviceDescriptor
from cntk.functions import Function
from cntk.graph import FREE, INFERRED, Axis, Constant, Parameter, Variable, seeds
from cntk.graph.types import DATA_TYPES
from cntk.learners.universal import UniversalLearner
from cntk.logging.writer import ProgressWriter
from reknit import settings

__all__ = [
    "Axis", "Constant", "DataType_Double", "DataType_Float", "DataType_Float16", "DataType_Unknown", "DeviceDescriptor",
    "FreeDimension", "Function", "InferredDimension", "NDArrayView", "Parameter", "ProgressWriter", "Value", "Variable",
    "allow_renaming_functions", "force_deterministic_algorithms", "get_max_num_cputhreads", "get_random_seed",
    "is_random_seed_fixed", "reset_random_seed", "set_checked_mode", "set_computation_network_trace_level",
    "set_fixed_random_seed", "set_max_num_cputhreads", "should_force_deterministic_algorithms", "universal_learner",
]  # fmt: skip

InferredDimension, FreeDimension = INFERRED, FREE
#: A parameter of the unknown type takes that of the first operation to use it.
DataType_Unknown, DataType_Float, DataType_Double, DataType_Float16 = 0, *DATA_TYPES
universal_learner = UniversalLearner


def set_fixed_random_seed(value: int) -> None:
    """Gives this seed to all initializers and random functions that name none."""
    seeds.reset(value, fixed=True)


def reset_random_seed(value: int = 0) -> None:
    """Has the seeds that are left open count up from `value`, as they do from 0 in a new process."""
    seeds.reset(value)


def get_random_seed() -> int:
    """The seed that the next initializer or random function would get."""
    return seeds.upcoming


def is_random_seed_fixed() -> bool:
    """Whether `set_fixed_random_seed` is in force."""
    return seeds.fixed


def force_deterministic_algorithms() -> None:
    """Changes nothing, because the same call always gives the same bits."""


def should_force_deterministic_algorithms() -> bool:
    """Always true; see `force_deterministic_algorithms`."""
    return True


def set_max_num_cputhreads(numCPUThreads: int) -> None:
    """Limits the threads that a call may use. Results do not depend on it."""
    settings.set_threads(numCPUThreads)


def get_max_num_cputhreads() -> int:
    """The number of threads that a call may use."""
    return int(settings.threads[0])


def allow_renaming_functions() -> None:
    """Lets a function that already has a name be given another."""
    Function._renaming = True
