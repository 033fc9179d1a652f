"""The baselines of tabular models: logistic or linear regression on the same ids, or a constant."""

import torch
from torch import Tensor, nn

from fastrec import models, optim
from fastrec.data.tabular.encoded import EncodedData
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.train.ema import EMA
from fastrec.train.loop import Trainer
from fastrec.train.settings import Settings, TabularSettings
from fastrec.train.tabular.build import build_model, initial_bias, objective_for

LINEAR_TITLES = {"clicks": "logistic regression", "ratings": "linear regression"}
STEPS_PER_EPOCH = 100
MIN_BATCH, MAX_BATCH = 32, 8192
LEARNING_RATE = 0.1
INITIAL_ACCUMULATOR = 70  # Adagrad's, in squared errors of single rows
MAX_EPOCHS, EPOCHS_WITHOUT_VALIDATION = 60, 3
ROW_BUDGET = 8_000_000  # rows to train on, beyond the first two epochs


def fit_linear(data: EncodedData, device: torch.device) -> Trainer:
    """Trains the linear baseline in this process alone, on streamed rows like any model.

    Adagrad's initial accumulator damps rarely seen ids, as an L2 penalty would, and early stopping
    sets how much.
    """
    train, validation = data.train, data.validation
    model = build_model(models.LR, data.encoding, TabularSettings()).to(device)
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
    objective = objective_for(data.encoding, data.negative_share)
    trainer = Trainer(model, optimizer, objective, settings, EMA(model))
    trainer.fit(train, validation)
    return trainer


class Constant(nn.Module):
    """Always predicts the training labels' mean, and so needs no training rows."""

    def __init__(self, encoding: FeatureEncoding) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor(initial_bias(encoding)))

    def forward(self, ids: Tensor, *_: Tensor, **__: object) -> Tensor:
        return self.bias.expand(len(ids))
