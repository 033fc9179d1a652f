"""What training minimises: the log loss for clicks, or the squared error for ratings."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from fastrec.train.metrics import Scores, StreamingAUC, StreamingMeans, relative_information_gain

# Each batch is a model's outputs, their targets, and the rows' weights if they have any.
Batches = Iterable[tuple[Tensor, Tensor, Tensor | None]]


class Objective(Protocol):
    @property
    def metric(self) -> str:
        """The name of the loss among the scores. Early stopping goes by it."""

    @property
    def metric_scale(self) -> float:
        """The factor that turns a value of `loss` into one of `metric`."""

    @property
    def history_metrics(self) -> tuple[str, ...]:
        """The names of the validation scores that each epoch's record keeps."""

    def metric_per_nat(self, score: float) -> float:
        """Returns how far `metric` falls from `score` as the mean log-likelihood rises by 1."""

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns the mean loss of a batch of training rows, each times its weight.

        The weights have a mean of 1 over the epoch. They are not normalised by batch, which would
        bias the gradient and make it depend on how the batch is divided among processes.
        """

    def step_options(self, targets: Tensor) -> dict[str, Any]:
        """Returns the arguments with which `FM.train_step` minimises `loss`."""

    def predictions(self, outputs: Tensor) -> Tensor:
        """Turns a model's outputs into what a user is given."""

    def scores(self, batches: Batches) -> Scores:
        """Computes every metric in one pass."""


@dataclass(frozen=True)
class LogLoss:
    """The objective for clicks. The model outputs logits.

    If training keeps only `negative_share` of its negative rows, the odds of a click in those rows
    are too high by the inverse of that share. `loss` raises the logits by as much, so the model
    learns the logits of the full data, and nothing that uses it needs a correction.
    """

    negative_share: float = 1.0
    metric = "logloss"
    metric_scale = 1.0
    history_metrics = ("auc", "logloss")

    def metric_per_nat(self, score: float) -> float:
        return 1.0

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        if self.negative_share != 1:
            outputs = outputs - math.log(self.negative_share)
        return binary_cross_entropy_with_logits(outputs, targets, weights)

    def step_options(self, targets: Tensor) -> dict[str, Any]:
        return {"targets": targets, "loss": "log_loss", "offset": -math.log(self.negative_share)}

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def scores(self, batches: Batches) -> Scores:
        means, auc, positives = StreamingMeans(), StreamingAUC(), 0
        for outputs, targets, weights in batches:
            logits, labels = outputs.double(), targets.double()
            predictions = self.predictions(logits)
            means.update(
                weights,
                loss=binary_cross_entropy_with_logits(logits, labels, reduction="none"),
                squared_error=(predictions - labels).square(),
                prediction=predictions,
                label=labels,
            )
            auc.update(outputs, targets, weights)
            positives += int(targets.count_nonzero())
        return {
            "auc": auc.compute(),
            "logloss": means.compute("loss"),
            "rmse": means.compute_root("squared_error"),
            "rig": relative_information_gain(means.compute("loss"), means.compute("label")),
            **_calibration(means),
            "positives": positives,
        }


@dataclass(frozen=True)
class SquaredError:
    """The objective for ratings. The model outputs `(rating - mean) / std`, so that one learning
    rate suits any scale."""

    mean: float = 0.0
    std: float = 1.0
    metric = "mse"
    history_metrics = ("mse",)

    @property
    def metric_scale(self) -> float:
        return self.std**2

    def metric_per_nat(self, score: float) -> float:
        return 2 * score  # Gaussian errors have a log-likelihood of -log(MSE) / 2, plus a constant.

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        targets = (targets - self.mean) / self.std
        if weights is None:
            return mse_loss(outputs, targets)
        return (weights * (outputs - targets).square()).mean()

    def step_options(self, targets: Tensor) -> dict[str, Any]:
        return {"targets": (targets - self.mean) / self.std, "loss": "mse"}

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs * self.std + self.mean

    def scores(self, batches: Batches) -> Scores:
        means = StreamingMeans()
        for outputs, targets, weights in batches:
            predictions = self.predictions(outputs.double())
            errors = predictions - targets
            means.update(
                weights,
                squared_error=errors.square(),
                absolute_error=errors.abs(),
                prediction=predictions,
                label=targets.double(),
            )
        return {
            "mse": means.compute("squared_error"),
            "rmse": means.compute_root("squared_error"),
            "mae": means.compute("absolute_error"),
            **_calibration(means),
        }


def _calibration(means: StreamingMeans) -> Scores:
    return {
        "mean_prediction": means.compute("prediction"),
        "mean_label": means.compute("label"),
        "rows": means.rows,
    }
