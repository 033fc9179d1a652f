"""A run's configuration: its options, and the checkpoint that it resumes or warm-starts from.

A run *resumes* a checkpoint of its own, with the same data and options. It *warm-starts* from
another run's checkpoint, on new data: the flag is `--from`, and the keyword `start`. A run that
began with a warm start is an *update*, and stays one when it is resumed. `Scope` says which options
may differ in either case.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fastrec.data.messages import spell_option
from fastrec.train import checkpoint as checkpoints
from fastrec.train.checkpoint import MANIFEST, VERSION, Checkpoint, ModelError
from fastrec.train.options import Option, Scope
from fastrec.train.settings import RunOptions


@dataclass(frozen=True)
class RunConfig:
    model: str  # its name in the registry
    declared: Sequence[Option]
    given: Mapping[str, Any]  # the caller's options, as they are stored
    options: Mapping[str, Any]  # the defaults, overlaid by the checkpoint's options, then `given`
    run: RunOptions
    device: torch.device
    checkpoint: Checkpoint | None = None
    resumes: bool = False  # whether `checkpoint` is this run's own
    fingerprint: Any = None  # of the data, once it has been read

    @property
    def warm_starts(self) -> bool:
        """Whether this call starts from another run's checkpoint."""
        return self.checkpoint is not None and not self.resumes

    @property
    def is_update(self) -> bool:
        """Whether the run began with a warm start, in this call or before it was interrupted."""
        if self.checkpoint and self.resumes:
            return self.checkpoint.config["online"]  # the stored name of `is_update`
        return self.warm_starts

    @property
    def in_place(self) -> bool:
        """Whether the run is to replace the model that it warm-starts from."""
        out, start = self.run.out, self.run.start
        return bool(out and start and Path(start).resolve() == Path(out).resolve())

    @property
    def split_seed(self) -> int:
        """The seed that decides which rows each split has."""
        return self.options.get("split_seed", self.options["seed"])

    def names(self, *scopes: Scope) -> set[str]:
        """Returns the names of the options that have one of these scopes."""
        return {option.name for option in self.declared if option.scope in scopes}


def resolve_config(
    model: str,
    declared: Sequence[Option],
    given: Mapping[str, Any],
    run: RunOptions,
    device: torch.device,
) -> RunConfig:
    """Reads the checkpoint to start from, if there is one, and settles every option's value."""
    stored = {option.name: option for option in declared if option.scope is not Scope.CALL}
    defaults = {name: x.default for name, x in stored.items() if x.default is not None}
    given = _as_json({name: value for name, value in given.items() if name in stored})
    checkpoint, resumes = _find_checkpoint(model, run)
    config = RunConfig(model, declared, given, {}, run, device, checkpoint, resumes)
    return dataclasses.replace(config, options=_as_json(defaults) | _inherited(config) | given)


def _find_checkpoint(model: str, run: RunOptions) -> tuple[Checkpoint | None, bool]:
    """Returns the checkpoint to start from, and whether it is to be resumed."""
    if run.out is not None and Path(run.out, MANIFEST).exists():
        if run.resume:
            return _read(model, Path(run.out)), True
        if not run.overwrite:
            raise ModelError(
                f"{Path(run.out)} already has a {MANIFEST}; give {spell_option('resume', True)} to "
                f"resume that run, {spell_option('overwrite', True)} to replace it, or another "
                "folder"
            )
    return (_read(model, Path(run.start)) if run.start else None), False


def _read(model: str, path: Path) -> Checkpoint:
    checkpoint = checkpoints.read(path)
    with checkpoint.reporting_damage():
        stored_model = checkpoint.config["model"]
    if stored_model != model:
        raise ModelError(f"the model in {path} is {stored_model}, not {model}")
    return checkpoint


def _inherited(config: RunConfig) -> dict[str, Any]:
    """Returns the options that the run takes over from its checkpoint."""
    if config.checkpoint is None:
        return {}
    stored = config.checkpoint.config["options"]
    # With `--from X --out X --resume`, the checkpoint in X is either this update's or still the old
    # model's. Only the data's fingerprint can tell, so until then it is treated as a warm start.
    if config.resumes and not config.in_place:
        return stored
    not_inherited = config.names(Scope.DATASET, Scope.STOPPING)
    may_change = not_inherited | config.names(Scope.TUNING)
    _check_unchanged(config.checkpoint, config.given, may_change, "new data cannot change that")
    return {name: value for name, value in stored.items() if name not in not_inherited}


def stored_options(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns a run's options, with the values that it chose for the automatic ones."""
    return checkpoint.config["settings"] | checkpoint.config["options"]


def _check_unchanged(
    checkpoint: Checkpoint, options: Mapping[str, Any], may_change: Collection[str], reason: str
) -> None:
    for name, value in options.items():
        stored = stored_options(checkpoint).get(name)
        if name not in may_change and value != stored:
            was = f"no {spell_option(name)}" if stored is None else spell_option(name, stored)
            raise ModelError(f"the model in {checkpoint.path} has {was}, not {value!r}; {reason}")


def bind_to_data(config: RunConfig, fingerprint: Callable[[int], Any]) -> RunConfig:
    """Records the data's fingerprint, and checks that a resumed run has its data and options.

    `fingerprint` computes it as a given format version does.
    """
    config = dataclasses.replace(config, fingerprint=fingerprint(VERSION))
    checkpoint = config.checkpoint
    if checkpoint is None or not config.resumes:
        return config
    version = checkpoint.config.get("data_version", VERSION)
    comparable = config.fingerprint if version == VERSION else fingerprint(version)
    same_data = checkpoint.config["data"] == comparable
    if config.in_place and config.run.overwrite and not (same_data and config.is_update):
        # `--from X --out X` was stopped before its first save, so X still holds the old model.
        return dataclasses.replace(config, resumes=False)
    resume = spell_option("resume", True)
    if not same_data:
        raise ModelError(
            f"the run in {checkpoint.path} had other data; repeat its command with {resume}, or "
            f"learn from new data with {spell_option('start')}, and "
            f"{spell_option('overwrite', True)} or another {spell_option('out')}"
        )
    may_change = config.names(Scope.STOPPING)
    _check_unchanged(checkpoint, config.options, may_change, f"{resume} needs the same")
    return config


def default_to_one_epoch(config: RunConfig) -> RunConfig:
    """Limits a run without validation rows to one epoch, unless epochs are given or resumed."""
    if "epochs" in config.given or (config.resumes and not config.in_place):
        return config
    return dataclasses.replace(config, options={**config.options, "epochs": 1})


def notes_on_unused_options(config: RunConfig, given: Mapping[str, Any]) -> list[str]:
    """Returns a note for each given option that another option leaves without effect."""
    values = {**config.options, **given}
    return [
        f"{spell_option(option.name)} has no effect {reason}"
        for option in config.declared
        if option.name in given
        for condition in option.no_effect
        if (reason := condition.describe(values))
    ]


def _as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns options as they are read back from a checkpoint, so that the two compare equal."""

    def encode(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else list(value)

    return json.loads(json.dumps(options, default=encode))
