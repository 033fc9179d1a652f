"""DeepCoNN's task: from a file of reviews to a scored model, for each seed's split."""

import copy
import dataclasses
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fastrec.data.messages import plural, spell_option
from fastrec.data.options import FileOptions, ReviewColumns, SplitOptions, listed_names
from fastrec.data.reviews import Reviews
from fastrec.data.reviews.library import Library
from fastrec.data.reviews.vectors import require_gensim
from fastrec.data.synthetic import synthetic_reviews
from fastrec.models import DeepCoNN
from fastrec.train.callbacks import Watcher
from fastrec.train.checkpoint import Checkpoint, ModelError
from fastrec.train.checkpoint.checkpointer import TaskContents
from fastrec.train.checkpoint.state import RowMap
from fastrec.train.config import RunConfig
from fastrec.train.deepconn.biases import apply_blend, fit_blend
from fastrec.train.deepconn.build import build_model
from fastrec.train.deepconn.experiment import Experiment
from fastrec.train.deepconn.model import ReviewModel, as_reviews
from fastrec.train.deepconn.options import REVIEW_OPTIONS
from fastrec.train.deepconn.scores import pool
from fastrec.train.loop import Tensors, Trainer
from fastrec.train.options import SettingError, StrPath, from_options, options_of
from fastrec.train.settings import DeepConnSettings
from fastrec.train.task import Evaluation, Report, Sources, Splits, Trial


class ReviewInputs(NamedTuple):
    reviews: Reviews
    validation: Reviews | None
    test: Reviews | None
    header: list[str] | None  # the column names given to a file without any
    known: Library | None  # the checkpoint's reviews
    vectors: StrPath | Tensor | None  # the checkpoint's word vectors, or a file of them


class DeepConnTask:
    """Makes a trial of each seed's split."""

    options = (*REVIEW_OPTIONS, *options_of(DeepConnSettings))

    def read(self, sources: Sources, config: RunConfig) -> ReviewInputs:
        _check_combination(config)
        columns = from_options(ReviewColumns, config.options)
        files = from_options(FileOptions, config.options)
        known, vectors, header = None, config.options.get("vectors"), None
        reading: dict[str, Any] = {"files": files}
        if config.checkpoint:
            known, vectors = _stored_library_and_vectors(config.checkpoint)
            header = config.checkpoint.config.get("columns")
            reading |= {"remembered": header, "spelling": known.spelling}
        elif not vectors:
            require_gensim()  # before the reviews, which can take minutes to read
        if files.columns:
            header = listed_names(files.columns)
        if sources.data is None:
            reviews = synthetic_reviews(seed=config.split_seed)
        else:
            reviews = as_reviews(sources.data, columns, time=config.options.get("time"), **reading)
        validation, test = (
            None if source is None else as_reviews(source, columns, **reading)
            for source in (sources.validation, sources.test)
        )
        return ReviewInputs(reviews, validation, test, header, known, vectors)

    def fingerprint(self, inputs: ReviewInputs, version: int) -> list[int | None]:
        parts = inputs.reviews, inputs.validation, inputs.test
        return [None if part is None else _digest(part, version) for part in parts]

    def prepare_trials(self, inputs: ReviewInputs, config: RunConfig) -> Iterator["DeepConnTrial"]:
        known = inputs.known
        for seed in _seeds(config):
            experiment = Experiment(
                inputs.reviews,
                from_options(DeepConnSettings, config.options),
                seed=seed,
                split_seed=config.options.get("split_seed"),
                test=inputs.test,
                vectors=inputs.vectors,
                device=config.device,
                validation=inputs.validation,
                split=from_options(SplitOptions, config.options),
                known=known if config.is_update else None,
            )
            corpus = experiment.corpus
            if known and not config.is_update and corpus.reviews != known.reviews:
                raise ModelError(
                    f"the run in {config.run.out} had other data: its rows were split differently"
                )
            splits = Splits(
                corpus.train,
                corpus.validation,
                corpus.test,
                inputs.reviews.description,
                inputs.reviews.columns,
                inputs.reviews.notes,
            )
            lines = splits.describe(_describe(experiment))
            yield DeepConnTrial(experiment, seed, splits, lines, inputs.header)

    def reuse(self, trial: Trial, config: RunConfig) -> "DeepConnTrial":
        assert isinstance(trial, DeepConnTrial)
        seed = config.options["seed"]
        return dataclasses.replace(trial, experiment=trial.experiment.with_seed(seed), seed=seed)

    def merge_reports(self, reports: Sequence[Report]) -> Report:
        """Lists every trial's scores in `splits`, and pools the first variant's over the seeds."""
        by_seed: dict[int, Report] = {}
        for report in reports:
            if report["seed"] not in by_seed:
                split = {key: report[key] for key in ("seed", "mean", "baseline", "paper", "test")}
                by_seed[report["seed"]] = split | {"variants": {}}
            scores = {"paper": report["paper"], "test": report["test"]}
            by_seed[report["seed"]]["variants"][report["settings"]["variant"]] = scores
        splits = list(by_seed.values())
        pooled = {
            key: pool([split[key] for split in splits])
            for key in ("test", "paper", "mean", "baseline")
        }
        return reports[0] | pooled | {"splits": splits}

    def load(self, checkpoint: Checkpoint, device: torch.device, watcher: Watcher) -> ReviewModel:
        library, vectors = _stored_library_and_vectors(checkpoint)
        stored = checkpoint.config
        with checkpoint.reporting_damage():
            module = build_model(
                library, vectors, from_options(DeepConnSettings, stored["options"])
            )
            module.load_state_dict(checkpoint.files["weights"])
            if module.biases:
                apply_blend(module, checkpoint.files["blend"])
        columns = from_options(ReviewColumns, stored["options"])
        module = module.to(device).eval()
        return ReviewModel(
            stored["model"], module, library, columns, stored.get("columns"), watcher
        )


@dataclass(frozen=True)
class DeepConnTrial:
    experiment: Experiment
    seed: int
    splits: Splits
    introduction: Sequence[str]
    header: list[str] | None

    def build(self, config: RunConfig) -> Trainer:
        return self.experiment.build(
            variant=config.options["variant"], epochs=config.options["epochs"]
        )

    def row_maps(self, model: nn.Module, old_weights: Tensors) -> dict[str, RowMap]:
        """New users, items and words are appended, and start as they do in a new model."""
        row_maps = {}
        for name, weight in model.state_dict().items():
            if weight.dim() and len(weight) > len(old_weights[name]):
                rows = torch.arange(len(weight))
                row_maps[name] = RowMap(source=rows, is_old=rows < len(old_weights[name]))
        return row_maps

    def checkpoint_contents(self) -> TaskContents:
        return TaskContents(
            config={"columns": self.header},
            files={"reviews.json": self.experiment.corpus.stored()},
            derived_tensors=self._blend if self.experiment.settings.biases else None,
        )

    def _blend(self, trainer: Trainer) -> dict[str, Tensors]:
        """Fits the blend for the weights that are being saved, which are stored without it."""
        model = trainer.model
        assert isinstance(model, DeepCoNN)
        # The copy shares tensors that are neither weights nor buffers, such as initial vectors.
        shared = {id(x): x for x in vars(model).values() if isinstance(x, Tensor)}
        best = copy.deepcopy(model, shared)
        best.load_state_dict(trainer.best_weights or model.state_dict())
        experiment = self.experiment
        return {"blend": fit_blend(best, experiment.bias_model, experiment.corpus.validation)}

    def evaluate(self, trainer: Trainer, config: RunConfig) -> Evaluation:
        module, experiment = trainer.model, self.experiment
        assert isinstance(module, DeepCoNN)
        report = {**experiment.blend_and_score(module), **experiment.baselines(), "task": "ratings"}
        columns = from_options(ReviewColumns, config.options)
        model = ReviewModel(config.model, module.eval(), experiment.corpus, columns, self.header)
        return Evaluation(model, report)


def _seeds(config: RunConfig) -> range:
    first = config.options["seed"]
    return range(first, first + config.options.get("seeds", 1))


def _check_combination(config: RunConfig) -> None:
    has_several = config.options["variant"] == "all" or len(_seeds(config)) > 1
    if has_several and (config.run.out is not None or config.checkpoint):
        raise SettingError(
            f"{spell_option('out')} and {spell_option('start')} are for one model, not "
            f"{spell_option('seeds')} or {spell_option('variant', 'all')}"
        )
    if config.run.start and "vectors" in config.given:
        raise SettingError(
            f"{spell_option('vectors')} cannot replace those of the model that "
            f"{spell_option('start')} names"
        )


def _describe(experiment: Experiment) -> str:
    corpus = experiment.corpus
    return (
        f" (seed {experiment.seed}, {plural(corpus.duplicate_count, 'repeated row')} left out); "
        f"{plural(len(corpus.users), 'user')}, {plural(len(corpus.items), 'item')}; "
        f"{plural(len(corpus.vocabulary) - 1, 'word')}, {experiment.matched:,} with a vector"
    )


def _digest(reviews: Reviews, version: int) -> int:
    """Returns a checksum of all that decides what is trained on. Version 1 left out the times."""
    digest = zlib.crc32(reviews.ratings.tobytes())
    for row in zip(reviews.users, reviews.items, reviews.texts, strict=True):
        digest = zlib.crc32(ascii(row).encode(), digest)
    if version > 1 and reviews.times is not None:
        digest = zlib.crc32(reviews.times.tobytes(), digest)
    return digest


def _stored_library_and_vectors(checkpoint: Checkpoint) -> tuple[Library, Tensor]:
    """Returns a checkpoint's reviews and word vectors. TF-IDF has no vectors, and gets zeros."""
    with checkpoint.reporting_damage():
        length = checkpoint.config["options"]["length"]
        library = Library.restored(checkpoint.files["reviews"], length)
        for name, weight in checkpoint.files["weights"].items():
            if name.endswith("embedding.weight"):
                return library, weight.clone()  # a view would keep the whole file mapped in memory
        return library, torch.zeros(len(library.vocabulary), 1)
