"""Every tutorial of CNTK begins with a call into this module."""

import os

from cntk.device import cpu, gpu, try_set_default_device


def set_device_from_pytest_env() -> None:
    """If `TEST_DEVICE` is set, makes the default device the CPU for 'cpu', and otherwise the first GPU."""
    if (wanted := os.environ.get("TEST_DEVICE")) is not None:
        try_set_default_device(cpu() if wanted == "cpu" else gpu(0))
