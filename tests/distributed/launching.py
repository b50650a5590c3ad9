"""Starts real workers on this machine."""

import os
import shutil
import subprocess
import sys
import sysconfig

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"


def launch(workers, *arguments, folder, fails=False, quick=False):
    """Runs Python with `arguments` on each worker, and returns all that they wrote. `quick` spares the compiler."""
    environment = {**os.environ, "REKNIT_BACKEND": "numpy"} if quick else None
    command = [MPIEXEC, "-n", str(workers), sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=300)
        finally:
            job.terminate()  # unlike a kill, this lets mpiexec end its workers
    assert bool(job.returncode) == fails, output
    return output
