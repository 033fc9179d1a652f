"""Solves logistic or linear regression with an L2 penalty, for rows that fit in memory."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastrec import models
from fastrec.data.rows import RowBuffer
from fastrec.ops._core.torch_compat import QuickToStart
from fastrec.train.inference import device_of
from fastrec.train.objective import LogLoss, Objective

# A strength is the penalty on the summed loss, and so the inverse of scikit-learn's C.
STRENGTHS = (300, 100, 30, 10, 3, 1, 0.3, 0.1, 0.03)
USUAL_STRENGTH = 1
# The standard deviation of a prior on the strength's logarithm. It keeps a few dozen validation
# rows from choosing an extreme, and hardly matters beside thousands.
LOG_STRENGTH_STD = 2
MAX_ITERATIONS, HISTORY_SIZE = 100, 10
TOLERANCE = 3e-6  # L-BFGS stops when an iteration changes the mean loss by less


class _LBFGS(torch.optim.LBFGS, QuickToStart):
    """torch's L-BFGS, which here does not import the compiler."""


class LinearSolver:
    """Fits `model`, which has dense gradients, to all of `rows` at once by L-BFGS."""

    def __init__(self, model: models.LR, objective: Objective, rows: RowBuffer) -> None:
        self._model, self._objective, self._device = model, objective, device_of(model)
        self._rows = rows.to(self._device)
        self._parameters = [model.linear.weight, model.bias]
        self._counts = self._count_ids()

    def _outputs(self, forward: Callable[..., Tensor]) -> Tensor:
        return self._rows.call_model(forward, slice(0, len(self._rows)), self._device)

    def _count_ids(self) -> Sequence[Tensor]:
        """Returns how often each parameter is used, which is the gradient of the outputs' sum."""

        def forward(ids: Tensor, *values: Tensor, **options: Any) -> Tensor:
            return self._model(ids, *(value.abs() for value in values), **options)

        row_weights = self._rows.row_weights
        outputs = self._outputs(forward)
        total = outputs.sum() if row_weights is None else outputs @ row_weights
        return torch.autograd.grad(total, self._parameters)

    def solve(self, strength: float) -> None:
        """Minimises the penalised loss, starting from the model's weights.

        The search is preconditioned: each parameter is in units of its inverse root curvature, so
        that rare ids converge as fast as frequent ones.
        """
        rows, weight = self._rows, self._model.linear.weight
        curvature = 2.0
        if isinstance(self._objective, LogLoss):
            click_rate = rows.targets.mean()
            curvature = float(click_rate * (1 - click_rate))
        units = [((curvature * x + strength) / len(rows)).rsqrt() for x in self._counts]
        scaled = [x.detach() / unit for x, unit in zip(self._parameters, units, strict=True)]

        @torch.no_grad()
        def set_parameters() -> None:
            for parameter, value, unit in zip(self._parameters, scaled, units, strict=True):
                torch.mul(value, unit, out=parameter)

        def evaluate() -> Tensor:
            set_parameters()
            loss = self._objective.loss(self._outputs(self._model), rows.targets, rows.row_weights)
            loss = loss + strength / (2 * len(rows)) * weight.square().sum()
            grads = torch.autograd.grad(loss, self._parameters)
            for value, grad, unit in zip(scaled, grads, units, strict=True):
                value.grad = grad * unit
            return loss.detach()

        _LBFGS(
            scaled,
            max_iter=MAX_ITERATIONS,
            tolerance_change=TOLERANCE,
            history_size=HISTORY_SIZE,
            line_search_fn="strong_wolfe",
        ).step(evaluate)
        set_parameters()

    def solve_path(self, validation_loss: Callable[[], float]) -> float:
        """Lowers the strength until that stops helping. Keeps the best weights, and returns theirs.

        `validation_loss` returns the model's negative log-likelihood, summed over held-out rows.
        """
        best_score, best_strength, best_weights = math.inf, 0.0, None
        for strength in STRENGTHS:
            self.solve(strength)
            surprise = (math.log(strength / USUAL_STRENGTH) / LOG_STRENGTH_STD) ** 2 / 2
            score = validation_loss() + surprise
            if best_weights is not None and not score < best_score:
                break
            best_score, best_strength = score, strength
            best_weights = copy.deepcopy(self._model.state_dict())
        assert best_weights is not None
        self._model.load_state_dict(best_weights)
        return best_strength
