"""The models and checkpoints that training leaves after each epoch."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cntk.cli.optimizer import Optimizer
from cntk.formats import dictionary, files


@dataclass
class Progress:
    """What training carries from one epoch to the next, besides the model and the learners' state."""

    samples_seen: int = 0
    rate: float = 0.0
    minibatch_size: int = 0  # as last tuned
    criterion: float = math.inf  # at the last adjustment of the rate
    recent: list[float] = field(default_factory=list)  # the criterion of each epoch since then
    reductions: int = 0  # of the rate
    searched_rates: list[float] = field(default_factory=list)
    #: Each criterion's lowest average on the validation data, and after how many epochs it came.
    best: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelFiles:
    """After n epochs the model is `path.n`, and its checkpoint `path.n.ckp`. After the last it is `path` itself."""

    path: Path
    epochs: int

    def model(self, done: int) -> Path:
        return self.path if done == self.epochs else Path(f"{self.path}.{done}")

    def checkpoint(self, done: int) -> Path:
        return Path(f"{self.model(done)}.ckp")

    def latest(self) -> int | None:
        """The most epochs after which there is a model, passing over those that are left from an older run."""
        for done in range(self.epochs, -1, -1):
            if self.model(done).is_file():
                written = self.model(done).stat().st_mtime
                if not any(x.is_file() and x.stat().st_mtime > written for x in (self.model(0), self.model(done - 1))):
                    return done
        return None

    def write_checkpoint(self, done: int, progress: Progress, optimizer: Optimizer) -> None:
        state = {"progress": asdict(progress), "learners": optimizer.state()}
        dictionary.write_dictionary(state, self.checkpoint(done))

    def read_checkpoint(self, done: int, optimizer: Optimizer) -> Progress:
        state = dictionary.read_dictionary(self.checkpoint(done))
        with files.blaming(self.checkpoint(done)), files.distrusting():
            optimizer.restore(state["learners"])
            return Progress(**state["progress"])
