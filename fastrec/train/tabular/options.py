"""The options that say what a tabular dataset's columns are. They fill `ColumnOptions`."""

from typing import Literal

from fastrec.train.options import Scope
from fastrec.train.settings import COUNT, data_option, label_column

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
        automatic="10, or 2 in a column whose values predict the label well",
        scope=Scope.TUNING,
        range=COUNT,
    ),
)
