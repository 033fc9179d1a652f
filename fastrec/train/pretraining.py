"""Pre-training: one model of the registry is trained first, and another starts from its weights.

The first model's checkpoints go to the run's own folder, under the run's own model and options, so
the same command resumes either stage. Their `config.json` has the further key `pretraining`, with
the first model's name and options.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastrec.train.checkpoint import Checkpoint
from fastrec.train.checkpoint.checkpointer import TaskContents
from fastrec.train.config import RunConfig, resolve_config
from fastrec.train.options import Option
from fastrec.train.settings import COMMON_OPTIONS, RunOptions

KEY = "pretraining"


@dataclass(frozen=True)
class Pretraining:
    model: str  # the one to train first, by its name in the registry
    shared: tuple[str, ...]  # the settings that it takes from the run; the others are its defaults
    transfer: Callable[[Any, Any], None]  # initialises the run's module from the first one

    def config(self, run: RunConfig, declared: Sequence[Option]) -> RunConfig:
        """Returns the configuration of the first model, whose options are `declared`."""
        if run.checkpoint:
            options = run.checkpoint.config[KEY]["options"]
            return dataclasses.replace(
                run, model=self.model, declared=declared, given={}, options=options
            )
        names = {*self.shared, *(option.name for option in COMMON_OPTIONS)}
        given = {name: value for name, value in run.options.items() if name in names}
        return resolve_config(self.model, declared, given, RunOptions(), run.device)


def is_pretraining(checkpoint: Checkpoint) -> bool:
    """Returns whether the checkpoint holds the first model, and not yet the run's own."""
    return KEY in checkpoint.config


def own_checkpoint(config: RunConfig) -> Checkpoint | None:
    """Returns the run's checkpoint, unless that holds the model which comes before `config`'s."""
    checkpoint = config.checkpoint
    if checkpoint and is_pretraining(checkpoint):
        return checkpoint if checkpoint.config[KEY]["model"] == config.model else None
    return checkpoint


def marked_as_pretraining(contents: TaskContents, first: RunConfig) -> TaskContents:
    """Marks checkpoints as the first model's. The run is unfinished even once that is trained."""
    marks = {KEY: {"model": first.model, "options": first.options}, "finished": False}
    return dataclasses.replace(contents, config={**contents.config, **marks})


def first_model(checkpoint: Checkpoint) -> Checkpoint:
    """Returns a checkpoint of the pre-training stage as one of the first model's own."""
    config = checkpoint.config | checkpoint.config[KEY]
    return Checkpoint(checkpoint.path, checkpoint.files | {"config": config})
