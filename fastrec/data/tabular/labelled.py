"""The result of the read stage, which every later stage takes."""

from dataclasses import dataclass

import numpy as np

from fastrec.data.io.dataset import Dataset
from fastrec.data.parsing.rules import Label


@dataclass(frozen=True)
class LabelledData:
    """A dataset with each row's target and split."""

    dataset: Dataset
    held_out: dict[int, Dataset]  # by VALIDATION or TEST, those that the user gave separately
    label: Label
    label_column: str  # its key in this data, which may differ from a saved model's
    is_label_named: bool  # by the user or the model, as opposed to found by its usual name
    targets: np.ndarray  # for each row of `dataset`
    splits: np.ndarray  # for each row of `dataset`: TRAINING, VALIDATION or TEST
    is_training: np.ndarray  # marks the training rows, the only ones that anything is fitted on
    time_column: str | None  # the key of the column that the rows were split by
