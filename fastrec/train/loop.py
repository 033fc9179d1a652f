"""The training loop that every model shares."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fastrec.data.rows import Rows

Loss = Callable[[Tensor, Tensor], Tensor]


class Diverged(ArithmeticError):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    epochs: int  # at most
    patience: int = 2  # epochs without a better validation loss before training stops
    averaging: float = 0.0  # if above 0, judge and keep a moving average of the weights, this slow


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
    batches = map(rows.batch, torch.arange(len(rows)).split(batch_size))
    return torch.cat([model(*(x.to(_device(model)) for x in batch)).cpu() for batch in batches])


class _Average:
    """An exponential moving average of the weights, which evens out the optimizer's noise."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.weights = [p.detach() for p in model.parameters() if p.requires_grad and decay]
        self.means, self.decay, self.steps = [w.clone() for w in self.weights], decay, 0

    def update(self) -> None:
        self.steps += 1
        for mean, weight in zip(self.means, self.weights, strict=True):
            mean.lerp_(weight, max(1 - self.decay, 1 / self.steps))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        latest = [weight.clone() for weight in self.weights]
        self._set(self.means)
        yield
        self._set(latest)

    def _set(self, values: list[Tensor]) -> None:
        for weight, value in zip(self.weights, values, strict=True):
            weight.copy_(value)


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
    average = _Average(model, schedule.averaging)
    for epoch in range(1, schedule.epochs + 1):
        model.train()
        total, done = torch.zeros((), device=_device(model)), 0
        for batch in torch.randperm(len(train)).split(schedule.batch_size):
            *inputs, targets = (
                x.to(total.device) for x in (*train.batch(batch), train.targets[batch])
            )
            loss = loss_of(model(*inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            average.update()
            total += loss.detach() * len(batch)
            done += len(batch)
            watcher.step(epoch, done, len(train))
        with average.applied():
            held_out = loss_of(predict(model, validation), validation.targets).item()
            if held_out < best_loss:
                best_loss, best_epoch = held_out, epoch
                best_state = copy.deepcopy(model.state_dict())
        if not math.isfinite(held_out):
            raise Diverged(f"the loss is {held_out} in epoch {epoch}; try a lower learning rate")
        watcher.epoch(epoch, total.item() / done, held_out)
        if epoch - best_epoch >= schedule.patience:
            break
    model.load_state_dict(best_state)
    return best_epoch
