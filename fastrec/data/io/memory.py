"""Frames, Arrow tables, dictionaries of columns, records and arrays."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from fastrec.data import DataError
from fastrec.data.io import cells
from fastrec.data.io.typed import Column, record_columns
from fastrec.data.messages import option, plural


def read_memory(
    data: Any, source: str, array_names: Sequence[Sequence[str]], strict: bool
) -> Iterator[tuple[int, list[Column]]]:
    """Batches of the data's columns, each with its number of rows.

    An array's columns take the first of `array_names` that fits. If none does, they are called
    0, 1 and so on, unless `strict` is set.
    """
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        for rows in row_slices(len(data)):
            yield rows.stop - rows.start, record_columns(data[rows])
        return
    columns = _named_columns(data)
    if columns is None:
        columns = _array_columns(data, source, array_names, strict)
    for name, values in columns:
        if isinstance(values, str | bytes | set) or not isinstance(values, Sized):
            raise DataError(
                f"{source} has a single value as its column {name!r}; give one row as a list of "
                "one dictionary, or as a frame"
            )
    counts = {len(values) for _, values in columns}
    if len(counts) > 1:
        raise DataError(f"{source} has columns of different lengths: {sorted(counts)}")
    for rows in row_slices(max(counts, default=0)):
        yield rows.stop - rows.start, [Column(name, sliced(own, rows)) for name, own in columns]


def one_column(labels: Any) -> Any:
    """Labels as a sequence, also if they are a frame or an array of one column."""
    if isinstance(labels, str | bytes) or not hasattr(labels, "__getitem__"):
        raise DataError(f"got {labels!r:.40} as the labels; expected one for each row")
    is_nested = isinstance(labels, list) and labels and isinstance(labels[0], list)
    if is_nested or hasattr(labels, "columns") or getattr(labels, "ndim", 1) == 2:
        labels = np.asarray(labels, object if is_nested else None)
        return labels[:, 0] if labels.shape[1:] == (1,) else labels
    return labels


def row_slices(count: int) -> list[slice]:
    size = cells.BLOCK_ROWS
    return [slice(start, min(count, start + size)) for start in range(0, count, size)]


def sliced(values: Any, rows: slice) -> Any:
    return getattr(values, "iloc", values)[rows]


def _named_columns(data: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
        return list(data.items())
    if hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        return list(zip(table.column_names, table.columns, strict=True))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    return None


def _array_columns(
    data: Any, source: str, array_names: Sequence[Sequence[str]], strict: bool
) -> list[tuple[Any, Any]]:
    array = np.array(data, dtype=object) if isinstance(data, list) else np.asarray(data)
    if array.ndim != 2:
        raise DataError(
            f"got a {type(data).__name__} of shape {list(array.shape)}; expected a path, a frame, "
            "a dictionary of columns, records, or an array of shape [rows, columns]"
        )
    for names in array_names:
        if len(names) == array.shape[1]:
            return list(zip(names, array.T, strict=True))
    if strict:
        raise DataError(
            f"{source} has {plural(array.shape[1], 'column')}, but {option('columns')} names "
            f"{len(array_names[0])}"
        )
    return list(enumerate(array.T))
