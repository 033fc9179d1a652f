"""The `FeatureEncoding`: how columns become ids and targets. A model saves it with its weights.

A column gives one or more fields, and each field has its own range of ids, in this order:

    out of vocabulary, rare, missing | quantile buckets | placeholders | frequent values

The attributes' names are keys in a saved model. This module can be imported without Arrow.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fastrec.data.parsing.rules import Label, ParseRules, WeightColumn
from fastrec.data.utils.arrays import from_buffers

# A value that occurs just once in training also maps to the out-of-vocabulary id. That id's
# embedding is thus trained, and on cases like those that it meets in scoring.
OOV_ID = 0
RARE_ID = 1  # a value seen at least twice, but fewer than `min_count` times
MISSING_ID = 2
FIRST_VALUE_ID = 3

DEFAULT_MIN_COUNT = 10

# - categorical: a frequent value has an id of its own, and any other is rare or out of vocabulary.
# - numeric: a value has the id of its quantile bucket.
# - discrete: a frequent value has an id of its own, and any other that of its quantile bucket.
# - entries: as categorical, but each entry has a weight, as in libFM.
# - hour of day, day of week: a time has the id of its place in that cycle.
FieldKind = Literal["categorical", "numeric", "discrete", "entries", "hour of day", "day of week"]
CYCLE_LENGTHS: dict[FieldKind, int] = {"hour of day": 24, "day of week": 7}


@dataclass(frozen=True)
class Vocabulary:
    """The values that training has seen, with each one's id and count.

    `text` and `offsets` hold the values as `StringBuffers`. Those seen just once come last, with
    `OOV_ID`. They are only kept so that later training can add to their counts.
    """

    text: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def keys(self) -> Any:
        """Returns the values as an Arrow array of strings."""
        return from_buffers(self.text, self.offsets)

    def coverage(self, mask: np.ndarray) -> float:
        """Returns the share of the training cells that hold one of the marked values."""
        return float(self.counts[mask].sum() / max(1, self.counts.sum()))


@dataclass(frozen=True)
class Field:
    """One range of ids, made from one column. Unless it is `pooled`, it is a field of the model."""

    column: str
    kind: FieldKind
    reading: ParseRules = field(default_factory=ParseRules)  # how its cells are parsed
    edges: list[float] = field(default_factory=list)  # the boundaries of the quantile buckets
    position: int | None = None  # its index in a vector column, which has a field for each number
    pooled: bool = False  # is merged with other mostly empty columns into the model's last field
    # Has no frequent value yet. Its values are counted, but it always gives `MISSING_ID`.
    dormant: bool = False
    per_second: int = 1  # how many of the column's units make a second, for an hour or weekday
    min_count: int = DEFAULT_MIN_COUNT  # a value seen this often gets an id of its own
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
    def skips_missing(self) -> bool:
        """Whether a missing value gives no entry. In a list of format version 1, it gives one."""
        return self.pooled or (self.is_list and self.reading.spelling > 1)

    @property
    def first_placeholder_id(self) -> int:
        return FIRST_VALUE_ID + len(self.edges) + 1

    @property
    def first_vocabulary_id(self) -> int:
        if self.kind not in ("numeric", "discrete"):
            return FIRST_VALUE_ID + CYCLE_LENGTHS.get(self.kind, 0)
        placeholders = self.reading.placeholders if self.reading.placeholders_have_ids else []
        return self.first_placeholder_id + len(placeholders)

    @functools.cached_property
    def size(self) -> int:
        """The number of ids."""
        return max(self.first_vocabulary_id, int(self.vocabulary.ids.max(initial=0)) + 1)

    @property
    def dormancy_reason(self) -> str:
        return f"no value comes {self.min_count} times in training"


def group_by_column(fields: Iterable[Field]) -> list[list[Field]]:
    """Groups each column's fields. They are adjacent, and only the first can have a vocabulary."""
    return [list(group) for _, group in itertools.groupby(fields, lambda field: field.column)]


@dataclass(frozen=True)
class FeatureEncoding:
    """The label and the fields.

    The model has a field for each of `fields`, except that the pooled ones, which come last, share
    one. The schema stage makes `fields`, the vocabulary stage fills them, and the encode stage
    measures `widths`.
    """

    label: Label
    fields: list[Field]
    widths: list[int]  # for each of the model's fields, its number of columns in the matrix of ids
    cuts: list[int] | None = None  # the boundaries between the fields of a libFM file
    columns: list[str] | None = None  # the names given to a training file without a header
    matrix_width: int | None = None  # the number of columns of a sparse training matrix
    empty_columns: list[str] = field(default_factory=list)  # left out, as they had no values
    nested_as_text: bool = False  # see `io.typed.CellConverter`
    weight: WeightColumn | None = None  # of the training rows; scoring does not need it

    @property
    def sizes(self) -> list[int]:
        """The number of ids in each of the model's fields."""
        sizes = [field.size for field in self.fields if not field.pooled]
        pooled_size = sum(field.size for field in self.fields if field.pooled)
        return [*sizes, pooled_size] if pooled_size else sizes

    @property
    def is_weighted(self) -> bool:
        """Whether the model takes weights beside the ids."""
        return self.fields[0].kind == "entries"

    @property
    def mode(self) -> str:
        """How the model pools a field's embeddings."""
        has_lists = any(field.is_list or field.pooled for field in self.fields)
        return "mean" if has_lists and not self.is_weighted else "sum"

    @property
    def source_format(self) -> str:
        """The `io.source.SourceInfo.format` of the data that the model can score."""
        if not self.is_weighted:
            return "tabular"
        return "libffm" if self.cuts is None else "libfm"

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Serialises the encoding, as a configuration for JSON and named arrays."""
        field_configs, arrays = [], {}
        for number, field_ in enumerate(self.fields):
            config = {x.name: getattr(field_, x.name) for x in dataclasses.fields(Field)}
            for name, array in vars(config.pop("vocabulary")).items():
                arrays[f"{number}.{name}"] = array
            scales = config.pop("scales")
            if scales is not None:
                arrays[f"{number}.scales"] = scales
            field_configs.append(config | {"reading": vars(field_.reading)})
        nested = {"label": dataclasses.asdict(self.label), "fields": field_configs}
        config = {name: value for name, value in vars(self).items() if name != "weight"} | nested
        if self.weight:
            config["weight"] = dataclasses.asdict(self.weight)
        return config, arrays

    @classmethod
    def restored(cls, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> "FeatureEncoding":
        """Rebuilds an encoding from what `stored` returned."""

        def with_rules(settings: dict[str, Any]) -> dict[str, Any]:
            return settings | {"reading": ParseRules(**settings["reading"])}

        fields = []
        for number, settings in enumerate(config["fields"]):
            names = [x.name for x in dataclasses.fields(Vocabulary)]
            vocabulary = Vocabulary(**{name: arrays[f"{number}.{name}"] for name in names})
            vocabulary.keys().validate(full=True)  # Arrow would trust damaged offsets
            scales = arrays.get(f"{number}.scales")
            fields.append(Field(**with_rules(settings), vocabulary=vocabulary, scales=scales))
        nested: dict[str, Any] = {"label": Label(**with_rules(config["label"])), "fields": fields}
        if "weight" in config:
            nested["weight"] = WeightColumn(**with_rules(config["weight"]))
        return cls(**config | nested)
