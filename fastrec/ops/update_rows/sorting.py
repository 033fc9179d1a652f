"""Sorts a gradient's entries by row, which the Triton kernels need.

An FM's two tables are read by the same ids, so their gradients share one tensor of row numbers.
Within `sharing_sorts`, it is sorted only once.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from torch import Tensor


@dataclass
class _LastSort:
    key: tuple[object, ...] = ()
    rows: Tensor | None = None  # kept alive, so that no other tensor can get the address in `key`
    result: tuple[Tensor, Tensor] | None = None


_last_sort: ContextVar[_LastSort | None] = ContextVar("last_sort", default=None)


@contextlib.contextmanager
def sharing_sorts() -> Iterator[None]:
    """Lets successive calls with the same rows share a sort. The block must not change any rows."""
    token = _last_sort.set(_LastSort())
    try:
        yield
    finally:
        _last_sort.reset(token)


def sort_rows(rows: Tensor, table_rows: int, trusted: bool = False) -> tuple[Tensor, Tensor]:
    """Returns the contiguous `rows` in ascending order, and each one's position before the sort.

    `trusted` says that all of them are in range.
    """
    last = _last_sort.get() or _LastSort()
    key = (rows.device, rows.data_ptr(), len(rows), table_rows, trusted)
    if last.result is None or last.key != key:
        last.key, last.rows, last.result = key, rows, _sort(rows, table_rows, trusted)
    return last.result


def _sort(rows: Tensor, table_rows: int, trusted: bool) -> tuple[Tensor, Tensor]:
    """Sorts as int32 where the table allows, since a radix sort then needs half the passes."""
    if table_rows < 2**31:
        rows = (rows if trusted else rows.clamp(-1, table_rows)).int()  # No bad row wraps around.
    return rows.sort(stable=True)
