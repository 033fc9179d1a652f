"""Typed values, from Arrow, pandas, NumPy or Python, as cells.

An object gives a column for each member, and a list gives an entry for each element.
"""

import dataclasses
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import Cells, DeclaredType, dictionary_encoded
from fastrec.data.io.names import ColumnNames
from fastrec.data.threads import in_threads

_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
_ARROW_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_NOT_CONVERTIBLE = (pa.ArrowException, UnicodeError, TypeError, ValueError, OverflowError)


@dataclass(frozen=True)
class Column:
    """Values of any type. As in `Cells`, `rows` has the row of each if there is not one a row."""

    name: Any
    values: Any
    rows: np.ndarray | None = None
    listed: bool = False

    def rows_of(self, places: np.ndarray) -> np.ndarray:
        return places if self.rows is None else self.rows[places]


def record_columns(records: Sequence[Mapping[Any, Any]]) -> list[Column]:
    """The records' values by key, in time that follows the entries even if most keys are rare."""
    counts = Counter(itertools.chain.from_iterable(records))
    rare: dict[Any, list[int]] = {key: [] for key in counts if 8 * counts[key] < len(records)}
    for row, record in enumerate(records if rare else ()):
        for key in record:
            if key in rare:
                rare[key].append(row)
    return [
        Column(key, [records[row][key] for row in rare[key]], np.array(rare[key]))
        if key in rare
        else Column(key, [record.get(key) for record in records])
        for key in counts
    ]


class Converter:
    """Makes cells of the columns that `names` selects.

    With `nested_as_text`, an object is one JSON text and a list is joined by `|`, which is how
    models of format version 1 read them.
    """

    def __init__(self, names: ColumnNames, nested_as_text: bool) -> None:
        self.names, self.nested_as_text = names, nested_as_text

    def cells(self, columns: Sequence[Column]) -> dict[str, Cells]:
        flat = dict(self._flattened(columns))
        rows = sum(len(column.values) for column in flat.values()) // max(1, len(flat))
        return dict(zip(flat, in_threads(_cells, flat.values(), rows), strict=True))

    def _flattened(self, columns: Sequence[Column]) -> Iterator[tuple[str, Column]]:
        for key, place in self.names.select(column.name for column in columns).items():
            column = dataclasses.replace(columns[place], values=_as_arrow(columns[place].values))
            if not self.nested_as_text:
                while (elements := _elements(column)) is not None:
                    column = elements
                if (parts := _members(column)) is not None:
                    members, column = parts
                    yield from self._flattened(members)
                    if not len(column.values):
                        self.names.note_object(key)
                        continue
            if getattr(column.values, "type", None) != pa.null():
                self.names.with_values.add(key)
            yield key, column


def _as_arrow(values: Any) -> Any:
    """An Arrow array, or a Python list if the values are nested or of mixed types."""
    if hasattr(values, "to_arrow"):  # a Polars series
        values = values.to_arrow()
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.Array):
        is_extension = isinstance(values.type, pa.BaseExtensionType)
        return values.storage if is_extension and values.type.storage_type.num_fields else values
    if hasattr(values, "detach"):  # a tensor
        values = values.detach().cpu().numpy()
    if hasattr(values, "cat") or hasattr(values, "categories"):  # a pandas Categorical
        own = getattr(values, "cat", values)
        codes = np.asarray(own.codes)
        categories = _texts(_as_arrow(own.categories))
        return pa.DictionaryArray.from_arrays(codes, categories, mask=codes < 0)
    if getattr(values, "ndim", 1) > 1:
        return list(values)
    kind = getattr(getattr(values, "dtype", None), "kind", "O")
    if kind == "O" and getattr(getattr(values, "dtype", None), "storage", None) != "pyarrow":
        if hasattr(values, "notna"):
            values = np.where(values.notna(), values.to_numpy(object), None)
        values = values if isinstance(values, list) else list(values)
        if any(issubclass(own, (Mapping, *_LIST_TYPES)) for own in set(map(type, values))):
            return values
    try:
        return _as_arrow(pa.array(values, from_pandas=True))
    except _NOT_CONVERTIBLE:
        return list(values)


def _elements(column: Column) -> Column | None:
    """An entry for each element, if the column has lists."""
    values = column.values
    if isinstance(values, list):
        if not any(issubclass(own, _LIST_TYPES) for own in set(map(type, values))):
            return None
        lists = [x if isinstance(x, _LIST_TYPES) else () if x is None else (x,) for x in values]
        counts = np.fromiter(map(len, lists), np.int64, len(lists))
        elements = _as_arrow(list(itertools.chain.from_iterable(lists)))
    elif isinstance(values.type, _ARROW_LISTS) and not pa.types.is_map(values.type):
        counts = pc.list_value_length(values).fill_null(0).to_numpy()
        elements = _as_arrow(values.flatten())
    else:
        return None
    rows = column.rows_of(np.repeat(np.arange(len(counts)), counts))
    return Column(column.name, elements, rows, listed=True)


def _members(column: Column) -> tuple[list[Column], Column] | None:
    """A column for each member, if the column has objects; and its values that are not objects."""
    values, others = column.values, np.zeros(0, np.int64)
    if isinstance(values, pa.MapArray):
        values = [dict(pairs or ()) for pairs in values.to_pylist()]
    if isinstance(values, pa.StructArray):
        found = [Column(x.name, own) for x, own in zip(values.type, values.flatten(), strict=True)]
    elif isinstance(values, list) and any(isinstance(x, Mapping) for x in values):
        found = record_columns([x if isinstance(x, Mapping) else {} for x in values])
        others = np.flatnonzero([not isinstance(x, Mapping) and _text(x) != "" for x in values])
    else:
        return None
    members = []
    for member in found:
        rows = column.rows if member.rows is None else column.rows_of(member.rows)
        members.append(Column(f"{column.name}.{member.name}", member.values, rows, column.listed))
    rest = [values[place] for place in others]
    return members, Column(column.name, rest, column.rows_of(others), column.listed)


def _cells(column: Column) -> Cells:
    values, declared = column.values, _declared(column.values)
    if isinstance(values, pa.DictionaryArray):
        used, codes = dictionary_encoded(values.indices)
        cells = Cells.of_distinct(_texts(values.dictionary).take(used), codes)
    elif declared in ("number", "float64") and not isinstance(values, list):
        distinct, codes = dictionary_encoded(values)
        cells = Cells.of_distinct(_texts(distinct), codes)
    else:
        cells = Cells.of(_texts(values))
    return dataclasses.replace(cells, rows=column.rows, declared=declared, listed=column.listed)


def _declared(values: Any) -> DeclaredType:
    if isinstance(values, list):  # of mixed types, such as numbers with NA among them
        words = {value for value in values if isinstance(value, str)}
        return "" if any(char.isdigit() for word in words for char in word) else "number"
    kind = values.type
    if pa.types.is_dictionary(kind):
        return "category"
    if pa.types.is_floating(kind):
        return "float64" if pa.types.is_float64(kind) else "float32"
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return "number"
    return "string" if "string" in str(kind) else ""


def _texts(values: Any) -> pa.Array:
    """The text that a CSV file would hold. Every value has one."""
    if not isinstance(values, list) and not isinstance(values.type, pa.BaseExtensionType):
        try:
            return _cast_to_text(values)
        except pa.ArrowException:  # nested values, or bytes that are not UTF-8
            pass
    values = values if isinstance(values, list) else values.to_pylist()
    return pa.array([_text(x).encode(errors="ignore") for x in values], pa.large_string())


def _cast_to_text(values: pa.Array) -> pa.Array:
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    text = values.cast(pa.large_string())
    if not pa.types.is_floating(values.type):
        return text
    numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
    whole = (np.abs(numbers) < 2**53) & (np.rint(numbers) == numbers)
    digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(text.type)
    return pc.if_else(np.isnan(numbers), None, pc.if_else(whole, digits, text))


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
        return ""
    if isinstance(value, _LIST_TYPES):
        return "|".join(map(_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return json.dumps(value, sort_keys=True, default=str) if isinstance(value, dict) else str(value)
