"""What a user may say about the data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Columns:
    label: str | None = None
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    multi: Sequence[str] = ()  # cells like Action|Comedy
    task: str | None = None  # clicks or ratings; by default, as the labels are
    min_count: int = 10  # a value seen less often in training is rare

    def names(self, kind: str, present: Collection[str]) -> list[str]:
        """Of one of the lists. Commas part names, unless a column is really called so."""
        given = getattr(self, kind)
        texts = [str(given)] if isinstance(given, str | int) else map(str, given)
        return [n for x in texts for n in ([x] if x.casefold() in present else x.split(",")) if n]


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
