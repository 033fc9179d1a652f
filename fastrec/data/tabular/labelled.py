"""The result of the read stage, which every later stage takes."""

from dataclasses import dataclass

import numpy as np

from fastrec.data.io.dataset import Dataset
from fastrec.data.parsing.rules import Label, WeightColumn


@dataclass(frozen=True)
class LabelledData:
    """A dataset with each row's target, weight and split."""

    dataset: Dataset
    held_out: dict[int, Dataset]  # by VALIDATION or TEST, those that the user gave separately
    label: Label
    label_column: str  # its key in this data, which may differ from a saved model's
    is_label_named: bool  # by the user or the model, as opposed to found by its usual name
    targets: np.ndarray  # for each row of `dataset`
    splits: np.ndarray  # for each row of `dataset`: TRAINING, VALIDATION, TEST or DROPPED
    is_training: np.ndarray  # marks the training rows, the only ones that anything is fitted on
    time_column: str | None  # the key of the column that the rows were split by
    weight: WeightColumn | None
    row_weights: np.ndarray | None  # for each row of `dataset`
    negative_share: float  # of the negative training rows, by weight, that down-sampling has kept
