"""The result of `prepare`: the encoded splits. This module can be imported without Arrow."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fastrec.data.rows import RowSource
from fastrec.data.tabular.fields import FeatureEncoding

MIN_REPORTED_OVERLAP = 0.01  # the user is told of a train/test overlap of at least this share


@dataclass(frozen=True)
class Overlap:
    """How the rows of a held-out split overlap with the training rows."""

    share: float  # of the held-out rows that equal a training row, label included
    is_new: np.ndarray  # marks the held-out rows whose features no training row has

    def notes(self, split_name: str) -> list[str]:
        if self.share < MIN_REPORTED_OVERLAP:
            return []
        return [
            f"{self.share:.0%} of the {split_name} rows repeat a training row; unless that is by "
            "chance, their scores are too good"
        ]


@dataclass(frozen=True)
class EncodedData:
    """Encoded training, validation and test rows, with clicks or ratings as their targets."""

    description: str
    encoding: FeatureEncoding
    train: RowSource
    validation: RowSource
    test: RowSource
    columns: dict[str, str] = field(default_factory=dict)  # how each was treated, for the user
    notes: list[str] = field(default_factory=list)
    # If a saved model's vocabularies grew: by field and id, the id that those values had before.
    previous_ids: list[np.ndarray] = field(default_factory=list)
    # By column, the out-of-vocabulary rate in the scored rows, where it is high.
    oov_rates: dict[str, float] = field(default_factory=dict)
    # By held-out split, "validation" or "test", a function that computes its overlap.
    overlap_finders: dict[str, Callable[[], Overlap]] = field(default_factory=dict)
    # The share of the negative training rows, by weight, that down-sampling has left in `train`.
    negative_share: float = 1.0
    # By the model's field and id, the id that its value would have if training had not seen it.
    unseen_ids: list[np.ndarray] = field(default_factory=list)
    is_ragged: bool = False  # whether a training batch takes a call for each length of its lists

    @property
    def sizes(self) -> list[int]:
        return self.encoding.sizes
