"""The training loop that every model shares. It can be stopped after any step, and resumed."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastrec.data.rows import RowBuffer, RowSource, iter_buffers
from fastrec.models import FFM, FM
from fastrec.train.batch_norm import BatchNorms
from fastrec.train.callbacks import CheckpointCallback, Tables, Watcher
from fastrec.train.distributed import ProcessGroup
from fastrec.train.ema import EMA
from fastrec.train.inference import device_of, outputs_and_targets
from fastrec.train.metrics import Scores
from fastrec.train.objective import Objective
from fastrec.train.settings import Settings

# Reading the loss waits for a GPU, or for the other processes, so there it is not done every step.
STEPS_BETWEEN_SYNCS = 16
# An epoch replaces the fallback only if it raises the log-likelihood, summed over the validation
# rows, by this much. That keeps a few validation rows from choosing a worse model by chance.
MIN_GAIN_OVER_FALLBACK = 2

Tensors = dict[str, Tensor]


class Diverged(ArithmeticError):
    """The loss or a weight is not finite."""


@dataclass
class Progress:
    """How far training has come. The fields are stored under these names in a checkpoint."""

    epoch: int = 1  # the current one
    done: int = 0  # rows of this epoch that have been trained on
    loss: float = 0.0  # summed over those rows
    seconds: float = 0.0  # spent on those rows
    steps: int = 0  # in all epochs
    averaged: int = 0  # EMA updates in all epochs
    best_epoch: int = 0
    best_loss: float | None = None
    loss_to_beat: float | None = None  # for an epoch to replace the fallback, if there is one
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def kept_epoch(self) -> int:
        """The epoch whose weights are kept: the best one, or 0 for the fallback."""
        if self.loss_to_beat is None or self.best_loss is None:
            return self.best_epoch
        return self.best_epoch if self.best_loss < self.loss_to_beat else 0

    def next_epoch(self) -> None:
        self.epoch += 1
        self.done, self.loss, self.seconds = 0, 0.0, 0.0


@dataclass
class Trainer:
    """Trains a model with early stopping. The weights' EMA is what is validated and kept.

    The order of the rows and each step's dropout depend only on `seed` and `progress`, so a resumed
    run needs no generator state to repeat an unbroken one.
    """

    model: nn.Module
    optimizer: torch.optim.Optimizer
    objective: Objective
    settings: Settings
    ema: EMA
    seed: int = 0
    bfloat16: bool = False
    group: ProcessGroup = field(default_factory=ProcessGroup)
    progress: Progress = field(default_factory=Progress)
    best_weights: Tensors = field(default_factory=dict)
    tables: Tables = field(default_factory=Tables)
    # If this is not None, the initial model is a fallback, which is kept unless an epoch is better.
    # These tensors replace the initial weights of the same names in it.
    fallback: Tensors | None = None
    is_update: bool = False  # whether the model has learned from other rows than these before

    def __post_init__(self) -> None:
        self.device = device_of(self.model)
        self._norms = BatchNorms(self.model, frozen=self.is_update)

    @property
    def finished(self) -> bool:
        completed = self.progress.epoch - 1
        stopped_early = completed - self.progress.best_epoch >= self.settings.patience
        return completed >= self.settings.epochs or stopped_early

    def fit(
        self,
        train: RowSource,
        validation: RowSource,
        watcher: Watcher | None = None,
        checkpointer: CheckpointCallback | None = None,
    ) -> None:
        """Trains, then loads the best epoch's weights: without validation rows, the last one's."""
        watcher = watcher or Watcher()
        module, sparse_tables = self.group.wrap(self.model)
        if self.fallback is not None and len(validation):
            self._keep_fallback(self.fallback, train, validation)
        while not self.finished:
            with self._norms.shared(self.group.size):
                self._train_epoch(module, sparse_tables, train, watcher, checkpointer)
            watcher.epoch(self._end_epoch(train, validation))
            if checkpointer:
                checkpointer.save(self)
        self.model.load_state_dict(self.best_weights)

    def scores(self, rows: RowSource, mask: np.ndarray | None = None) -> Scores:
        """Returns the model's metrics on all rows, or on those in `mask`."""
        return self.objective.scores(outputs_and_targets(self.model, rows, mask))

    def check_finite(self, value: float, what: str) -> None:
        if not math.isfinite(value):
            raise Diverged(
                f"{what} is {value} by row {self.progress.done:,} of epoch {self.progress.epoch}; "
                "try a lower learning rate"
            )

    def _train_epoch(
        self,
        module: nn.Module,
        sparse_tables: list[Tensor],
        rows: RowSource,
        watcher: Watcher,
        checkpointer: CheckpointCallback | None,
    ) -> None:
        """Trains on the rest of the current epoch."""
        module.train()
        progress, total = self.progress, len(rows)
        started = time.perf_counter() - progress.seconds
        pending_loss = torch.zeros((), dtype=torch.float64, device=self.device)
        sync_is_free = self.group.size == 1 and self.device.type == "cpu"
        for buffer, start, stop in self._batches(rows):
            count = stop - start
            pending_loss.add_(self._step(module, sparse_tables, buffer, start, stop), alpha=count)
            if self.ema.is_due(progress.done, progress.done + count, total):
                progress.averaged += 1
                self.tables.catch_up()
                self.ema.update(progress.averaged)
            progress.done += count
            is_last = progress.done == total
            if sync_is_free or is_last or progress.steps % STEPS_BETWEEN_SYNCS == 0:
                save = self._sync(pending_loss, checkpointer is not None and checkpointer.is_due())
                progress.seconds = time.perf_counter() - started
                if checkpointer and save and not is_last:
                    self.tables.catch_up()
                    checkpointer.save(self)
                watcher.step(progress.epoch, progress.done, total)

    def _batches(self, rows: RowSource) -> Iterator[tuple[RowBuffer, int, int]]:
        """Yields each batch as a buffer of shuffled rows, and its start and stop in the buffer."""
        size = self.settings.batch_size
        for buffer in iter_buffers(
            rows, size, (self.seed, self.progress.epoch), self.progress.done
        ):
            on_device, count = buffer.to(self.device), len(buffer)
            for start in range(0, count, size):
                yield on_device, start, min(count, start + size)

    def _step(
        self,
        module: nn.Module,
        sparse_tables: list[Tensor],
        buffer: RowBuffer,
        start: int,
        stop: int,
    ) -> Tensor:
        """Takes one optimizer step on this process's shard of a batch, and returns its loss."""
        shard, loss_weight = self.group.shard(start, stop)
        self.progress.steps += 1
        seed = hash((self.seed, self.progress.steps, self.group.rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

        weights = None if buffer.row_weights is None else buffer.row_weights[shard]
        if self._steps_itself and not buffer.splits_batches:
            train = functools.partial(self._train_step, buffer.targets[shard], weights)
            return buffer.call_model(train, shard, self.device)

        def forward(*inputs: Tensor, **options: Any) -> Tensor:
            return module(*self.tables.prepare(inputs, options, self.progress.steps), **options)

        self._norms.start_step(stop - start)
        with (
            torch.autocast(self.device.type, torch.bfloat16)
            if self.bfloat16
            else contextlib.nullcontext()
        ):
            outputs = buffer.call_model(forward, shard, self.device)
        loss = self.objective.loss(outputs.float(), buffer.targets[shard], weights)
        if loss_weight != 1:
            loss = loss * loss_weight
        self.optimizer.zero_grad()
        loss.backward()
        self.group.average_sparse_gradients(sparse_tables)
        self.optimizer.step()
        return loss.detach()

    @property
    def _steps_itself(self) -> bool:
        """Whether the model takes the whole step, which it cannot share with other processes."""
        return type(self.model) in (FM, FFM) and self.group.size == 1 and self.device.type == "cpu"

    def _train_step(
        self, targets: Tensor, weights: Tensor | None, *inputs: Tensor, **options: Any
    ) -> Tensor:
        """Has the model take a step on the inputs and options of one of its calls."""
        assert isinstance(self.model, FM)
        ids, *values = self.tables.prepare(inputs, options, self.progress.steps)
        options |= self.objective.step_options(targets)
        return self.model.train_step(
            self.optimizer, ids, values=values[0] if values else None, weights=weights, **options
        )

    def _sync(self, pending_loss: Tensor, wants_checkpoint: bool) -> bool:
        """Moves the pending loss to `progress`. Returns whether any process wants a checkpoint."""
        if self.group.size > 1:
            # The checkpoint flag shares the loss's all-reduce.
            message = torch.stack([pending_loss, pending_loss.new_tensor(wants_checkpoint)])
            loss, share_wanting = self.group.mean(message).tolist()
            wants_checkpoint = share_wanting > 0
        else:
            loss = pending_loss.item()
        pending_loss.zero_()
        self.check_finite(loss, "the loss")
        self.progress.loss += loss
        return wants_checkpoint

    def _end_epoch(self, train: RowSource, validation: RowSource) -> dict[str, Any]:
        """Validates, keeps the weights if they are the best yet, and returns the epoch's record."""
        progress, metric = self.progress, self.objective.metric
        self.tables.catch_up()
        with self.ema.applied():
            scores = self._validate(train, validation)
            loss = scores[metric]  # None without validation rows
            if loss is not None:
                self.check_finite(loss, "the validation loss")
            if progress.best_loss is None or loss < progress.best_loss:
                progress.best_loss, progress.best_epoch = loss, progress.epoch
                if progress.kept_epoch:
                    self._keep_weights()
        record = {
            "epoch": progress.epoch,
            f"training_{metric}": progress.loss * self.objective.metric_scale / progress.done,
            **{f"validation_{name}": scores[name] for name in self.objective.history_metrics},
            "seconds": round(progress.seconds, 3),
        }
        progress.history.append(record)
        progress.next_epoch()
        return record

    def _keep_fallback(self, changes: Tensors, train: RowSource, validation: RowSource) -> None:
        """Keeps the fallback's weights, until an epoch beats them by more than chance would."""
        initial = {name: self.model.get_parameter(name).detach().clone() for name in changes}
        self.model.load_state_dict(changes, strict=False)
        loss = self._validate(train, validation)[self.objective.metric]
        assert loss is not None
        margin = MIN_GAIN_OVER_FALLBACK * self.objective.metric_per_nat(loss) / len(validation)
        self.progress.loss_to_beat = loss - margin
        self._keep_weights()
        self.model.load_state_dict(initial, strict=False)

    def _validate(self, train: RowSource, validation: RowSource) -> Scores:
        """Readies the current weights for scoring, and scores them on the validation rows."""
        self._norms.calibrate(train)
        return self.group.run_on_main(lambda: self.scores(validation))

    def _keep_weights(self) -> None:
        self.best_weights = {}  # frees the old copy before the new one is made
        self.best_weights = {
            name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()
        }
