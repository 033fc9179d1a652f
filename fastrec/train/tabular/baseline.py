"""The baselines of tabular models: logistic or linear regression on the same ids, or a constant."""

import math
import sys
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fastrec import models, optim
from fastrec.data.rows import RowSource
from fastrec.data.tabular.encoded import EncodedData
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.train.ema import EMA
from fastrec.train.inference import outputs_and_targets
from fastrec.train.loop import Trainer
from fastrec.train.metrics import Scores
from fastrec.train.objective import Objective, SquaredError
from fastrec.train.settings import Settings, TabularSettings
from fastrec.train.tabular.build import build_model, initial_bias, objective_for
from fastrec.train.tabular.linear_solver import USUAL_STRENGTH, LinearSolver

LINEAR_TITLES = {"clicks": "logistic regression", "ratings": "linear regression"}
MAX_SOLVED_IDS = 1 << 22  # in all training rows. More are streamed, which takes fewer passes.

# For streamed rows:
STEPS_PER_EPOCH = 100
MIN_BATCH, MAX_BATCH = 32, 8192
LEARNING_RATE = 0.1
INITIAL_ACCUMULATOR = 70  # Adagrad's, in squared errors of single rows
MAX_EPOCHS, EPOCHS_WITHOUT_VALIDATION = 60, 3
ROW_BUDGET = 8_000_000  # rows to train on, beyond the first two epochs


@dataclass(frozen=True)
class Baseline:
    """A fitted linear model, with its L2 penalty on the mean loss if it had one."""

    model: models.LR
    objective: Objective
    l2: float | None = None

    def scores(self, rows: RowSource, mask: np.ndarray | None = None) -> Scores:
        """Returns the model's metrics on all rows, or on those in `mask`."""
        return self.objective.scores(outputs_and_targets(self.model, rows, mask))


def fit_linear(data: EncodedData, device: torch.device) -> Baseline:
    """Fits the linear baseline, in this process alone."""
    model = build_model(models.LR, data.encoding, TabularSettings()).to(device)
    assert isinstance(model, models.LR)
    baseline = Baseline(model, objective_for(data.encoding, data.negative_share))
    if len(data.train) * data.train.width <= MAX_SOLVED_IDS:
        return Baseline(model, baseline.objective, _solve(baseline, data) / len(data.train))
    _fit_streamed(baseline, data)
    return baseline


def _solve(baseline: Baseline, data: EncodedData) -> float:
    """Solves for the weights, and returns the penalty's strength, which validation rows choose."""
    objective, train, validation = baseline.objective, data.train, data.validation
    baseline.model.linear.sparse = False
    solver = LinearSolver(baseline.model, objective, train.take(np.arange(len(train))))
    if not len(validation):
        solver.solve(USUAL_STRENGTH)
        return USUAL_STRENGTH

    def validation_loss() -> float:
        loss = baseline.scores(validation)[objective.metric]
        assert loss is not None
        if isinstance(objective, SquaredError):  # as for Gaussian errors of unknown variance
            loss = math.log(max(loss, sys.float_info.min)) / 2
        return len(validation) * loss

    return solver.solve_path(validation_loss)


def _fit_streamed(baseline: Baseline, data: EncodedData) -> None:
    """Trains on streamed rows, like any model.

    Adagrad's initial accumulator damps rarely seen ids, as an L2 penalty would, and early stopping
    sets how much.
    """
    model, train, validation = baseline.model, data.train, data.validation
    batch_size = min(MAX_BATCH, max(MIN_BATCH, len(train) // STEPS_PER_EPOCH))
    optimizer = optim.Adagrad(
        model.parameters(),
        LEARNING_RATE,
        initial_accumulator_value=INITIAL_ACCUMULATOR / batch_size**2,
    )
    epochs = EPOCHS_WITHOUT_VALIDATION
    if len(validation):
        epochs = min(MAX_EPOCHS, 2 + ROW_BUDGET // len(train))
    settings = Settings(batch_size=batch_size, epochs=epochs)
    Trainer(model, optimizer, baseline.objective, settings, EMA(model)).fit(train, validation)


class Constant(nn.Module):
    """Always predicts the training labels' mean, and so needs no training rows."""

    def __init__(self, encoding: FeatureEncoding) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor(initial_bias(encoding)))

    def forward(self, ids: Tensor, *_: Tensor, **__: object) -> Tensor:
        return self.bias.expand(len(ids))
