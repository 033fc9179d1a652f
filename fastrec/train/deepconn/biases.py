"""The bias model, which is DeepCoNN's baseline, and the blend of the two."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from fastrec.data.reviews.corpus import Corpus
from fastrec.data.rows import Rows
from fastrec.models import DeepCoNN
from fastrec.train.inference import predict

PENALTIES = (0.3, 1, 3, 10, 30, 100)  # the L2 penalties that validation chooses from
DEFAULT_PENALTY = 10  # without validation rows
ALS_ITERATIONS = 15
SHARE_PRIOR_MEAN, SHARE_PRIOR_STD = 0.25, 0.1  # of the text's share of a blend


class Biases(NamedTuple):
    users: np.ndarray  # by id
    items: np.ndarray


class BiasModel:
    """rating = mean + user bias + item bias, fitted by ridge regression.

    The validation rows choose one penalty for users and one for items.
    """

    def __init__(self, corpus: Corpus) -> None:
        self.mean = corpus.rated.targets.mean().item()
        validation = corpus.validation
        penalties = PENALTIES if len(validation) else [DEFAULT_PENALTY]
        fits = (self._fit(corpus, *pair) for pair in itertools.product(penalties, repeat=2))
        self.biases = min(
            fits,
            key=lambda fit: mse_loss(self._predict(fit, validation), validation.targets).item(),
        )

    def _fit(self, corpus: Corpus, user_penalty: float, item_penalty: float) -> Biases:
        """Solves by alternating least squares (ALS)."""
        users, items = _user_and_item_ids(corpus.rated)
        centred = corpus.rated.targets.numpy() - self.mean
        user_count, item_count = len(corpus.users) + 1, len(corpus.items) + 1
        item_biases = np.zeros(item_count)
        for _ in range(ALS_ITERATIONS):
            user_biases = _ridge(users, centred - item_biases[items], user_count, user_penalty)
            item_biases = _ridge(items, centred - user_biases[users], item_count, item_penalty)
        return Biases(user_biases, item_biases)

    def predict(self, rows: Rows) -> Tensor:
        return self._predict(self.biases, rows)

    def _predict(self, biases: Biases, rows: Rows) -> Tensor:
        users, items = _user_and_item_ids(rows)
        return torch.from_numpy(self.mean + biases.users[users] + biases.items[items]).float()


def _user_and_item_ids(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    users, items, _ = rows.inputs
    return users.numpy(), items.numpy()


def _ridge(ids: np.ndarray, residuals: np.ndarray, count: int, penalty: float) -> np.ndarray:
    """Returns each id's mean residual, shrunk towards zero."""
    return np.bincount(ids, residuals, count) / (np.bincount(ids, minlength=count) + penalty)


def fit_blend(model: DeepCoNN, bias_model: BiasModel, validation: Rows) -> dict[str, Tensor]:
    """Fits the text's share of a blend with the bias model, and returns both as tensors.

    The two models are fitted separately, because towers that are trained with the biases memorise
    their errors on the training rows.
    """
    base = bias_model.predict(validation)
    difference = predict(model, validation) - base
    residuals = validation.targets - base
    # Least squares with a Gaussian prior, since a small validation set says little.
    prior = residuals.square().mean().nan_to_num() / SHARE_PRIOR_STD**2 + 1e-12
    share = (difference @ residuals + prior * SHARE_PRIOR_MEAN) / (difference @ difference + prior)
    return {
        "share": share.clamp(0, 1),
        "mean": torch.tensor(bias_model.mean, dtype=torch.float64),
        "users": torch.from_numpy(bias_model.biases.users),
        "items": torch.from_numpy(bias_model.biases.items),
    }


def apply_blend(model: DeepCoNN, blend: dict[str, Tensor]) -> None:
    model.blend(blend["share"].item(), blend["mean"].item(), blend["users"], blend["items"])
