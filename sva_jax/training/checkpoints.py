"""Where a fine-tuning stands, kept with Orbax so that a killed run resumes."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from sva_jax.training.step import TrainingState

_LOG = "diary"  # its name in stored checkpoints


@dataclass
class TrainingLog:
    """All of a run's state that is not an array."""

    step: int = 0
    loss: float = 0  # this and the accuracy are summed over the epoch so far
    accuracy: float = 0
    epochs: list[dict[str, Any]] = field(default_factory=list)

    def add(self, loss: float, accuracy: float) -> None:
        self.step += 1
        self.loss += loss
        self.accuracy += accuracy
        if not math.isfinite(loss):
            raise ValueError(f"Training diverged at step {self.step}. Lower learning_rate.")

    def end_epoch(self, steps: int, correct: int, validated: int) -> dict[str, Any]:
        entry = {"epoch": len(self.epochs) + 1, "loss": self.loss / steps}
        entry |= {"accuracy": self.accuracy / steps}
        self.epochs.append(entry | {"validation_correct": correct, "validated": validated})
        self.loss = self.accuracy = 0
        return self.epochs[-1]


class Checkpoints:
    def __init__(self, manager: ocp.CheckpointManager) -> None:
        self._manager = manager

    def latest_or(self, start: TrainingState) -> tuple[TrainingState, TrainingLog]:
        """The arrays come back placed as those of `start`, whichever devices saved them."""
        self._check_room(start)  # now, and not after an epoch
        if (step := self._manager.latest_step()) is None:
            return start, TrainingLog()
        items = {"state": ocp.args.StandardRestore(start), _LOG: ocp.args.JsonRestore()}
        try:
            found = self._manager.restore(step, args=ocp.args.Composite(**items))
        except Exception as error:  # which Orbax and TensorStore raise bare
            raise ValueError(
                f"The checkpoint in {self._manager.directory} is damaged. Delete that folder to "
                "start again."
            ) from error
        return found["state"], TrainingLog(**found[_LOG])

    def save(self, state: TrainingState, log: TrainingLog) -> None:
        self._check_room(state)
        items = {"state": ocp.args.StandardSave(state), _LOG: ocp.args.JsonSave(asdict(log))}
        try:
            self._manager.save(log.step, args=ocp.args.Composite(**items))
        except Exception as error:
            cause = str(error).split(" [", 1)[0]
            raise OSError(
                f"Cannot write in {self._manager.directory}: {cause}. The same command resumes."
            ) from error

    def _check_room(self, state: TrainingState) -> None:
        """On a full disk, Orbax's threads would print a traceback for each array."""
        needed = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
        if shutil.disk_usage(self._manager.directory).free < needed:
            raise OSError(
                f"{self._manager.directory} has no space left for a checkpoint of "
                f"{needed / 1e6:.1f} MB. Make room, and the same command resumes."
            )


@contextmanager
def open_checkpoints(folder: Path) -> Iterator[Checkpoints]:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    with ocp.CheckpointManager(folder.absolute(), options=options) as manager:
        yield Checkpoints(manager)
