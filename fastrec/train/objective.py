"""What training minimises: the log loss for clicks, or the squared error for ratings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from fastrec.train.metrics import Scores, StreamingAUC

Batches = Iterable[tuple[Tensor, Tensor]]  # of a model's outputs and their targets


class Objective(Protocol):
    @property
    def metric(self) -> str:
        """The name of the loss among the scores. Early stopping goes by it."""

    @property
    def metric_scale(self) -> float:
        """The factor that turns a value of `loss` into one of `metric`."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Returns the mean loss of a batch."""

    def predictions(self, outputs: Tensor) -> Tensor:
        """Turns a model's outputs into what a user is given."""

    def scores(self, batches: Batches) -> Scores:
        """Computes every metric in one pass."""


class LogLoss:
    """The objective for clicks. The model outputs logits."""

    metric = "logloss"
    metric_scale = 1.0

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs, targets)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def scores(self, batches: Batches) -> Scores:
        loss, auc = _MeanLoss(self), StreamingAUC()
        for outputs, targets in batches:
            loss.update(outputs, targets)
            auc.update(outputs, targets)
        return {"auc": auc.compute(), self.metric: loss.compute()}


@dataclass(frozen=True)
class SquaredError:
    """The objective for ratings. The model outputs `(rating - mean) / std`, so that one learning
    rate suits any scale."""

    mean: float = 0.0
    std: float = 1.0
    metric = "mse"

    @property
    def metric_scale(self) -> float:
        return self.std**2

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return mse_loss(outputs, (targets - self.mean) / self.std)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs * self.std + self.mean

    def scores(self, batches: Batches) -> Scores:
        loss = _MeanLoss(self)
        for outputs, targets in batches:
            loss.update(outputs, targets)
        return {self.metric: loss.compute()}


class _MeanLoss:
    """Accumulates an objective's metric in float64."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._total, self._rows = objective, 0.0, 0

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        mean = self._objective.loss(outputs.double(), targets.double()).item()
        self._total += mean * len(targets)
        self._rows += len(targets)

    def compute(self) -> float | None:
        return self._total * self._objective.metric_scale / self._rows if self._rows else None
