"""The training loop that every model shares."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fastrec.data.clicks import Rows

Loss = Callable[[Tensor, Tensor], Tensor]


class Diverged(ArithmeticError):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    epochs: int  # at most
    patience: int = 2  # epochs without a better validation loss before training stops


class Watcher:
    """Is told how training goes. This one keeps quiet."""

    def step(self, epoch: int, done: int, total: int) -> None:
        """`done` of the epoch's `total` rows have been trained on."""

    def epoch(self, epoch: int, training_loss: float, validation_loss: float) -> None:
        """An epoch has ended."""


def _device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


@torch.no_grad()
def predict(model: nn.Module, rows: Rows, batch_size: int = 4096) -> Tensor:
    model.eval()
    batches = zip(*(x.split(batch_size) for x in rows.inputs), strict=True)
    return torch.cat([model(*(x.to(_device(model)) for x in batch)).cpu() for batch in batches])


def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of: Loss,
    train: Rows,
    validation: Rows,
    schedule: Schedule,
    watcher: Watcher,
) -> int:
    """Leaves the model as it was after its best epoch, and returns that epoch's number."""
    best_loss, best_epoch, best_state = math.inf, 0, {}
    for epoch in range(1, schedule.epochs + 1):
        model.train()
        total, done = torch.zeros((), device=_device(model)), 0
        for batch in torch.randperm(len(train)).split(schedule.batch_size):
            *inputs, targets = (x[batch].to(total.device) for x in (*train.inputs, train.targets))
            loss = loss_of(model(*inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() * len(batch)
            done += len(batch)
            watcher.step(epoch, done, len(train))
        held_out = loss_of(predict(model, validation), validation.targets).item()
        if not math.isfinite(held_out):
            raise Diverged(f"the loss is {held_out} in epoch {epoch}; try a lower learning rate")
        watcher.epoch(epoch, total.item() / done, held_out)
        if held_out < best_loss:
            best_loss, best_epoch, best_state = held_out, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= schedule.patience:
            break
    model.load_state_dict(best_state)
    return best_epoch
