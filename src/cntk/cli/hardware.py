"""The settings that say where a command runs: `numCPUThreads` and `deviceId`."""

from cntk import device
from cntk.cli.log import Log
from cntk.script.config import Config
from reknit.settings import set_threads, usable_cores


def limit_threads(config: Config, log: Log) -> None:
    """A negative `numCPUThreads` leaves that many cores free."""
    if asked := config.integer("numCPUThreads", 0):
        cores = usable_cores()
        count = min(asked, cores) if asked > 0 else max(1, cores + asked)
        set_threads(count)
        log(f"Using {count} CPU threads.")


def choose_device(block: Config, log: Log) -> None:
    """A config that asks for a missing GPU still runs, since many were written with `deviceId = 0`."""
    name, lock = block.string("deviceId", "auto").lower(), block.boolean("lockGPU", True)
    *gpus, chosen = device.all_devices() if name not in ("cpu", "-1") else [device.cpu()]
    excluded = block.integers("excludedDevices", [])
    wanted = [x for x in gpus if x.id() not in excluded]
    if name not in ("auto", "cpu"):
        number = block.integer("deviceId")
        wanted = [x for x in wanted if x.id() == number]
        if number >= 0 and not wanted:
            log(f"GPU {number} is not available, so this runs on the CPU.")
    if wanted:
        # Where other processes have locked them all, the first is shared.
        chosen = next((x for x in wanted if device.try_set_default_device(x, lock)), wanted[0])
        log(f"Running on {chosen}.")
    device.try_set_default_device(chosen)
