"""What training minimises, and the scores that it is judged by."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

Scores = dict[str, Any]
MOST_RANKS = 1 << 19  # distinct scores that AUC keeps apart


@dataclass(frozen=True)
class Objective:
    """For ratings, a model gives `(rating - mean) / spread`, so one step size suits any scale."""

    task: str
    mean: float = 0.0
    spread: float = 1.0

    @property
    def name(self) -> str:
        return "logloss" if self.task == "clicks" else "mse"

    @property
    def unit(self) -> float:
        """What turns `loss` into the score `name`."""
        return 1.0 if self.task == "clicks" else self.spread**2

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.task == "clicks":
            return binary_cross_entropy_with_logits(outputs, targets)
        return mse_loss(outputs, (targets - self.mean) / self.spread)

    def predictions(self, outputs: Tensor) -> Tensor:
        """Probabilities, or ratings."""
        return outputs.sigmoid() if self.task == "clicks" else outputs * self.spread + self.mean

    def scores(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Scores:
        """Of outputs and their targets. AUC is None unless both labels come."""
        total, count, ranks = 0.0, 0, _Ranks()
        for outputs, targets in batches:
            total += self.loss(outputs.double(), targets.double()).item() * len(targets)
            count += len(targets)
            if self.task == "clicks":
                ranks.add(outputs, targets)
        loss = {self.name: total * self.unit / count if count else None}
        return {"auc": ranks.auc()} | loss if self.task == "clicks" else loss


class _Ranks:
    """The rows and clicks at each score. Past `MOST_RANKS`, neighbouring scores count as tied."""

    def __init__(self) -> None:
        self.keys = np.zeros(0, np.int32)
        self.rows: np.ndarray = np.zeros(0)
        self.clicks: np.ndarray = np.zeros(0)
        self.dropped = 0  # low bits of each score

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        bits = (outputs.float() + 0).view(torch.int32).numpy()
        keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) >> self.dropped  # ordered as the floats
        self.rows = np.append(self.rows, np.ones(len(keys)))
        self.clicks = np.append(self.clicks, targets.numpy())
        self._merge(np.append(self.keys, keys))
        while len(self.keys) > MOST_RANKS:
            self.dropped += 1
            self._merge(self.keys >> 1)

    def _merge(self, keys: np.ndarray) -> None:
        self.keys, place = np.unique(keys, return_inverse=True)
        self.rows, self.clicks = np.bincount(place, self.rows), np.bincount(place, self.clicks)

    def auc(self) -> float | None:
        others = self.rows - self.clicks
        pairs = self.clicks.sum() * others.sum()
        return (
            float((self.clicks * (others.cumsum() - others / 2)).sum() / pairs) if pairs else None
        )
