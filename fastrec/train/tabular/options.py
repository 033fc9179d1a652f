"""The options that say what a tabular dataset's columns are. They fill `ColumnOptions`."""

from typing import Any, Literal

from fastrec.data.messages import spell_option
from fastrec.train.options import Scope, SettingError
from fastrec.train.settings import COUNT, data_option, label_column


def weight_column(name: str, value: Any) -> str:
    """Checks the name of the column of row weights."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise SettingError(f"{name} names a column; add the weights to the rows as one")
    return str(value)


def _above_zero(name: str, value: float) -> float:
    if not value:
        raise SettingError(f"{spell_option(name, value)} keeps no negative row; expected above 0")
    return value


COLUMN_OPTIONS = (
    data_option(
        "label",
        str,
        "The column to predict, unless it has a usual name such as label.",
        scope=Scope.TUNING,
        convert=label_column,
    ),
    data_option(
        "positive",
        str,
        "The positive class, if the labels are two names.",
        convert=lambda _, value: str(value),
    ),
    data_option(
        "task",
        Literal["clicks", "ratings"],
        "Binary classification, or regression.",
        automatic="clicks if the labels are 0/1 or ±1",
    ),
    data_option("ignore", list[str], "Columns to leave out: a,b, or repeat the option."),
    data_option("numeric", list[str], "Columns of numbers, which are put into buckets."),
    data_option("categorical", list[str], "Columns of categories, even if they look like numbers."),
    data_option("multi", list[str], "Columns with several categories in a cell: Action|Comedy."),
    data_option(
        "min_count",
        int,
        "Values that occur less often in training share one id.",
        automatic="2; over 500,000 rows, 10 unless the values predict the label well",
        scope=Scope.TUNING,
        range=COUNT,
    ),
    data_option(
        "weight",
        str,
        "The column that says how much each row counts, in the loss and in the metrics.",
        scope=Scope.TUNING,
        convert=weight_column,
    ),
    data_option(
        "keep_negatives",
        float,
        "Train on this share of the rows without a click. Predictions stay calibrated.",
        scope=Scope.DATASET,
        range=(0, 1),
        convert=_above_zero,
    ),
)
