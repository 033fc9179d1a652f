"""Converts typed values, from Arrow, pandas, NumPy or Python, to text cells.

Each value gets the text that a CSV file would hold, so that every format encodes alike. Nested
values are flattened: an object gives a column for each member, and a list an entry for each item.
"""

import dataclasses
import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import Block, Cells, DeclaredType
from fastrec.data.io.columns import ColumnSelector
from fastrec.data.utils.strings import dictionary_encode
from fastrec.data.utils.threads import thread_map

SPARSE_KEY_RATIO = 8  # a key that fewer than one record in this many has becomes a sparse column

_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
_ARROW_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_NOT_CONVERTIBLE = (pa.ArrowException, UnicodeError, TypeError, ValueError, OverflowError)


@dataclass(frozen=True)
class TypedColumn:
    """A column of values of any type. `rows` and `is_list` are as in `Cells`."""

    name: Any
    values: Any
    rows: np.ndarray | None = None
    is_list: bool = False

    def rows_of(self, entries: np.ndarray) -> np.ndarray:
        return entries if self.rows is None else self.rows[entries]


class TypedBatch(NamedTuple):
    row_count: int
    columns: list[TypedColumn]


def records_to_columns(records: Sequence[Mapping[Any, Any]]) -> list[TypedColumn]:
    """Transposes records, in time proportional to their entries even if most keys are rare."""
    counts = Counter(itertools.chain.from_iterable(records))
    sparse_rows: dict[Any, list[int]] = {
        key: [] for key, count in counts.items() if SPARSE_KEY_RATIO * count < len(records)
    }
    if sparse_rows:
        for row, record in enumerate(records):
            for key in record:
                if key in sparse_rows:
                    sparse_rows[key].append(row)
    columns = []
    for key in counts:
        if key in sparse_rows:
            rows = sparse_rows[key]
            columns.append(TypedColumn(key, [records[row][key] for row in rows], np.array(rows)))
        else:
            columns.append(TypedColumn(key, [record.get(key) for record in records]))
    return columns


class CellConverter:
    """Converts the columns that `selector` selects.

    With `nested_as_text`, nothing is flattened: an object is one JSON text and a list is joined by
    `|`, which is how models of format version 1 read them.
    """

    def __init__(self, selector: ColumnSelector, nested_as_text: bool) -> None:
        self._selector = selector
        self.nested_as_text = nested_as_text

    def to_blocks(self, source_name: str, batches: Iterable[TypedBatch]) -> Iterator[Block]:
        first_row = 1
        for batch in batches:
            row_numbers = first_row + np.arange(batch.row_count)
            yield Block(f"{source_name}: row", row_numbers, self.to_cells(batch.columns))
            first_row += batch.row_count

    def to_cells(self, columns: Sequence[TypedColumn]) -> dict[str, Cells]:
        flat = dict(self._flatten(columns))
        mean_size = sum(len(column.values) for column in flat.values()) // max(1, len(flat))
        return dict(zip(flat, thread_map(_to_cells, flat.values(), mean_size), strict=True))

    def _flatten(self, columns: Sequence[TypedColumn]) -> Iterator[tuple[str, TypedColumn]]:
        """Yields the key and the values of each selected column, with no nesting left."""
        for key, position in self._selector.select(column.name for column in columns).items():
            column = columns[position]
            column = dataclasses.replace(column, values=_to_arrow(column.values))
            if not self.nested_as_text:
                while _has_lists(column.values):
                    column = _explode_lists(column)
                if _has_objects(column.values):
                    members, column = _unnest_objects(column)
                    yield from self._flatten(members)
                    if not len(column.values):
                        self._selector.record_object(key)
                        continue
            if getattr(column.values, "type", None) != pa.null():
                self._selector.record_plain_values(key)
            yield key, column


def _to_arrow(values: Any) -> Any:
    """Returns an Arrow array, or a Python list if the values are nested or of mixed types."""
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
        categorical = getattr(values, "cat", values)
        codes = np.asarray(categorical.codes)
        categories = _to_texts(_to_arrow(categorical.categories))
        return pa.DictionaryArray.from_arrays(codes, categories, mask=codes < 0)
    if getattr(values, "ndim", 1) > 1:
        return list(values)
    dtype = getattr(values, "dtype", None)
    holds_python_objects = getattr(dtype, "kind", "O") == "O"
    if holds_python_objects and getattr(dtype, "storage", None) != "pyarrow":
        if hasattr(values, "notna"):  # a pandas series, which has several kinds of null
            values = np.where(values.notna(), values.to_numpy(object), None)
        values = values if isinstance(values, list) else list(values)
        if _any_instance(values, (Mapping, *_LIST_TYPES)):
            return values
    try:
        return _to_arrow(pa.array(values, from_pandas=True))
    except _NOT_CONVERTIBLE:
        return list(values)


def _any_instance(values: list, types: tuple[type, ...]) -> bool:
    return any(issubclass(value_type, types) for value_type in set(map(type, values)))


def _has_lists(values: Any) -> bool:
    if isinstance(values, list):
        return _any_instance(values, _LIST_TYPES)
    return isinstance(values.type, _ARROW_LISTS) and not pa.types.is_map(values.type)


def _has_objects(values: Any) -> bool:
    if isinstance(values, list):
        return _any_instance(values, (Mapping,))
    return isinstance(values, pa.StructArray) or (
        isinstance(values, pa.MapArray) and len(values) > 0
    )


def _explode_lists(column: TypedColumn) -> TypedColumn:
    """Returns an entry for each element. A plain value among lists counts as a list of one."""
    values = column.values
    if isinstance(values, list):
        lists = [value if isinstance(value, _LIST_TYPES) else _as_list(value) for value in values]
        counts = np.fromiter(map(len, lists), np.int64, len(lists))
        elements = _to_arrow(list(itertools.chain.from_iterable(lists)))
    else:
        counts = pc.list_value_length(values).fill_null(0).to_numpy()
        elements = _to_arrow(values.flatten())
    rows = column.rows_of(np.repeat(np.arange(len(counts)), counts))
    return TypedColumn(column.name, elements, rows, is_list=True)


def _as_list(value: Any) -> list:
    return [] if value is None else [value]


def _unnest_objects(column: TypedColumn) -> tuple[list[TypedColumn], TypedColumn]:
    """Returns a column for each member, and a column of the values that are not objects."""
    values = column.values
    if isinstance(values, pa.MapArray):
        values = [dict(pairs or ()) for pairs in values.to_pylist()]
    if isinstance(values, pa.StructArray):
        names = [field.name for field in values.type]
        members = list(map(TypedColumn, names, values.flatten()))
        plain = np.zeros(0, np.int64)
    else:
        members = records_to_columns([x if isinstance(x, Mapping) else {} for x in values])
        plain = np.flatnonzero([not isinstance(x, Mapping) and _to_text(x) != "" for x in values])
    member_columns = []
    for member in members:
        rows = column.rows if member.rows is None else column.rows_of(member.rows)
        name = f"{column.name}.{member.name}"
        member_columns.append(TypedColumn(name, member.values, rows, column.is_list))
    plain_values = [values[entry] for entry in plain]
    plain_column = TypedColumn(column.name, plain_values, column.rows_of(plain), column.is_list)
    return member_columns, plain_column


def _to_cells(column: TypedColumn) -> Cells:
    values = column.values
    declared_type = _declared_type(values)
    if isinstance(values, pa.DictionaryArray):
        used, codes = dictionary_encode(values.indices)
        cells = Cells.from_dictionary(_to_texts(values.dictionary).take(used), codes)
    elif declared_type in ("number", "float64") and not isinstance(values, list):
        distinct, codes = dictionary_encode(values)  # so that each number is formatted once
        cells = Cells.from_dictionary(_to_texts(distinct), codes)
    else:
        cells = Cells.from_texts(_to_texts(values))
    return dataclasses.replace(
        cells, rows=column.rows, declared_type=declared_type, is_list=column.is_list
    )


def _declared_type(values: Any) -> DeclaredType:
    if isinstance(values, list):  # of mixed types, such as numbers with NA among them
        words = {value for value in values if isinstance(value, str)}
        return "" if any(char.isdigit() for word in words for char in word) else "number"
    arrow_type = values.type
    if pa.types.is_dictionary(arrow_type):
        return "category"
    if pa.types.is_floating(arrow_type):
        return "float64" if pa.types.is_float64(arrow_type) else "float32"
    if pa.types.is_integer(arrow_type) or pa.types.is_decimal(arrow_type):
        return "number"
    return "string" if "string" in str(arrow_type) else ""


def _to_texts(values: Any) -> pa.Array:
    """Formats the values with Arrow where it can, and otherwise one by one."""
    if not isinstance(values, list) and not isinstance(values.type, pa.BaseExtensionType):
        try:
            return _cast_to_texts(values)
        except pa.ArrowException:  # nested values, or bytes that are not UTF-8
            pass
    values = values if isinstance(values, list) else values.to_pylist()
    return pa.array([_to_text(x).encode(errors="ignore") for x in values], pa.large_string())


def _cast_to_texts(values: pa.Array) -> pa.Array:
    """Casts to strings. A whole float is written as an integer, and NaN becomes null."""
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    texts = values.cast(pa.large_string())
    if not pa.types.is_floating(values.type):
        return texts
    numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
    is_whole = (np.abs(numbers) < 2**53) & (np.rint(numbers) == numbers)
    digits = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(texts.type)
    return pc.if_else(np.isnan(numbers), None, pc.if_else(is_whole, digits, texts))


def _to_text(value: Any) -> str:
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
        return ""
    if isinstance(value, _LIST_TYPES):
        return "|".join(map(_to_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return json.dumps(value, sort_keys=True, default=str) if isinstance(value, dict) else str(value)
