"""The task of tabular models: from a file of clicks or ratings to a scored model."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from fastrec.data.messages import plural, spell_option
from fastrec.data.options import ColumnOptions, FileOptions, SplitOptions
from fastrec.data.rows import WeightedRows
from fastrec.data.synthetic import synthetic_clicks
from fastrec.data.tabular.encoded import EncodedData
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.nn import FieldEmbedding
from fastrec.train import pretraining
from fastrec.train.callbacks import Watcher
from fastrec.train.checkpoint import Checkpoint, migration
from fastrec.train.checkpoint.checkpointer import TaskContents
from fastrec.train.checkpoint.state import RowMap
from fastrec.train.config import RunConfig, stored_options
from fastrec.train.loop import Tensors, Trainer
from fastrec.train.memory import build_with_memory_check
from fastrec.train.options import Option, Scope, from_options, options_of
from fastrec.train.settings import FILE_OPTIONS, SPLIT_OPTIONS, TabularSettings
from fastrec.train.tabular import defaults
from fastrec.train.tabular.baseline import Baseline, fit_linear
from fastrec.train.tabular.build import (
    ModelClass,
    build_model,
    build_trainer,
    linear_term,
    start_from_linear,
)
from fastrec.train.tabular.model import TabularModel
from fastrec.train.tabular.options import COLUMN_OPTIONS
from fastrec.train.task import Evaluation, Report, Sources, Splits, Trial

if TYPE_CHECKING:
    from fastrec.data.io.dataset import Dataset


@dataclass(frozen=True)
class TabularInputs:
    datasets: Sequence["Dataset | None"]  # in the order of `Sources`; empty for synthetic data
    saved_encoding: FeatureEncoding | None  # the checkpoint's


@dataclass(frozen=True)
class TabularTask:
    """Trains a model on fields of ids: a classifier for clicks, or a regressor for ratings.

    The model is `model_class(sizes, widths=, mode=, sparse=, initial_bias=)`, with a further
    keyword for each field that `settings_class` adds to `TabularSettings`. It keeps its ids'
    weights in `FieldEmbedding`s, and maps `(ids, values=None, widths=None)` to outputs `[B]`.
    If it has a table called `linear`, that is its linear term. `recipe` gives its defaults.
    """

    model_class: ModelClass
    settings_class: type[TabularSettings]
    recipe: defaults.Recipe = defaults.factorization
    unused: Collection[str] = ()  # settings that mean nothing for this model, and so are refused

    @property
    def options(self) -> Sequence[Option]:
        settings = [x for x in options_of(self.settings_class) if x.name not in self.unused]
        return (*FILE_OPTIONS, *COLUMN_OPTIONS, *SPLIT_OPTIONS, *settings)

    def read(self, sources: Sources, config: RunConfig) -> TabularInputs:
        saved_encoding = _stored_encoding(config.checkpoint) if config.checkpoint else None
        if sources.data is None:
            return TabularInputs([], saved_encoding)
        from fastrec.data.tabular.prepare import read_datasets  # synthetic rows need no Arrow

        datasets = read_datasets(
            sources,
            from_options(FileOptions, config.options),
            from_options(ColumnOptions, config.options),
            from_options(SplitOptions, config.options),
            saved_encoding,
            made_encoding=config.resumes and not (config.is_update or config.in_place),
        )
        return TabularInputs(datasets, saved_encoding)

    def fingerprint(self, inputs: TabularInputs, version: int) -> list[Any]:
        return [None if x is None else _digest(x, version) for x in inputs.datasets]

    def prepare_trials(self, inputs: TabularInputs, config: RunConfig) -> list["TabularTrial"]:
        if inputs.datasets:
            from fastrec.data.tabular.prepare import prepare  # synthetic rows need no Arrow

            data = prepare(
                inputs.datasets,
                from_options(ColumnOptions, config.options),
                from_options(SplitOptions, config.options),
                config.split_seed,
                saved_encoding=inputs.saved_encoding,
                is_update=config.is_update,
                resumes=config.resumes,
            )
        else:
            data = synthetic_clicks(seed=config.split_seed)
        old_sizes = None
        if inputs.saved_encoding and config.warm_starts:
            old_sizes = [field.size for field in inputs.saved_encoding.fields]
        baseline = functools.cache(functools.partial(fit_linear, data, config.device))
        return [TabularTrial(self, data, config.options["seed"], old_sizes, baseline)]

    def reuse(self, trial: Trial, config: RunConfig) -> "TabularTrial":
        assert isinstance(trial, TabularTrial)
        return dataclasses.replace(trial, task=self, seed=config.options["seed"])

    def merge_reports(self, reports: Sequence[Report]) -> Report:
        [report] = reports
        return report

    def load(self, checkpoint: Checkpoint, device: torch.device, watcher: Watcher) -> TabularModel:
        encoding = _stored_encoding(checkpoint)
        with checkpoint.reporting_damage():
            settings = from_options(self.settings_class, stored_options(checkpoint))
            module = build_model(self.model_class, encoding, settings)
            module.load_state_dict(checkpoint.files["weights"])
        kind = checkpoint.config["model"]
        return TabularModel(kind, settings, encoding, module.to(device).eval(), watcher)


@dataclass(frozen=True)
class TabularTrial:
    task: TabularTask
    data: EncodedData
    seed: int
    old_sizes: Sequence[int] | None  # each field's number of ids before a warm start
    baseline: Callable[[], Baseline]  # fits it once for all the trials that share `data`

    @property
    def splits(self) -> Splits:
        data = self.data
        return Splits(
            data.train, data.validation, data.test, data.description, data.columns, data.notes
        )

    @property
    def introduction(self) -> list[str]:
        detail = f"; {plural(len(self.data.sizes), 'field')}"
        if self.old_sizes is not None:
            detail += f"; {plural(sum(self.data.sizes) - sum(self.old_sizes), 'new value')}"
        return self.splits.describe(detail)

    def build(self, config: RunConfig) -> Trainer:
        data, checkpoint = self.data, pretraining.own_checkpoint(config)
        options = {**self._chosen_before(config, checkpoint), **config.options}
        if "batch_norm" in config.names(Scope.MODEL) and not checkpoint:
            options["batch_norm"] = defaults.choose_batch_norm(options, data.is_ragged)
        automatic = defaults.automatic_options(
            self.task.recipe, len(data.train), options, config.is_update
        )
        settings = from_options(self.task.settings_class, automatic | options)
        model = self._build_model(settings, config.device)
        fallback = None
        if not checkpoint and settings.linear_start and linear_term(model) is not None:
            baseline = self.baseline()
            fallback = start_from_linear(model, baseline.model, len(data.validation) > 0)
            if baseline.l2 is not None and "linear_l2" not in options:
                settings = dataclasses.replace(settings, linear_l2=baseline.l2)
        share = defaults.layer_rate_share(options, config.is_update)
        trainer = build_trainer(
            model, data.encoding, settings, data.negative_share, data.unseen_ids, share
        )
        return dataclasses.replace(trainer, fallback=fallback, is_update=config.is_update)

    def _chosen_before(self, config: RunConfig, checkpoint: Checkpoint | None) -> dict[str, Any]:
        """Returns the automatic values that stay: all on resuming, and else the model's shape."""
        if checkpoint is None:
            return {}
        chosen = checkpoint.config["settings"]
        if config.resumes:
            return {"batch_size": migration.earlier_batch_size(len(self.data.train)), **chosen}
        return {name: chosen[name] for name in config.names(Scope.MODEL) & chosen.keys()}

    def _build_model(self, settings: TabularSettings, device: torch.device) -> nn.Module:
        sizes = [spell_option(name) for name in ("dim", "hidden") if hasattr(settings, name)]
        lower = f"lower {' or '.join(sizes)}, " if sizes else ""
        torch.manual_seed(self.seed)
        return build_with_memory_check(
            lambda: build_model(self.task.model_class, self.data.encoding, settings),
            device,
            hint=f"{lower}raise {spell_option('min_count')}, or leave columns out with "
            f"{spell_option('ignore')}",
        )

    def row_maps(self, model: nn.Module, old_weights: Tensors) -> dict[str, RowMap]:
        """Copies each new id's row from the id that its value mapped to, so no score changes."""
        assert self.old_sizes is not None
        old_ids = self.data.previous_ids  # by field, for each present id
        old_offsets = np.cumsum([0, *self.old_sizes[:-1]])
        source = [offset + ids for offset, ids in zip(old_offsets, old_ids, strict=True)]
        is_old = [ids == np.arange(len(ids)) for ids in old_ids]
        row_map = RowMap(
            torch.from_numpy(np.concatenate(source)), torch.from_numpy(np.concatenate(is_old))
        )
        return {
            f"{name}.weight": row_map
            for name, module in model.named_modules()
            if isinstance(module, FieldEmbedding)
        }

    def checkpoint_contents(self) -> TaskContents:
        encoding, arrays = self.data.encoding.stored()
        vocabulary = {
            name: torch.from_numpy(np.require(array, requirements="W"))
            for name, array in arrays.items()
        }
        return TaskContents({"encoding": encoding}, {"vocabulary.safetensors": vocabulary})

    def evaluate(self, trainer: Trainer, config: RunConfig) -> Evaluation:
        encoding = self.data.encoding
        scores, notes = trainer.group.run_on_main(lambda: self._score(trainer))
        assert isinstance(trainer.settings, TabularSettings)
        model = TabularModel(config.model, trainer.settings, encoding, trainer.model.eval())
        report = {"task": encoding.label.task, "unseen": self.data.oov_rates, **scores}
        if isinstance(self.splits.parts[self.splits.scored_part], WeightedRows):
            report["weight"] = config.options["weight"]
        return Evaluation(model, report, notes)

    def _score(self, trainer: Trainer) -> tuple[Report, list[str]]:
        """Scores the model and the linear baseline. If some of the rows repeat training rows, it
        also scores them on the others alone, and returns notes that say so."""
        data, part = self.data, self.splits.scored_part
        rows = self.splits.parts[part]
        baseline = self.baseline()
        report: Report = {"test": trainer.scores(rows), "baseline": baseline.scores(rows)}
        overlaps = {name: find() for name, find in data.overlap_finders.items()}
        overlap = overlaps.get(part)
        if overlap and overlap.share:
            report["repeats"] = {
                "share": overlap.share,
                "new_rows": int(overlap.is_new.sum()),
                "test": trainer.scores(rows, overlap.is_new),
                "baseline": baseline.scores(rows, overlap.is_new),
            }
        notes = [note for name, found in overlaps.items() for note in found.notes(name)]
        return report, notes


def _stored_encoding(checkpoint: Checkpoint) -> FeatureEncoding:
    with checkpoint.reporting_damage():
        arrays = {name: tensor.numpy() for name, tensor in checkpoint.files["vocabulary"].items()}
        return FeatureEncoding.restored(checkpoint.config["encoding"], arrays)


def _digest(dataset: "Dataset", version: int) -> Any:
    if version == 1:
        from fastrec.data.tabular import version_1  # needs Arrow

        return version_1.digest(dataset)
    return dataset.digest
