"""A column's cells as text, spelled the same whichever format they came in."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LIST_SEPARATOR = "|"

# What differs between programs that save one value, and the one spelling that is kept.
_SPELLINGS = [
    (r"^(-?\d+)[.,]00?$", r"\1"),  # a column of whole numbers that has gaps is saved as floats
    (r"^(?:True|TRUE)$", "true"),
    (r"^(?:False|FALSE)$", "false"),
    (r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?$", r"\1 \2"),
    (r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1"),
]
_ANY_SPELLING = "^(?:" + "|".join(pattern[1:-1] for pattern, _ in _SPELLINGS) + ")$"


def plain(name: object) -> str:
    """A column's name as it is matched."""
    return " ".join(str(name).split()).casefold()


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Cells:
    """Entry e holds `texts[codes[e]]`. Work on a value is thus done once, however often it comes.

    There is one entry for each row, unless `rows` has the row of each, in rising order.
    """

    texts: pa.Array
    codes: np.ndarray
    rows: np.ndarray | None = None
    weights: np.ndarray | None = None

    @classmethod
    def of(cls, texts: pa.Array | pa.ChunkedArray) -> "Cells":
        coded = pc.dictionary_encode(texts, null_encoding="encode")
        coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
        distinct = pc.utf8_trim_whitespace(coded.dictionary.cast(pa.large_string()).fill_null(""))
        if matching(distinct, _ANY_SPELLING).any():
            for pattern, kept in _SPELLINGS:
                distinct = pc.replace_substring_regex(distinct, pattern, kept)
        return cls(distinct, coded.indices.to_numpy())

    @classmethod
    def empty(cls, count: int) -> "Cells":
        return cls(pa.array([""], pa.large_string()), np.zeros(count, np.int32))

    def blank(self) -> np.ndarray:
        """Which of `texts` are empty."""
        return pc.binary_length(self.texts).to_numpy() == 0

    def column(self) -> pa.Array:
        return self.texts.take(self.codes)

    def listed(self) -> "Cells":
        """An entry for each value of cells like `Action|Comedy`, weighted to give their mean."""
        lists = pc.split_pattern(self.texts, LIST_SEPARATOR).take(self.codes)
        values, rows = Cells.of(lists.flatten()), pc.list_parent_indices(lists).to_numpy()
        weights = (1 / np.bincount(rows)[rows]).astype(np.float32)
        return Cells(values.texts, values.codes, rows, weights)


@dataclass(frozen=True)
class Block:
    """Some rows of a table: the line that each starts on, and their cells by column name."""

    lines: np.ndarray
    columns: dict[str, Cells]
    lists: set[str] = field(default_factory=set)  # columns that came as lists of values


def arrow_text(values: pa.Array) -> pa.Array:
    """Typed values as the text that a CSV file would hold."""
    if pa.types.is_dictionary(values.type):
        return arrow_text(values.dictionary).take(values.indices)
    if pa.types.is_nested(values.type):
        return python_text(values.to_pylist())
    text = values.cast(pa.large_string())
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (np.abs(numbers) < 2**53) & (np.rint(numbers) == numbers)
        digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(text.type)
        return pc.if_else(np.isnan(numbers), None, pc.if_else(whole, digits, text))
    return text


def python_text(values: Sequence[Any]) -> pa.Array:
    """Likewise for values of any, or mixed, types."""
    try:
        return pa.array(values, pa.large_string())
    except (pa.ArrowException, UnicodeError, TypeError):
        return pa.array([_text(x).encode(errors="ignore") for x in values], pa.large_string())


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
        return ""
    if isinstance(value, list | tuple | np.ndarray):
        return LIST_SEPARATOR.join(map(_text, value))
    return json.dumps(value, sort_keys=True, default=str) if isinstance(value, dict) else str(value)
