"""Reads data in memory: frames, Arrow tables, dictionaries of columns, records and arrays."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from fastrec.data import DataError
from fastrec.data.io.cells import block_slices
from fastrec.data.io.request import ReadRequest
from fastrec.data.io.typed import TypedBatch, TypedColumn, records_to_columns
from fastrec.data.messages import plural, spell_option


def read_frame(data: Any, source_name: str, request: ReadRequest) -> Iterator[TypedBatch]:
    """Yields the data's columns in batches of rows."""
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        for rows in block_slices(len(data)):
            yield TypedBatch(rows.stop - rows.start, records_to_columns(data[rows]))
        return
    columns = _named_columns(data)
    if columns is None:
        columns = _array_columns(data, source_name, request)
    for name, values in columns:
        if isinstance(values, str | bytes | set) or not isinstance(values, Sized):
            raise DataError(
                f"{source_name} has a single value as its column {name!r}; give one row as a list "
                "of one dictionary, or as a frame"
            )
    lengths = {len(values) for _, values in columns}
    if len(lengths) > 1:
        raise DataError(f"{source_name} has columns of different lengths: {sorted(lengths)}")
    for rows in block_slices(max(lengths, default=0)):
        batch = [TypedColumn(name, slice_rows(values, rows)) for name, values in columns]
        yield TypedBatch(rows.stop - rows.start, batch)


def as_label_sequence(labels: Any) -> Any:
    """Returns the labels as a flat sequence, also if they are a frame or array of one column."""
    if isinstance(labels, str | bytes) or not hasattr(labels, "__getitem__"):
        raise DataError(f"got {labels!r:.40} as the labels; expected one for each row")
    is_nested = isinstance(labels, list) and labels and isinstance(labels[0], list)
    if is_nested or hasattr(labels, "columns") or getattr(labels, "ndim", 1) == 2:
        labels = np.asarray(labels, object if is_nested else None)
        return labels[:, 0] if labels.shape[1:] == (1,) else labels
    return labels


def slice_rows(values: Any, rows: slice) -> Any:
    """Slices by position, whatever index a pandas series has."""
    return getattr(values, "iloc", values)[rows]


def _named_columns(data: Any) -> list[tuple[Any, Any]] | None:
    """Returns each column's name and values, or None if the data has no names."""
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
        return list(data.items())
    if hasattr(data, "__arrow_c_stream__"):
        frame = pa.table(data)
        return list(zip(frame.column_names, frame.columns, strict=True))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    return None


def _array_columns(data: Any, source_name: str, request: ReadRequest) -> list[tuple[Any, Any]]:
    """Names an array's columns as given, or else as remembered, or else 0, 1 and so on."""
    array = np.asarray(data, dtype=object if isinstance(data, list) else None)
    if array.ndim != 2:
        raise DataError(
            f"got a {type(data).__name__} of shape {list(array.shape)}; expected a path, a frame, "
            "a dictionary of columns, records, or an array of shape [rows, columns]"
        )
    given, width = request.given_names, array.shape[1]
    if given and len(given) != width:
        raise DataError(
            f"{source_name} has {plural(width, 'column')}, but {spell_option('columns')} names "
            f"{len(given)}"
        )
    for names in [given] if given else request.remembered_names:
        if len(names) == width:
            return list(zip(names, array.T, strict=True))
    return list(enumerate(array.T))
