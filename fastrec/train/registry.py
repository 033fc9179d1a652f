"""The models that `train` and the command line know.

To add a tabular model, write its `nn.Module` as `TabularTask` describes. Then, in this file,
declare its settings, add it to `MODELS`, and name any new option in `TrainOptions`.
"""

# ruff: noqa: RUF009 (`setting` returns a `dataclasses.field`, not a shared default)

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import torch

from fastrec import models
from fastrec.data.options import DateOrder, DecimalMark
from fastrec.train.deepconn.task import DeepConnTask
from fastrec.train.options import Option, SettingError, StrPath, When, Widths, setting
from fastrec.train.pretraining import Pretraining
from fastrec.train.settings import (
    COMMON_OPTIONS,
    EMBEDDING_SIZE,
    LAYER_WIDTH,
    NON_NEGATIVE,
    TabularSettings,
    Variant,
    dropout_setting,
)
from fastrec.train.tabular import defaults
from fastrec.train.tabular.build import start_from_fm
from fastrec.train.tabular.task import TabularTask
from fastrec.train.task import Task

Product = Literal["inner", "outer", "both", "pair", "kernel"]


@dataclass(frozen=True)
class ModelSpec:
    """One model of the registry."""

    title: str  # in tables of scores and on the learning curve
    summary: str  # in --help
    task: Task[Any]
    pretraining: Pretraining | None = None

    @property
    def options(self) -> tuple[Option, ...]:
        """Every option that the model takes. Any other is refused."""
        return (*self.task.options, *COMMON_OPTIONS)


@dataclass(frozen=True, kw_only=True)
class FmSettings(TabularSettings):
    dim: int = setting(16, "Embedding size.", range=EMBEDDING_SIZE)


@dataclass(frozen=True, kw_only=True)
class FfmSettings(FmSettings):
    dim: int = 4


@dataclass(frozen=True, kw_only=True)
class DeepFmSettings(FmSettings):
    hidden: Widths = setting((128, 128), "Widths of the hidden layers.", range=LAYER_WIDTH)
    dropout: float = dropout_setting(0.2)
    batch_norm: bool = setting(
        True,
        "Use batch norm in each hidden layer.",
        automatic="on, except with lists of very uneven lengths or batches under 16 rows",
    )


@dataclass(frozen=True, kw_only=True)
class FnnSettings(DeepFmSettings):
    linear: bool = setting(
        False,
        "Add a linear term to the network's output, which the paper's model lacks.",
        automatic="on with a linear start",
    )


@dataclass(frozen=True, kw_only=True)
class PnnSettings(FnnSettings):
    product: Product = setting("inner", "The kind of product layer.")
    inner_scale: float = setting(
        1.0,
        "Initial scale of the inner product term. At 0, it has no gradient and stays off.",
        range=NON_NEGATIVE,
        no_effect=(When("product", ("outer", "pair", "kernel")),),
    )


MODELS: dict[str, ModelSpec] = {
    "pnn": ModelSpec(
        "PNN",
        "Predict clicks or ratings with a product-based neural network.",
        TabularTask(models.PNN, PnnSettings, defaults.network),
    ),
    "lr": ModelSpec(
        "LR",
        "Predict clicks with logistic regression, or ratings with linear regression.",
        TabularTask(models.LR, TabularSettings, defaults.linear, unused=("l2", "weight_decay")),
    ),
    "fm": ModelSpec(
        "FM",
        "Predict clicks or ratings with a factorization machine.",
        TabularTask(models.FM, FmSettings),
    ),
    "ffm": ModelSpec(
        "FFM",
        "Predict clicks or ratings with a field-aware factorization machine.",
        TabularTask(models.FFM, FfmSettings),
    ),
    "deepfm": ModelSpec(
        "DeepFM",
        "Predict clicks or ratings with a factorization machine and an MLP.",
        TabularTask(models.DeepFM, DeepFmSettings, defaults.network),
    ),
    "fnn": ModelSpec(
        "FNN",
        "Predict clicks or ratings with an MLP on embeddings that start from a factorization "
        "machine's. That is trained first, with --dim and otherwise its own defaults.",
        TabularTask(models.FNN, FnnSettings, defaults.network),
        Pretraining("fm", shared=("dim",), transfer=start_from_fm),
    ),
    "deepconn": ModelSpec(
        "DeepCoNN",
        "Predict ratings from review text with DeepCoNN. DATA is Amazon's or Yelp's reviews, or "
        "any file of users, items, ratings and texts.",
        DeepConnTask(),
    ),
}


def find_model(name: str) -> ModelSpec:
    if name not in MODELS:
        raise SettingError(f"the model is {name!r}; expected one of {', '.join(MODELS)}")
    return MODELS[name]


class TrainOptions(TypedDict, total=False):
    """The keywords of `train`, for editors and type checkers. None stands for the default.

    tests/train/test_options.py holds the names and types to the declarations.
    """

    # Files
    columns: str | Sequence[str] | None
    encoding: str | None
    list_separator: str | None
    decimal: DecimalMark | None
    date_order: DateOrder | None
    # The split
    split: Literal["random", "time", "end"] | None
    time: str | None
    test_share: float | None
    validation_share: float | None
    split_seed: int | None
    # Tabular data
    label: str | int | None
    positive: str | int | None
    task: Literal["clicks", "ratings"] | None
    ignore: str | Sequence[str] | None
    numeric: str | Sequence[str] | None
    categorical: str | Sequence[str] | None
    multi: str | Sequence[str] | None
    min_count: int | None
    weight: str | int | None
    keep_negatives: float | None
    # Reviews
    user: str | None
    item: str | None
    rating: str | int | None
    text: str | None
    vectors: StrPath | None
    seeds: int | None
    # Models
    dim: int | None
    hidden: int | Sequence[int] | None
    dropout: float | None
    batch_norm: bool | None
    linear: bool | None
    product: Product | None
    inner_scale: float | None
    variant: Variant | None
    biases: bool | None
    length: int | None
    train_vectors: bool | None
    filters: int | None
    window: int | None
    latent: int | None
    # Training
    learning_rate: float | None
    lr: float | None
    weight_decay: float | None
    l2: float | None
    linear_l2: float | None
    all_rows: bool | None
    train_unseen: bool | None
    ema_decay: float | None
    ema_power: float | None
    linear_start: bool | None
    batch_size: int | None
    epochs: int | None
    patience: int | None
    seed: int | None
    bfloat16: bool | None
    device: str | torch.device | None
    # Saving
    out: StrPath | None
    overwrite: bool | None
    resume: bool | None
    start: StrPath | None
    save_every: float | None
