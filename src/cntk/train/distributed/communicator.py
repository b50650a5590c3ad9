"""What a script may ask about the workers of its job."""

from typing import NamedTuple

from cntk.workers import world


class WorkerDescriptor(NamedTuple):
    """One process of the job."""

    #: Its number, from 0.
    global_rank: int
    #: The name of its machine.
    host_id: str

    def is_main(self) -> bool:
        return self.global_rank == 0


class Communicator:
    """All workers of the job. A script that `mpiexec` did not start is the only worker."""

    def workers(self) -> list[WorkerDescriptor]:
        """Every worker, in the order of rank."""
        return [WorkerDescriptor(*worker) for worker in enumerate(world().hosts)]

    def current_worker(self) -> WorkerDescriptor:
        """This process."""
        return self.workers()[self.rank()]

    def is_main(self) -> bool:
        """Whether this is worker 0, which writes the checkpoints."""
        return self.current_worker().is_main()

    def barrier(self) -> None:
        """Returns once every worker has called it."""
        world().wait("is at a barrier")

    @staticmethod
    def finalize() -> None:
        """Waits for all workers, and ends communication. The end of the script does so too."""
        world().finish()

    @staticmethod
    def num_workers() -> int:
        """The number of processes in the job."""
        return world().size

    @staticmethod
    def rank() -> int:
        """The number of this process, from 0."""
        return world().rank


def mpi_communicator() -> Communicator:
    """Joins the job, and gives its communicator."""
    world()
    return Communicator()
