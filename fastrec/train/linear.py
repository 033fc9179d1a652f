"""The baseline of the models of tables: logistic or linear regression on the same ids."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fastrec import optim
from fastrec.data.tabular.fields import Encoding
from fastrec.data.tabular.splits import ClickData
from fastrec.nn import FieldEmbedding
from fastrec.train.average import Average
from fastrec.train.loop import Trainer
from fastrec.train.objective import Objective
from fastrec.train.settings import Settings

TITLES = {"clicks": "logistic regression", "ratings": "linear regression"}
STEPS, LARGEST_BATCH = 100, 8192  # in an epoch; and rows in one
HEAD_START = 70  # in squared errors of single rows


class Linear(nn.Module):
    def __init__(self, encoding: Encoding, bias: float) -> None:
        super().__init__()
        self.linear = FieldEmbedding(
            encoding.sizes, 1, widths=encoding.widths, mode=encoding.mode, sparse=True
        )
        self.bias = nn.Parameter(torch.tensor(bias))
        nn.init.zeros_(self.linear.weight)

    def forward(
        self, ids: Tensor, values: Tensor | None = None, widths: Sequence[int] | None = None
    ) -> Tensor:
        return self.linear(ids, values, widths).sum((1, 2)) + self.bias


def fit_linear(data: ClickData, objective: Objective, bias: float, device: torch.device) -> Trainer:
    """Streamed like any model. Adagrad's head start damps rarely seen ids, as a penalty would,
    and stopping early sets how much."""
    model = Linear(data.encoding, bias).to(device)
    batch = min(LARGEST_BATCH, max(32, len(data.train) // STEPS))
    optimizer = optim.Adagrad(
        model.parameters(), 0.1, initial_accumulator_value=HEAD_START / batch**2
    )
    epochs = min(60, 2 + 8_000_000 // len(data.train)) if len(data.validation) else 3
    settings = Settings(batch_size=batch, epochs=epochs)
    trainer = Trainer(model, optimizer, objective, settings, Average(model))
    trainer.fit(data.train, data.validation)
    return trainer


class Constant(nn.Module):
    """The baseline that needs no training rows."""

    def __init__(self, bias: float) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor(bias))

    def forward(self, ids: Tensor, *_: Tensor, **__: object) -> Tensor:
        return self.bias.expand(len(ids))
