"""How columns become ids and targets. This is the part of the data that a saved model holds."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fastrec.data.messages import plural
from fastrec.data.packed import unpack

# Every field's first ids. A value that training saw just once counts as unseen, which it would be
# but for its own row: so the unseen id is trained on cases like those that it will meet.
UNSEEN, RARE, EMPTY, FIRST_VALUE = range(4)
CYCLES = {"hour of day": 24, "day of week": 7}
USUAL_MIN_COUNT = 10

# - categorical: a frequent value has an id of its own, and any other is rare or unseen.
# - numeric: a value has the id of its bucket.
# - discrete: a frequent value has an id of its own, and any other that of its bucket.
# - entries: as categorical, but each entry has a weight, as in libFM.
Kind = Literal["categorical", "numeric", "discrete", "entries", "hour of day", "day of week"]


@dataclass(frozen=True)
class Reading:
    """How a column's text becomes values. Training decides this, and scoring follows it."""

    content: Literal["text", "numbers", "times", "avazu hours"] = "text"
    separator: str | None = None  # between the values of a list; None if cells are no lists
    # What training showed of how numbers and dates are written; empty where it showed nothing.
    decimal: str = ""
    thousands: str = ""
    date_order: str = ""
    assumed_decimal: bool = False  # all were like 8.123, so a later 8123 is refused
    placeholders: list[str] = field(default_factory=list)  # words like "unknown" among numbers
    placeholders_have_ids: bool = False  # otherwise they count as empty cells
    truths: bool = False  # the categories are true and false, however they are spelled
    verbatim: list[str] = field(default_factory=list)  # texts whose spelling is not evened out
    ids: bool = False  # numbers are ids, so one that a float has rounded is refused
    # Training had only numbers or dates. So an ambiguous category is refused, as is a word among
    # numbers; otherwise each is a category like any other.
    strict: bool = False
    spelling: int = 2  # the format version whose rules even out a category's spelling


@dataclass(frozen=True)
class Vocabulary:
    """The values that training has seen: packed, with each one's id and how often it came.

    Those that came just once are last. They are only kept so that later counts can add to theirs.
    """

    text: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def share(self, chosen: np.ndarray) -> float:
        """Of the training cells, those with the `chosen` values."""
        return float(self.counts[chosen].sum() / max(1, self.counts.sum()))


@dataclass(frozen=True)
class Field:
    """One range of ids, made from one column: its buckets, placeholders and frequent values."""

    column: str
    kind: Kind
    reading: Reading = field(default_factory=Reading)
    edges: list[float] = field(default_factory=list)  # between the buckets
    position: int | None = None  # in a vector, each of whose numbers is a field
    pooled: bool = False  # shares the model's last field with other columns that are mostly empty
    dormant: bool = False  # has no frequent value yet, so it is counted but always empty
    per_second: int = 1  # how many of the column's units make a second, for an hour or weekday
    min_count: int = USUAL_MIN_COUNT
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    scales: np.ndarray | None = None  # by id, what an entry's weight is divided by

    @property
    def has_vocabulary(self) -> bool:
        return self.kind in ("categorical", "discrete", "entries")

    @property
    def is_list(self) -> bool:
        """Whether a row may have several entries."""
        is_split = self.reading.separator is not None and self.position is None
        return is_split or self.kind == "entries"

    @property
    def skips_empty_values(self) -> bool:
        """Whether an empty value gives no entry. In format version 1's lists it gave one."""
        return self.pooled or (self.is_list and self.reading.spelling > 1)

    @property
    def first_own_id(self) -> int:
        if self.kind not in ("numeric", "discrete"):
            return FIRST_VALUE + CYCLES.get(self.kind, 0)
        placeholders = self.reading.placeholders if self.reading.placeholders_have_ids else []
        return FIRST_VALUE + len(self.edges) + 1 + len(placeholders)

    @functools.cached_property
    def size(self) -> int:
        return max(self.first_own_id, int(self.vocabulary.ids.max(initial=0)) + 1)

    def describe(self) -> str:
        if self.dormant:
            return f"no value comes {self.min_count} times in training"
        own, ids = self.size - self.first_own_id, self.vocabulary.ids
        values = plural(own, "value") if own else "no frequent value"
        buckets = plural(len(self.edges) + 1, "bucket")
        content = "numeric" if self.reading.content == "numbers" else "times"
        if self.kind == "discrete" and self.vocabulary.share(ids >= FIRST_VALUE) >= 0.5:
            content = "categorical" if content == "numeric" else content
            return f"{content}, {values}, and {buckets} for other ones"
        if self.kind in ("discrete", "numeric"):
            frequent = f" and {plural(own, 'frequent value')}" if own else ""
            return f"{'lists of numbers' if self.is_list else content}, {buckets}{frequent}"
        content = "lists of categories" if self.is_list else "categorical"
        rare = int((ids == RARE).sum())
        described = f"{'weighted ids' if self.kind == 'entries' else content}, {values}"
        return f"{described} and {plural(rare, 'rare one')}" if rare else described


@dataclass(frozen=True)
class Label:
    column: str
    task: str  # clicks or ratings
    mean: float = 0.0  # of the training labels
    spread: float = 1.0
    classes: list[str] | None = None  # the names of no click and of a click, if they are not usual
    reading: Reading = field(default_factory=lambda: Reading("numbers", decimal="."))


@dataclass(frozen=True)
class Encoding:
    """The model has a field for each of `fields`, except that the pooled ones share its last."""

    label: Label
    fields: list[Field]
    widths: list[int]  # for each of the model's fields, its number of columns among the ids
    cuts: list[int] | None = None  # between the fields of a libFM file
    columns: list[str] | None = None  # those of a training file without a header
    matrix_width: int | None = None  # of a sparse matrix that was trained on
    empty_columns: list[str] = field(default_factory=list)  # which training left out
    nested_as_text: bool = False  # see `io.typed.Converter`

    @property
    def sizes(self) -> list[int]:
        """The number of ids in each of the model's fields."""
        pooled = sum(field.size for field in self.fields if field.pooled)
        own = [field.size for field in self.fields if not field.pooled]
        return [*own, pooled] if pooled else own

    @property
    def is_weighted(self) -> bool:
        """Whether the model takes values beside the ids."""
        return self.fields[0].kind == "entries"

    @property
    def mode(self) -> str:
        """How the model pools a field's entries."""
        has_lists = any(field.is_list or field.pooled for field in self.fields)
        return "mean" if has_lists and not self.is_weighted else "sum"

    @property
    def source_format(self) -> str:
        if not self.is_weighted:
            return "table"
        return "libffm" if self.cuts is None else "libfm"

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As JSON, and arrays."""
        fields, arrays = [], dict[str, np.ndarray]()
        for number, own in enumerate(self.fields):
            settings = {x.name: getattr(own, x.name) for x in dataclasses.fields(own)}
            named = vars(settings.pop("vocabulary")) | {"scales": settings.pop("scales")}
            arrays |= {f"{number}.{name}": x for name, x in named.items() if x is not None}
            fields.append(settings | {"reading": vars(own.reading)})
        return vars(self) | {"label": dataclasses.asdict(self.label), "fields": fields}, arrays

    @classmethod
    def restored(cls, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Encoding":
        def with_reading(settings: dict[str, Any]) -> dict[str, Any]:
            return settings | {"reading": Reading(**settings["reading"])}

        fields = []
        for number, settings in enumerate(config["fields"]):
            parts = [arrays[f"{number}.{part.name}"] for part in dataclasses.fields(Vocabulary)]
            vocabulary, scales = Vocabulary(*parts), arrays.get(f"{number}.scales")
            unpack(vocabulary.text, vocabulary.offsets).validate(full=True)
            fields.append(Field(**with_reading(settings), vocabulary=vocabulary, scales=scales))
        parsed: dict[str, Any] = {"label": Label(**with_reading(config["label"])), "fields": fields}
        return cls(**config | parsed)
