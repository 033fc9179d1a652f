"""`train` and `load`, which the command line calls, and the steps that `compare` shares."""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from torch import nn

from fastrec import backend
from fastrec.data.messages import spell_option
from fastrec.train import checkpoint as checkpoints
from fastrec.train import pretraining, variants
from fastrec.train.callbacks import Watcher
from fastrec.train.checkpoint import ModelError, Writer, state
from fastrec.train.checkpoint.checkpointer import Checkpointer, locked_writer
from fastrec.train.config import (
    RunConfig,
    bind_to_data,
    default_to_one_epoch,
    notes_on_unused_options,
    resolve_config,
)
from fastrec.train.distributed import ProcessGroup, find_device
from fastrec.train.inference import preserving_rng_state
from fastrec.train.loop import Trainer
from fastrec.train.options import SettingError, StrPath, from_options, parse_options
from fastrec.train.registry import MODELS, ModelSpec, TrainOptions, find_model
from fastrec.train.settings import RunOptions
from fastrec.train.task import Evaluation, Report, Sources, Task, TrainedModel, Trial


@dataclass(frozen=True)
class Result:
    """`model` is like what `load` returns. `report` is what `--json` prints."""

    model: Any
    report: Report


def train(
    model: str,
    data: Any = None,
    *,
    validation: Any = None,
    test: Any = None,
    watcher: Watcher | None = None,
    **options: Unpack[TrainOptions],
) -> Result:
    """Trains a model, such as `"pnn"`, `"fm"` or `"deepconn"`, as `fastrec train` does.

    Data is one or more paths, a frame, a dictionary of columns, or a pair of an array and its
    labels; without any, it is synthetic. The options are the command's, with `start` for `--from`.
    One that the model does not have raises `TypeError`.

    >>> rows = {"colour": ["red", "blue"] * 100, "bought": [1, 0] * 100}
    >>> result = train("fm", rows, label="bought")
    >>> result.report["test"]["auc"]
    1.0
    """
    spec = find_model(model)
    given = parse_options(model, spec.options, {"validation": validation, "test": test, **options})
    if data is None:
        refuse_data_options(spec, given)
    run = from_options(RunOptions, given)
    device = find_device(run.device)
    group = ProcessGroup.join(device)
    if watcher is None or not group.is_main:
        watcher = Watcher()
    inputs = [data, *(given.get(option.name) for option in spec.options if option.is_input)]

    with locked_writer(run.out, inputs, group) as writer, preserving_rng_state(device):
        config = resolve_config(model, spec.options, given, run, device)
        _say(watcher, notes_on_unused_options(config, given))

        # Load: read, split and encode the data. For tabular data, see `data.tabular.prepare`.
        config, trials = load_data(spec.task, Sources(data, validation, test), config, group)

        # Build, fit and evaluate. Only DeepCoNN can have more than one split or variant.
        first_model, reports = None, []
        for trial in trials:
            configs = variants.each_variant(variants.with_options(config, seed=trial.seed))
            for outcome in train_each(trial, configs, group, watcher, writer):
                reports.append(outcome.report)
                if first_model is None:
                    first_model = outcome.model
    return Result(first_model, spec.task.merge_reports(reports))


def load(path: StrPath, device: str = "cpu", watcher: Watcher | None = None) -> TrainedModel:
    """Loads the model in a folder that `train` wrote. No code in the folder is run.

    The result is a `TabularModel`, or for DeepCoNN a `ReviewModel`.
    """
    target, watcher = find_device(device), watcher or Watcher()
    checkpoint = checkpoints.read(Path(path), skip=("latest", "optimizer"))
    with checkpoint.reporting_damage():
        if pretraining.is_pretraining(checkpoint):
            checkpoint = pretraining.first_model(checkpoint)
            title = MODELS[checkpoint.config["model"]].title
            watcher.say(f"{path} holds only the {title} that its model is to start from")
        spec, finished = MODELS[checkpoint.config["model"]], checkpoint.config["finished"]
    if not finished:
        watcher.say(f"{path}: its training has not finished; these are its best weights so far")
    with preserving_rng_state(target):  # a module is built with random weights
        return spec.task.load(checkpoint, target, watcher)


def refuse_data_options(spec: ModelSpec, given: Mapping[str, Any]) -> None:
    for option in spec.options:
        if option.needs_data and option.name in given:
            raise SettingError(f"{spell_option(option.name)} needs DATA to train on")


def _say(watcher: Watcher, lines: Iterable[str]) -> None:
    for line in lines:
        watcher.say(line)


def load_data(
    task: Task[Any], sources: Sources, config: RunConfig, group: ProcessGroup
) -> tuple[RunConfig, Iterable[Trial]]:
    """Reads the data, checks it against the checkpoint and the other processes, and encodes it.

    The parsed files are freed on return, before training needs the memory.
    """
    inputs = task.read(sources, config)
    config = bind_to_data(config, lambda version: task.fingerprint(inputs, version))
    progress = config.checkpoint.config["progress"] if config.checkpoint else None
    if not group.all_equal((config.fingerprint, config.options, progress)):
        raise ModelError("the processes differ in their data, options or saved model")
    return config, task.prepare_trials(inputs, config)


class Outcome(NamedTuple):
    model: TrainedModel
    report: Report
    seconds: float  # to build and fit the model, with any pre-training


def train_each(
    trial: Trial,
    configs: Sequence[RunConfig],
    group: ProcessGroup,
    watcher: Watcher,
    writer: Writer | None = None,
) -> Iterator[Outcome]:
    """Trains and scores a model for each configuration, all on the rows that `trial` encoded."""
    _say(watcher, trial.introduction)
    for number, config in enumerate(configs, 1):
        if len(configs) > 1:
            name = variants.title(config.model, config.options)
            watcher.say(f"{name}, seed {config.options['seed']} ({number} of {len(configs)})")
        trial = MODELS[config.model].task.reuse(trial, config)
        started = time.perf_counter()
        trainer = _fit_trial(trial, config, group, watcher, writer)
        seconds = time.perf_counter() - started
        evaluation = trial.evaluate(trainer, config)
        if number == 1:  # The notes are on the rows, which are the same for all.
            _say(watcher, evaluation.notes)
        yield Outcome(evaluation.model, _report(trainer, trial, config, evaluation), seconds)
        del trainer, evaluation  # frees their memory for the next model


def _fit_trial(
    trial: Trial,
    config: RunConfig,
    group: ProcessGroup,
    watcher: Watcher,
    writer: Writer | None,
) -> Trainer:
    """Builds the trial's model, restores or pre-trains its weights, and fits it."""
    spec, first_model = MODELS[config.model], None
    if not len(trial.splits.validation):
        config = default_to_one_epoch(config)
    if spec.pretraining and (
        not config.checkpoint or pretraining.is_pretraining(config.checkpoint)
    ):
        first_model = _pretrain(spec.pretraining, trial, config, group, watcher, writer)
        watcher.say(f"training the {spec.title}")
    trainer = _build(trial, config, group)
    if spec.pretraining and first_model is not None:
        spec.pretraining.transfer(trainer.model, first_model)
        trainer.ema.reset()
        del first_model  # frees its weights
    else:
        _restore(trainer, trial, config, watcher)
    _fit(trainer, trial, config, watcher, writer, spec.title)
    if not trainer.progress.kept_epoch:
        watcher.say("no epoch was clearly better than the linear model, so its weights are kept")
    return trainer


def _pretrain(
    plan: pretraining.Pretraining,
    trial: Trial,
    config: RunConfig,
    group: ProcessGroup,
    watcher: Watcher,
    writer: Writer | None,
) -> nn.Module:
    """Trains the model that the trial's own is to start from, on the same rows."""
    spec = MODELS[plan.model]
    if config.warm_starts:
        raise ModelError(
            f"the run in {config.run.start} has trained only the {spec.title} that its model is "
            f"to start from; finish it with {spell_option('resume', True)} first"
        )
    watcher.say(f"training the {spec.title} that the {MODELS[config.model].title} starts from")
    first = plan.config(config, spec.options)
    if not len(trial.splits.validation):
        first = default_to_one_epoch(first)
    trial = spec.task.reuse(trial, first)
    trainer = _build(trial, first, group)
    _restore(trainer, trial, first, watcher)
    _fit(trainer, trial, config, watcher, writer, spec.title, first)
    trainer.optimizer.zero_grad()
    return trainer.model


def _build(trial: Trial, config: RunConfig, group: ProcessGroup) -> Trainer:
    bfloat16 = config.options["bfloat16"]
    return dataclasses.replace(trial.build(config), seed=trial.seed, bfloat16=bfloat16, group=group)


def _restore(trainer: Trainer, trial: Trial, config: RunConfig, watcher: Watcher) -> None:
    """Resumes or warm-starts from the run's checkpoint, if it has one."""
    checkpoint = config.checkpoint
    if checkpoint is None:
        return
    with checkpoint.reporting_damage():
        if config.resumes:
            state.resume(trainer, checkpoint)
        else:
            row_maps = trial.row_maps(trainer.model, checkpoint.files["weights"])
            state.warm_start(trainer, checkpoint, row_maps)
    if config.resumes:
        watcher.say(f"resuming at row {trainer.progress.done:,} of epoch {trainer.progress.epoch}")


def _fit(
    trainer: Trainer,
    trial: Trial,
    config: RunConfig,
    watcher: Watcher,
    writer: Writer | None,
    title: str,
    first: RunConfig | None = None,
) -> None:
    """Runs the training loop, with checkpoints if the run has a folder.

    During pre-training, `first` is the configuration of the model that is being trained.
    """
    splits = trial.splits
    if config.run.out is None:
        trainer.fit(splits.train, splits.validation, watcher)
        return
    contents = trial.checkpoint_contents()
    if first:
        contents = pretraining.marked_as_pretraining(contents, first)
    checkpointer = Checkpointer(writer, config, contents, title)
    with checkpointer.handling_signals():
        trainer.fit(splits.train, splits.validation, watcher, checkpointer)
    checkpointer.write_history(trainer.progress, with_curve=True)


def _report(trainer: Trainer, trial: Trial, config: RunConfig, evaluation: Evaluation) -> Report:
    splits = trial.splits
    # Timings are left out, so that the same command gives the same report.
    history = [
        {key: value for key, value in record.items() if key != "seconds"}
        for record in trainer.progress.history
    ]
    return {
        "model": config.model,
        "data": splits.description,
        "seed": trial.seed,
        "backend": backend.describe(
            [trainer.device.index] if trainer.device.type == "cuda" else []
        ),
        "columns": splits.columns,
        "notes": [*splits.notes, *evaluation.notes],
        "rows": {name: len(rows) for name, rows in splits.parts.items()},
        "scored": splits.scored_part,
        "settings": dataclasses.asdict(trainer.settings),
        "history": history,
        "best_epoch": trainer.progress.kept_epoch,
        "out": None if config.run.out is None else str(Path(config.run.out)),
        **evaluation.report,
    }
