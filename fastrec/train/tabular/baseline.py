"""The baselines of tabular models: logistic or linear regression on the same ids, or a constant."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fastrec import optim
from fastrec.data.rows import RowSource
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.nn import FieldEmbedding
from fastrec.train.ema import EMA
from fastrec.train.loop import Trainer
from fastrec.train.settings import Settings
from fastrec.train.tabular.build import initial_bias, objective_for

LINEAR_TITLES = {"clicks": "logistic regression", "ratings": "linear regression"}
STEPS_PER_EPOCH = 100
MIN_BATCH, MAX_BATCH = 32, 8192
LEARNING_RATE = 0.1
INITIAL_ACCUMULATOR = 70  # Adagrad's, in squared errors of single rows
MAX_EPOCHS, EPOCHS_WITHOUT_VALIDATION = 60, 3
ROW_BUDGET = 8_000_000  # rows to train on, beyond the first two epochs


class Linear(nn.Module):
    """A weight for each id, and a bias."""

    def __init__(self, encoding: FeatureEncoding) -> None:
        super().__init__()
        self.linear = FieldEmbedding(
            encoding.sizes, 1, widths=encoding.widths, mode=encoding.mode, sparse=True
        )
        self.bias = nn.Parameter(torch.tensor(initial_bias(encoding)))
        nn.init.zeros_(self.linear.weight)

    def forward(
        self, ids: Tensor, values: Tensor | None = None, widths: Sequence[int] | None = None
    ) -> Tensor:
        return self.linear(ids, values, widths).sum((1, 2)) + self.bias


def fit_linear(
    encoding: FeatureEncoding, train: RowSource, validation: RowSource, device: torch.device
) -> Trainer:
    """Trains the linear baseline in this process alone, on streamed rows like any model.

    Adagrad's initial accumulator damps rarely seen ids, as an L2 penalty would, and early stopping
    sets how much.
    """
    model = Linear(encoding).to(device)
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
    trainer = Trainer(model, optimizer, objective_for(encoding), settings, EMA(model))
    trainer.fit(train, validation)
    return trainer


class Constant(nn.Module):
    """Always predicts the training labels' mean, and so needs no training rows."""

    def __init__(self, encoding: FeatureEncoding) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor(initial_bias(encoding)))

    def forward(self, ids: Tensor, *_: Tensor, **__: object) -> Tensor:
        return self.bias.expand(len(ids))
