"""The options that are not one tabular model's own: those are in `registry`.

Hyperparameters are fields of a `Settings` class. Options that are handed on to `fastrec.data` are
plain `Option`s, named as the fields of the classes in `fastrec.data.options`.
"""

# ruff: noqa: RUF009 (`setting` returns a `dataclasses.field`, not a shared default)

import io
import math
from dataclasses import dataclass
from typing import Any, Literal

from fastrec.data.messages import spell_option
from fastrec.data.options import DateOrder, DecimalMark
from fastrec.train.options import (
    Group,
    Option,
    Scope,
    SettingError,
    StrPath,
    When,
    options_of,
    setting,
)

COUNT = (1, 2**31)
SEED = (0, 2**31)
LAYER_WIDTH = (1, 2**16)
EMBEDDING_SIZE = (1, 4096)
NON_NEGATIVE = (0, math.inf)
HELD_OUT_SHARE = (0, 0.99)

Variant = Literal["full", "user", "item", "tfidf", "random", "dp", "all"]
_WITH_TFIDF = When("variant", ("tfidf",))


def dropout_setting(default: float) -> Any:
    return setting(default, "Dropout probability.", scope=Scope.TUNING, range=(0, 1))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The hyperparameters of the training loop, which every model has."""

    learning_rate: float = setting(
        2e-3,
        "The optimizer's learning rate.",
        automatic="by the model and the number of rows",
        group="Training",
        scope=Scope.TUNING,
        range=NON_NEGATIVE,
        aliases=("lr",),
    )
    batch_size: int = setting(
        256,
        "Rows in a step, summed over all processes.",
        automatic="128 to 4096, by the number of rows",
        group="Training",
        scope=Scope.TUNING,
        range=COUNT,
    )
    epochs: int = setting(
        20,
        "Maximum number of epochs. The best one is kept.",
        automatic="3 to 100, by the number of rows",
        group="Training",
        scope=Scope.STOPPING,
        range=COUNT,
    )
    patience: int = setting(
        2,
        "Stop early after this many epochs without a better validation loss.",
        automatic="2, or 5 under 4,096 rows",
        group="Training",
        scope=Scope.STOPPING,
        range=COUNT,
    )


def _tuning_setting(default: Any, help: str, **rest: Any) -> Any:
    return setting(default, help, group="Training", scope=Scope.TUNING, **rest)


@dataclass(frozen=True, kw_only=True)
class TabularSettings(Settings):
    """The base of a tabular model's settings. Each field that a subclass adds is passed to the
    model's constructor. `tabular.defaults` chooses the values of the automatic ones."""

    weight_decay: float = _tuning_setting(
        0.0,
        "Decoupled, as in AdamW, for the layers' weights and for a table without an L2 penalty.",
        automatic="by the model and the number of rows",
        range=NON_NEGATIVE,
    )
    l2: float = _tuning_setting(
        0.0,
        "L2 penalty on the embeddings, as Adam's weight_decay.",
        automatic="by the number of rows for PNN, DeepFM and FNN, otherwise 0",
        range=NON_NEGATIVE,
    )
    linear_l2: float = _tuning_setting(
        0.0,
        "L2 penalty on the linear term, which has one weight for each id.",
        automatic="the linear baseline's",
        range=NON_NEGATIVE,
    )
    all_rows: bool = _tuning_setting(
        False,
        "Let penalties and momentum reach the ids that a batch lacks, as dense Adam does.",
        automatic="on, except in a warm start, and for LR, FM and FFM from a million rows",
    )
    train_unseen: bool = _tuning_setting(
        True, "Treat a few values as unseen in each step, to train the ids that new values get."
    )
    ema_decay: float = _tuning_setting(
        0.975,
        "Decay of the weights' moving average, which is updated 16 times an epoch. 0 turns it off.",
        range=(0, 1),
    )
    ema_power: float = _tuning_setting(
        3.0,
        "The higher, the sooner that average forgets the first updates. At 0 they count equally.",
        range=(0, 1000),
    )
    linear_start: bool = setting(
        False,
        "Start a model that has a linear term from the linear baseline, and keep that start unless "
        "an epoch is better.",
        automatic="on under 20,000 rows, or for LR, FM and FFM under a million",
        group="Training",
    )


@dataclass(frozen=True, kw_only=True)
class DeepConnSettings(Settings):
    """DeepCoNN's hyperparameters."""

    variant: Variant = setting("full", "One of the paper's variants, or all of them in turn.")
    biases: bool = setting(True, "Blend with user and item biases, which the paper lacks.")
    length: int = setting(500, "Maximum number of tokens in a document.", range=COUNT)
    dim: int = setting(
        300,
        "Size of the word vectors that word2vec trains.",
        range=EMBEDDING_SIZE,
        no_effect=(When("vectors"), _WITH_TFIDF),
    )
    train_vectors: bool = setting(False, "Fine-tune the word vectors.", no_effect=(_WITH_TFIDF,))
    filters: int = setting(100, "Number of convolution filters.", range=LAYER_WIDTH)
    window: int = setting(
        3, "Width of a filter, in words.", range=LAYER_WIDTH, no_effect=(_WITH_TFIDF,)
    )
    latent: int = setting(50, "Output size of each tower.", range=LAYER_WIDTH)
    dropout: float = dropout_setting(0.5)
    learning_rate: float = 2e-3
    batch_size: int = 128
    epochs: int = 30
    patience: int = 2


def _run_setting(default: Any, help: str, group: Group = "Saving", **rest: Any) -> Any:
    return setting(default, help, group=group, scope=Scope.CALL, **rest)


@dataclass(frozen=True)
class RunOptions:
    """Where a run executes and is saved. None of this is stored with the model."""

    out: StrPath | None = _run_setting(
        None, "Folder for the model, its history and its learning curve.", type=StrPath
    )
    overwrite: bool = _run_setting(False, "Replace a model that is already in that folder.")
    resume: bool = _run_setting(False, "Resume from the checkpoint in that folder, if it has one.")
    start: StrPath | None = _run_setting(
        None, "Warm start: train this saved model on new DATA.", type=StrPath, needs_data=True
    )
    save_every: float = _run_setting(
        300,
        "Seconds between checkpoints, besides one after each epoch.",
        range=NON_NEGATIVE,
        no_effect=(When("out", (None,)),),
    )
    device: str = _run_setting("cpu", "The device to run on.", group="Training")

    def __post_init__(self) -> None:
        if self.out is None and (self.resume or self.overwrite):
            raise SettingError(
                f"{spell_option('resume', True)} and {spell_option('overwrite', True)} need "
                f"{spell_option('out')}, the model's folder"
            )


def _text_encoding(name: str, value: Any) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), value)
    except (LookupError, TypeError, ValueError):
        raise SettingError(f"{name} is {value!r}; expected one like utf-16 or cp1252") from None
    return value


def _separator(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise SettingError(f"{name} is {value!r}; expected one or more characters")
    return value


def label_column(name: str, value: Any) -> str:
    """Checks the name of the column to predict. An array's columns are named by their numbers."""
    if not isinstance(value, str | int):
        raise SettingError(f"{name} names a column; give an array of labels as (rows, labels)")
    return str(value)


def data_option(name: str, type: Any, help: str, group: Group = "Data", **rest: Any) -> Option:
    """Declares an option that describes the user's data, and so is refused without any."""
    return Option(name, type, help, group, needs_data=True, **rest)


def _file_option(name: str, type: Any, help: str, **rest: Any) -> Option:
    return data_option(name, type, help, group="Files", scope=Scope.DATASET, **rest)


# `predict` and `evaluate` take these too.
FILE_OPTIONS = (
    _file_option("columns", str, "Column names, in order, for a file without a header: a,b,c."),
    _file_option(
        "encoding",
        str,
        "The file's text encoding, such as cp1252 or utf-16.",
        automatic="UTF-8",
        convert=_text_encoding,
    ),
    _file_option(
        "list_separator", str, "The separator between a list column's values.", convert=_separator
    ),
    _file_option("decimal", DecimalMark, "The decimal mark, for ambiguous numbers like 1,234."),
    _file_option("date_order", DateOrder, "The order of ambiguous dates like 3/1/2024."),
)

SPLIT_OPTIONS = (
    data_option(
        "split",
        Literal["random", "time", "end"],
        "How DATA is split. time goes by --time, or else by row order. end tests on the last rows "
        "and validates on random ones.",
        automatic="end for Criteo and Avazu, otherwise random",
        scope=Scope.DATASET,
    ),
    data_option(
        "time",
        str,
        "The column to split by time: numbers, or dates like 2024-01-31.",
        scope=Scope.DATASET,
    ),
    data_option(
        "test_share",
        float,
        "The share of DATA that is held out for the test.",
        automatic="0.2; 0.1 for reviews; 0 with --from",
        scope=Scope.DATASET,
        range=HELD_OUT_SHARE,
        no_effect=(When("test"),),
    ),
    data_option(
        "validation_share",
        float,
        "The share of the remaining rows that is held out for validation.",
        automatic="about 0.1",
        scope=Scope.DATASET,
        range=HELD_OUT_SHARE,
        no_effect=(When("validation"),),
    ),
)

# `train` itself acts on these, whatever the model.
COMMON_OPTIONS = (
    data_option(
        "test",
        StrPath,
        "Rows to test on, instead of a share of DATA.",
        scope=Scope.CALL,
        is_input=True,
    ),
    data_option(
        "validation",
        StrPath,
        "Rows for early stopping, instead of a share of DATA.",
        scope=Scope.CALL,
        is_input=True,
    ),
    Option(
        "seed",
        int,
        "Random seed for the split, the initial weights, shuffling and dropout.",
        default=0,
        group="Training",
        scope=Scope.DATASET,
        range=SEED,
    ),
    Option(
        "split_seed",
        int,
        "Random seed for the split and for down-sampling alone, to train several seeds on the "
        "same rows.",
        automatic="--seed",
        group="Data",
        scope=Scope.DATASET,
        range=SEED,
    ),
    Option(
        "bfloat16",
        bool,
        "Train under bfloat16 autocast. Weights stay in float32.",
        default=False,
        group="Training",
        scope=Scope.TUNING,
    ),
    *options_of(RunOptions),
)
