"""Helpers for NumPy arrays. This module can be imported without Arrow."""

import zlib
from typing import Any, NamedTuple

import numpy as np


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def exclusive_cumsum(counts: np.ndarray) -> np.ndarray:
    """Returns where each segment starts, if segments of these lengths lie end to end.

    >>> exclusive_cumsum(np.array([2, 3, 1]))
    array([0, 2, 5])
    """
    return np.cumsum(counts) - counts


def concat_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenates `arange(start, start + count)` for each start and count.

    >>> concat_ranges(np.array([10, 3]), np.array([2, 3]))
    array([10, 11,  3,  4,  5])
    """
    return np.repeat(starts - exclusive_cumsum(counts), counts) + np.arange(counts.sum())


def positions_in_row(rows: np.ndarray) -> np.ndarray:
    """Returns each entry's position within its row. `rows` must be sorted.

    >>> positions_in_row(np.array([0, 0, 2, 2, 2]))
    array([0, 1, 0, 1, 2])
    """
    return np.arange(len(rows)) - exclusive_cumsum(np.bincount(rows))[rows]


def first_true(mask: np.ndarray) -> int | None:
    """Returns the index of the first true element, or None if there is none.

    >>> first_true(np.array([False, True, True])), first_true(np.array([False]))
    (1, None)
    """
    return int(mask.argmax()) if mask.any() else None


def checksum(*arrays: np.ndarray | None) -> int:
    """Returns the CRC-32 of the arrays' bytes. None is skipped."""
    total = 0
    for array in arrays:
        if array is not None:
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


class StringBuffers(NamedTuple):
    """Strings in Arrow's CSR layout: string i is `data[offsets[i] : offsets[i + 1]]`."""

    data: np.ndarray  # UTF-8 bytes
    offsets: np.ndarray


def to_buffers(strings: Any) -> StringBuffers:
    """Returns the buffers of an Arrow array of large strings, without copying the bytes."""
    if not len(strings):
        return StringBuffers(np.zeros(0, np.uint8), np.zeros(1, np.int64))
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[strings.offset :][: len(strings) + 1]
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return StringBuffers(data, offsets - offsets[0])


def from_buffers(data: np.ndarray, offsets: np.ndarray) -> Any:
    """Returns the Arrow array of large strings that has these buffers."""
    import pyarrow as pa  # synthetic data trains without it

    count = len(offsets) - 1
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data))
