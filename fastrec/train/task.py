"""What a family of models provides, so that `api.train` can train it and `api.load` can load it.

A task returns values. It prints nothing, leaves the output folder and the `RunConfig` as they are,
and seeds torch's generator only to build its model.

A `Task` is a family of models. The option `task`, clicks or ratings, belongs to the tabular one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from fastrec.data.messages import plural
from fastrec.data.rows import RowSource
from fastrec.train.callbacks import Watcher
from fastrec.train.checkpoint import Checkpoint
from fastrec.train.checkpoint.checkpointer import TaskContents
from fastrec.train.checkpoint.state import RowMap
from fastrec.train.config import RunConfig
from fastrec.train.loop import Tensors, Trainer
from fastrec.train.options import Option

Report = dict[str, Any]  # what --json prints


class Sources(NamedTuple):
    """The data as the caller gave it: paths, frames or arrays. Without `data`, it is synthetic."""

    data: Any
    validation: Any
    test: Any


@dataclass(frozen=True)
class Splits:
    """The encoded training, validation and test rows, with what a user should know of them."""

    train: RowSource
    validation: RowSource
    test: RowSource
    description: str
    columns: Mapping[str, str] = field(default_factory=dict)  # how each was treated
    notes: Sequence[str] = ()

    @property
    def parts(self) -> dict[str, RowSource]:
        """The rows, under the names that a report uses."""
        return {"training": self.train, "validation": self.validation, "test": self.test}

    @property
    def scored_part(self) -> str:
        """The name of the part whose scores are reported: the test, if it has rows."""
        if len(self.test):
            return "test"
        return "validation" if len(self.validation) else "training"

    def describe(self, detail: str) -> list[str]:
        """Returns the lines that introduce the data. `detail` ends the first."""
        sizes = (
            f"{self.description}: {plural(len(self.train), 'row')} to train on, "
            f"{len(self.validation):,} to validate on, {len(self.test):,} to test on{detail}"
        )
        width = min(30, max(map(len, self.columns), default=0))
        columns = [f"  {name:<{width}}  {how}" for name, how in self.columns.items()]
        return [sizes, *columns, *self.notes]


class TrainedModel(Protocol):
    """A module with all that it needs to score raw data. `options` are the options for files."""

    @property
    def kind(self) -> str:
        """The model's name in the registry."""

    @property
    def module(self) -> nn.Module: ...

    def predict(self, data: Any, **options: Any) -> np.ndarray: ...

    def stream(self, data: Any, **options: Any) -> Iterator[np.ndarray]: ...

    def evaluate(self, data: Any, label: str | None = None, **options: Any) -> dict[str, Any]: ...


class Evaluation(NamedTuple):
    model: TrainedModel
    report: Report  # the task's part of it, with at least `task`, `test` and `baseline`
    notes: Sequence[str] = ()


class Trial(Protocol):
    """One model to train on one split. Most runs have a single trial."""

    @property
    def seed(self) -> int: ...

    @property
    def splits(self) -> Splits: ...

    @property
    def introduction(self) -> Sequence[str]:
        """The lines that the user sees before training begins."""

    def build(self, config: RunConfig) -> Trainer:
        """Builds the model on `config.device`, with its optimizer, objective and EMA."""

    def row_maps(self, model: nn.Module, old_weights: Tensors) -> dict[str, RowMap]:
        """For a warm start, says by name how each weight that has gained rows is initialised."""

    def checkpoint_contents(self) -> TaskContents:
        """Returns what a checkpoint must hold, besides the trainer's state, for `Task.load`."""

    def evaluate(self, trainer: Trainer, config: RunConfig) -> Evaluation:
        """Scores the fitted model beside a baseline. Every process calls this."""


class Task[Inputs](Protocol):
    """How a model is given its data, trained, scored and loaded."""

    @property
    def options(self) -> Sequence[Option]:
        """The options that the task acts on, the model's settings among them."""

    def read(self, sources: Sources, config: RunConfig) -> Inputs:
        """Reads the data."""

    def fingerprint(self, inputs: Inputs, version: int) -> Any:
        """Returns a JSON value that identifies the data, as this format version computes it."""

    def prepare_trials(self, inputs: Inputs, config: RunConfig) -> Iterable[Trial]:
        """Splits and encodes the data. The first trial's model is the run's result."""

    def reuse(self, trial: Trial, config: RunConfig) -> Trial:
        """Returns the trial that `config` asks for, on the rows that `trial` has encoded.

        `trial` is of a task of this class, and its run had the same data options and split seed.
        """

    def merge_reports(self, reports: Sequence[Report]) -> Report:
        """Makes the run's report from those of its trials."""

    def load(self, checkpoint: Checkpoint, device: torch.device, watcher: Watcher) -> TrainedModel:
        """Rebuilds a saved model. Its notes on the data that it scores go to `watcher`."""
