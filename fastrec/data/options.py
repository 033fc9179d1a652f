"""The options that describe a user's data. docs/data.md explains each."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
DECIMAL_MARKS, DATE_ORDERS = get_args(DecimalMark), get_args(DateOrder)


def listed_names(given: str | int | Sequence[str], present: Collection[str] = ()) -> list[str]:
    """Splits an option into column names at commas, except in a name that is `present`.

    >>> listed_names(["a,b", "c,d"], present={"c,d"})
    ['a', 'b', 'c,d']
    """
    texts = [str(given)] if isinstance(given, str | int) else map(str, given)
    names = []
    for text in texts:
        names += [text] if text.casefold() in present else text.split(",")
    return [name for name in names if name]


@dataclass(frozen=True)
class FileOptions:
    """How a file is written, where its content cannot show that."""

    columns: str | Sequence[str] | None = None  # the names, for a file without a header
    encoding: str | None = None  # by default UTF-8
    list_separator: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None


@dataclass(frozen=True)
class ColumnOptions:
    """The label, the weights and the column types of tabular data, where they are not inferred."""

    label: str | None = None
    positive: str | None = None  # which of two class names is the click
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    multi: Sequence[str] = ()  # cells like Action|Comedy
    task: str | None = None  # clicks or ratings; by default, inferred from the labels
    min_count: int | None = None  # a value seen less often in training gets no id of its own
    weight: str | None = None  # the column of row weights; "" turns off those of a saved model
    keep_negatives: float | None = None  # the share of the negative training rows to train on


@dataclass(frozen=True)
class ReviewColumns:
    """The columns of a dataset of reviews, where they do not have the usual names."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    text: str | None = None


@dataclass(frozen=True)
class SplitOptions:
    """How rows are divided into training, validation and test sets.

    `split` is one of:

    - "random": both held-out sets are drawn at random.
    - "time": the latest rows are held out, by the column `time` or else by the order of the rows.
    - "end": the last rows are the test set, and the validation set is drawn from the others.
    """

    split: str | None = None
    time: str | None = None
    test_share: float | None = None
    validation_share: float | None = None  # of the rows outside the test set
