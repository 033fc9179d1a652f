"""The metrics that a model is reported by."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Scores = dict[str, Any]  # by metric; None where the rows do not define it
METRIC_TITLES = {"auc": "AUC", "logloss": "log loss", "mse": "MSE"}
MAX_AUC_BINS = 1 << 19


class StreamingAUC:
    """The area under the ROC curve, from a histogram of the scores, in bounded memory.

    Each distinct score has a bin, so the result is exact up to `MAX_AUC_BINS` of them. Beyond that,
    the scores lose their lowest bits, and neighbouring ones count as tied.
    """

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.int32)  # of the bins, in ascending order
        self._rows: np.ndarray = np.zeros(0)
        self._positives: np.ndarray = np.zeros(0)
        self._dropped_bits = 0

    def update(self, scores: Tensor, labels: Tensor) -> None:
        bits = (scores.float() + 0).view(torch.int32).numpy()  # adding 0 turns -0.0 into 0.0
        # With the magnitude of negative floats inverted, the integers sort as the floats do.
        keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) >> self._dropped_bits
        self._rows = np.append(self._rows, np.ones(len(keys)))
        self._positives = np.append(self._positives, labels.numpy())
        self._merge_equal(np.append(self._keys, keys))
        while len(self._keys) > MAX_AUC_BINS:
            self._dropped_bits += 1
            self._merge_equal(self._keys >> 1)

    def _merge_equal(self, keys: np.ndarray) -> None:
        self._keys, bins = np.unique(keys, return_inverse=True)
        self._rows = np.bincount(bins, self._rows)
        self._positives = np.bincount(bins, self._positives)

    def compute(self) -> float | None:
        """Returns the AUC, or None unless both labels have occurred."""
        negatives = self._rows - self._positives
        pairs = self._positives.sum() * negatives.sum()
        if not pairs:
            return None
        negatives_below = negatives.cumsum() - negatives / 2  # a tie counts half
        return float((self._positives * negatives_below).sum() / pairs)
