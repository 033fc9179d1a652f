"""The metrics that a model is reported by."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

Scores = dict[str, Any]  # by metric; None where the rows do not define it
# The metrics that judge a model, in the order of a table's columns.
METRIC_TITLES = {
    "auc": "AUC",
    "logloss": "log loss",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "rig": "RIG",
}
MAX_AUC_BINS = 1 << 19


class StreamingMeans:
    """The weighted means of named values that each row has, accumulated in float64."""

    def __init__(self) -> None:
        self.rows = 0
        self._weight = 0.0
        self._totals: defaultdict[str, float] = defaultdict(float)

    def update(self, weights: Tensor | None, **values: Tensor) -> None:
        stacked = torch.stack(list(values.values())).double()
        self.rows += stacked.shape[1]
        if weights is None:
            self._weight += stacked.shape[1]
        else:
            self._weight += weights.double().sum().item()
            stacked *= weights
        for name, total in zip(values, stacked.sum(1).tolist(), strict=True):
            self._totals[name] += total

    def compute(self, name: str) -> float | None:
        """Returns a value's mean, or None if no row has had a weight."""
        return self._totals[name] / self._weight if self._weight else None

    def compute_root(self, name: str) -> float | None:
        mean = self.compute(name)
        return None if mean is None else math.sqrt(mean)


def relative_information_gain(logloss: float | None, rate: float | None) -> float | None:
    """Returns 1 - normalised cross entropy: the share by which a log loss is below that of always
    predicting the rows' true `rate`. It is None unless the rows have both labels.

    >>> relative_information_gain(math.log(2) / 4, 0.5)
    0.75
    """
    if logloss is None or rate is None or not 0 < rate < 1:
        return None
    entropy = -rate * math.log(rate) - (1 - rate) * math.log(1 - rate)
    return 1 - logloss / entropy


class StreamingAUC:
    """The area under the ROC curve, from a histogram of the scores, in bounded memory.

    Each distinct score has a bin, so the result is exact up to `MAX_AUC_BINS` of them. Beyond that,
    the scores lose their lowest bits, and neighbouring ones count as tied. A pair of rows counts as
    the product of their weights.
    """

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.int32)  # of the bins, in ascending order
        self._negatives: np.ndarray = np.zeros(0)
        self._positives: np.ndarray = np.zeros(0)
        self._dropped_bits = 0

    def update(self, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> None:
        bits = (scores.float() + 0).view(torch.int32).numpy()  # adding 0 turns -0.0 into 0.0
        # With the magnitude of negative floats inverted, the integers sort as the floats do.
        keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) >> self._dropped_bits
        counts = 1 if weights is None else weights.numpy()
        self._negatives = np.append(self._negatives, counts * (labels.numpy() == 0))
        self._positives = np.append(self._positives, counts * (labels.numpy() != 0))
        self._merge_equal(np.append(self._keys, keys))
        while len(self._keys) > MAX_AUC_BINS:
            self._dropped_bits += 1
            self._merge_equal(self._keys >> 1)

    def _merge_equal(self, keys: np.ndarray) -> None:
        self._keys, bins = np.unique(keys, return_inverse=True)
        self._negatives = np.bincount(bins, self._negatives)
        self._positives = np.bincount(bins, self._positives)

    def compute(self) -> float | None:
        """Returns the AUC, or None unless both labels have occurred."""
        negatives = self._negatives
        pairs = self._positives.sum() * negatives.sum()
        if not pairs:
            return None
        negatives_below = negatives.cumsum() - negatives / 2  # a tie counts half
        return float((self._positives * negatives_below).sum() / pairs)
