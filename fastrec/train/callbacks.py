"""The training loop's two callbacks: one is told of progress, and the other saves checkpoints."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from torch import Tensor

if TYPE_CHECKING:
    from fastrec.train.loop import Trainer


class Watcher:
    """Receives a run's messages and progress. Subclass it; its own methods do nothing."""

    def say(self, text: str) -> None:
        """Called with a note on the data or the run that a user should see."""

    def step(self, epoch: int, done: int, total: int) -> None:
        """Called when `done` of the epoch's `total` rows have been trained on."""

    def epoch(self, record: dict[str, Any]) -> None:
        """Called at the end of an epoch, with its row of the history."""


class CheckpointCallback(Protocol):
    """Saves the trainer's state after each epoch, and within one when it asks to."""

    def is_due(self) -> bool:
        """Returns whether this process wants a checkpoint before the epoch ends."""

    def save(self, trainer: "Trainer") -> None:
        """Saves a checkpoint. Every process calls this at the same step."""


class Tables:
    """Stands between the loop and a model's embedding tables. This base class does nothing."""

    def prepare(
        self, inputs: Sequence[Tensor], options: dict[str, Any], step: int
    ) -> Sequence[Tensor]:
        """Returns the inputs for a call of the model in this step, with their rows up to date."""
        return inputs

    def catch_up(self) -> None:
        """Brings every row up to date."""
