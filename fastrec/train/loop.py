"""The training loop that every model shares. It can stop after any step, and go on from there."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastrec.data.rows import AnyRows, Window, chosen_windows, windows
from fastrec.train.average import Average
from fastrec.train.objective import Objective, Scores
from fastrec.train.settings import Settings
from fastrec.train.team import Team

SCORED_ROWS = 4096  # at a time
STEPS_BETWEEN_CHECKS = 16  # where a check means waiting, for a GPU or for other processes

Tensors = dict[str, Tensor]


class Diverged(ArithmeticError):
    """The loss is no longer a number."""


class Watcher:
    """Is told how training goes. This one keeps quiet."""

    def say(self, text: str) -> None:
        """Something about the data, or the run, that a user should know."""

    def step(self, epoch: int, done: int, total: int) -> None:
        """`done` of the epoch's `total` rows have been trained on."""

    def epoch(self, record: dict[str, Any]) -> None:
        """An epoch has ended, with this row of the history."""


class Keeper:
    """Saves a run as it goes. This one never does."""

    def due(self) -> bool:
        """Whether to save before the epoch has ended."""
        return False

    def save(self, trainer: "Trainer") -> None:
        """Called in every process at the same step."""


@dataclass
class Progress:
    epoch: int = 1
    done: int = 0  # of its rows
    loss: float = 0.0  # summed over those
    seconds: float = 0.0  # spent on them
    steps: int = 0  # in all epochs
    averaged: int = 0  # updates of the average
    best_epoch: int = 0
    best_loss: float | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


def _device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


@torch.no_grad()
def outputs(
    model: nn.Module, rows: AnyRows, chosen: np.ndarray | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """The model's outputs and their targets, in order, a window at a time. With `chosen`, a mask,
    they are only those of its rows."""
    model.eval()
    device, size = _device(model), max(1, min(SCORED_ROWS, 64 * SCORED_ROWS // rows.width))
    for window in windows(rows, size) if chosen is None else chosen_windows(rows, chosen):
        found = [window.run(model, slice(i, i + size), device) for i in range(0, len(window), size)]
        yield torch.cat(found).cpu(), window.targets


def predict(model: nn.Module, rows: AnyRows) -> Tensor:
    return torch.cat([torch.zeros(0), *(found for found, _ in outputs(model, rows))])


@dataclass
class Trainer:
    """The order of the rows and each step's dropout follow from `seed` and `progress` alone.

    It is the `average` of the weights that is judged and kept.
    """

    model: nn.Module
    optimizer: torch.optim.Optimizer
    objective: Objective
    settings: Settings
    average: Average
    seed: int = 0
    bfloat16: bool = False
    team: Team = field(default_factory=Team)
    progress: Progress = field(default_factory=Progress)
    best: Tensors = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.device = _device(self.model)

    @property
    def finished(self) -> bool:
        ended = self.progress.epoch - 1
        stale = ended - self.progress.best_epoch >= self.settings.patience
        return ended >= self.settings.epochs or stale

    def fit(
        self,
        train: AnyRows,
        validation: AnyRows,
        watcher: Watcher | None = None,
        keeper: Keeper | None = None,
    ) -> None:
        """Leaves the model as it was after its best epoch: the last, if nothing validates."""
        watcher, keeper = watcher or Watcher(), keeper or Keeper()
        module, tables = self.team.wrap(self.model)
        while not self.finished:
            module.train()
            total = torch.zeros((), dtype=torch.float64, device=self.device)
            often = self.team.size == 1 and self.device.type == "cpu"
            for count, window, own, weight in self._batches(train):
                total.add_(self._step(module, tables, window, own, weight), alpha=count)
                if self.average.due(self.progress.done, self.progress.done + count, len(train)):
                    self.progress.averaged += 1
                    self.average.update(self.progress.averaged)
                self.progress.done += count
                ended = self.progress.done == len(train)
                if often or ended or self.progress.steps % STEPS_BETWEEN_CHECKS == 0:
                    if self._check(total, keeper.due()) and not ended:
                        keeper.save(self)
                    watcher.step(self.progress.epoch, self.progress.done, len(train))
            watcher.epoch(self._end_epoch(validation))
            keeper.save(self)
        self.model.load_state_dict(self.best)

    def _batches(self, rows: AnyRows) -> Iterator[tuple[int, Window, slice, float]]:
        """Each batch's size, and this process's share of it."""
        size, progress = self.settings.batch_size, self.progress
        self._clock = time.perf_counter() - progress.seconds
        for window in windows(rows, size, (self.seed, progress.epoch), progress.done):
            moved = window.to(self.device)
            for start in range(0, count := len(window), size):
                stop = min(count, start + size)
                own, weight = self.team.share(start, stop)
                yield stop - start, moved, own, weight

    def _step(
        self,
        module: nn.Module,
        tables: list[Tensor],
        window: Window,
        rows: slice,
        weight: float,
    ) -> Tensor:
        self.progress.steps += 1
        seed = hash((self.seed, self.progress.steps, self.team.rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        halved = self.bfloat16 and torch.autocast(self.device.type, torch.bfloat16)
        with halved or contextlib.nullcontext():
            found = window.run(module, rows, self.device)
        loss = self.objective.loss(found.float(), window.targets[rows].to(self.device))
        loss = loss if weight == 1 else loss * weight
        self.optimizer.zero_grad()
        loss.backward()
        self.team.exchange(tables)
        self.optimizer.step()
        return loss.detach()

    def _check(self, total: Tensor, due: bool) -> bool:
        """Moves the loss since the last check to `progress`. Tells if any process wants to save."""
        if self.team.size > 1:
            loss, due = self.team.mean(torch.stack([total, total.new_tensor(due)])).tolist()
        else:
            loss = total.item()
        total.zero_()
        self.expect_finite(loss, "the loss")
        self.progress.loss += loss
        self.progress.seconds = time.perf_counter() - self._clock
        return bool(due)

    def expect_finite(self, value: float, what: str) -> None:
        if not math.isfinite(value):
            raise Diverged(
                f"{what} is {value} by row {self.progress.done:,} of epoch {self.progress.epoch}; "
                "try a lower learning rate"
            )

    def _end_epoch(self, validation: AnyRows) -> dict[str, Any]:
        progress, name = self.progress, self.objective.name
        with self.average.applied():
            own: Scores = {} if self.team.rank else self.scores(validation)
            scores = self.team.gather(own)[0]
            self.expect_finite(scores[name] or 0, "the validation loss")
            if progress.best_loss is None or scores[name] < progress.best_loss:
                progress.best_loss, progress.best_epoch = scores[name], progress.epoch
                self.best = {}  # frees the old copy before the new one is made
                self.best = {k: v.to("cpu", copy=True) for k, v in self.model.state_dict().items()}
        record = {
            "epoch": progress.epoch,
            f"training_{name}": progress.loss * self.objective.unit / progress.done,
            **{f"validation_{key}": value for key, value in scores.items()},
            "seconds": round(progress.seconds, 3),
        }
        progress.history.append(record)
        progress.epoch, progress.done, progress.loss, progress.seconds = progress.epoch + 1, 0, 0, 0
        return record

    def scores(self, rows: AnyRows, chosen: np.ndarray | None = None) -> Scores:
        """On all rows, or on those that `chosen` marks."""
        return self.objective.scores(outputs(self.model, rows, chosen))
