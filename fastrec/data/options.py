"""What a user may say about the data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
DECIMAL_MARKS, DATE_ORDERS = get_args(DecimalMark), get_args(DateOrder)


def listed_names(given: str | int | Sequence[str], present: Collection[str] = ()) -> list[str]:
    """The column names in an option. Commas part them, unless a column is really called so."""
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
class Columns:
    label: str | None = None
    positive: str | None = None  # which of two class names is the click
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    multi: Sequence[str] = ()  # cells like Action|Comedy
    task: str | None = None  # clicks or ratings; by default, as the labels are
    min_count: int | None = None  # a value seen less often in training is rare


@dataclass(frozen=True)
class ReviewColumns:
    user: str | None = None
    item: str | None = None
    rating: str | None = None
    text: str | None = None


@dataclass(frozen=True)
class Split:
    """`split` is random; time, by the column `time` or else by the order of the rows; or end, which
    tests on the last rows and validates on random ones."""

    split: str | None = None
    time: str | None = None
    test_share: float | None = None
    validation_share: float | None = None  # of the rows that the test leaves
