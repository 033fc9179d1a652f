"""A dataset as ids and targets, in its three parts."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fastrec.data.rows import AnyRows
from fastrec.data.tabular.fields import Encoding

NOTED_REPEATS_SHARE = 0.01  # from which on a user is told of them


@dataclass(frozen=True)
class Repeats:
    """How held-out rows overlap with the training rows."""

    share: float  # of those that repeat a training row, label included
    is_new: np.ndarray  # which have features that no training row has

    def notes(self, part: str) -> list[str]:
        note = (
            f"{self.share:.0%} of the {part} rows repeat a training row; unless that is by chance, "
            "their scores are too good"
        )
        return [note] if self.share >= NOTED_REPEATS_SHARE else []


@dataclass(frozen=True)
class ClickData:
    description: str
    encoding: Encoding
    train: AnyRows
    validation: AnyRows
    test: AnyRows
    columns: dict[str, str] = field(default_factory=dict)  # how each was treated
    notes: list[str] = field(default_factory=list)
    before: list[np.ndarray] = field(default_factory=list)  # see `learning.learn_fields`
    unseen: dict[str, float] = field(default_factory=dict)  # high shares in the scored rows
    # By held-out part, "validation" or "test": what compares its rows with the training rows.
    find_repeats: dict[str, Callable[[], Repeats]] = field(default_factory=dict)

    @property
    def sizes(self) -> list[int]:
        return self.encoding.sizes
