"""Rows to train or test on."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Rows:
    inputs: tuple[Tensor, ...]  # each with one entry for each row
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def batch(self, index: Tensor) -> tuple[Tensor, ...]:
        """A model's arguments for these rows."""
        return tuple(x[index] for x in self.inputs)
