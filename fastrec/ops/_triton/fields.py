"""What the Triton kernels that read a table by ids share: entries, and the report of a bad id."""

import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._embedding import fields as _fields
from fastrec.ops._embedding import row_gradients
from fastrec.ops._embedding.reference import entry_weights, redirect_empty_slots
from fastrec.ops._embedding.row_gradients import RowGradients
from fastrec.ops._triton import span
from fastrec.ops._triton.alarm import Alarm

CHECKED = tl.constexpr(16)  # columns that one step of `check_rows` looks at


class Layout(Alarm):
    """The fields as kernels see them. A `with` block around a launch raises for a bad id.

    Each column has a place of its own in the report, which tells the field. The id 0 is never bad,
    so it stands for no report.
    """

    def __init__(self, sizes: Sequence[int], widths: Sequence[int], device: torch.device) -> None:
        super().__init__(sum(widths), self._bad_id)
        self.columns = _fields.layout(sizes, widths, device)
        self._facts = _fields.layout(sizes, widths, torch.device("cpu")).tolist()
        firsts = [fact[3] for e, fact in enumerate(self._facts) if fact[3] == e]
        self.firsts = self.columns.new_tensor(firsts)
        self.counts = len(sizes), sum(widths), max(widths)  # N, E and WIDEST
        self.wide = max(widths) > 1

    def _bad_id(self, report: list[int]) -> str:
        column, value = next(found for found in enumerate(report) if found[1])
        _, size, field, *_ = self._facts[column]
        return _fields.bad_id_message(field, size, value)

    def entries(
        self, ids: Tensor, values: Tensor | None, mean: bool
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """The first arguments of every kernel: ids, their factors if any, and the columns."""
        if mean and self.wide:
            by_column = _fields.Field(*self.columns.unbind(1))
            values = entry_weights(ids, values, by_column, True, torch.float32)
        return ids.contiguous(), values if values is None else values.contiguous(), self.columns

    def touched(self, rows: Tensor) -> Tensor:
        return redirect_empty_slots(rows) if self.wide else rows


_layouts = functools.cache(Layout)


def layout(sizes: Sequence[int], widths: Sequence[int], ids: Tensor) -> Layout:
    return _layouts(tuple(sizes), tuple(widths), ids.device)


def room_for_entries(ids: Tensor, tables: Sequence[Tensor], wanted: Sequence[bool]) -> RowGradients:
    return row_gradients.allocate(ids.numel(), tables, wanted)


@triton.jit
def _read(ids, columns, b, e, real, E):
    """The id, whether it has a row, and whether it is bad."""
    value = tl.load(ids + b * E + e, real, other=0).to(tl.int64)
    filled = real & (value >= 0) & (value < tl.load(columns + e * 5 + 1, e < E, other=0))
    empty = (value == -1) & (tl.load(columns + e * 5 + 4, e < E, other=0) > 1)
    return value, filled, real & ~filled & ~empty


@triton.jit
def entry(ids, values, columns, b, e, real, E):
    """An entry's row of the table and its factor. The row is -1 where there is none; the factor is
    then 0, or NaN for a bad id."""
    value, filled, bad = _read(ids, columns, b, e, real, E)
    row = tl.where(filled, value + tl.load(columns + e * 5, e < E, other=0), -1)
    if values is None:
        scale = filled.to(tl.float32)
    else:
        scale = tl.where(filled, tl.load(values + b * E + e, real, other=0.0).to(tl.float32), 0.0)
    return row, tl.where(bad, float("nan"), scale)


@triton.jit
def report_entry(report, ids, columns, b, e, real, E):
    value, _, bad = _read(ids, columns, b, e, real, E)
    tl.store(report + e + 0 * value, value, bad)


@triton.jit
def check_rows(report, ids, columns, b, real, E):
    """Reports the bad ids of the rows `b`, a vector. Apart, so that no store holds up the loads."""
    for step in range(triton.cdiv(E, CHECKED)):
        e = span(step, CHECKED)[None, :]
        report_entry(report, ids, columns, b[:, None], e, real[:, None] & (e < E), E)


@triton.jit
def vectors(table, strides, row, m, M):
    """`[rows, m]` in float32, with zeros for the row -1."""
    offsets = row[:, None] * strides[0] + m[None, :] * strides[1]
    return tl.load(table + offsets, (row >= 0)[:, None] & (m < M)[None, :], other=0.0).to(
        tl.float32
    )


@triton.jit
def linear_terms(linear, strides, row, scale):
    return scale * tl.load(linear + row * strides[0], row >= 0, other=0.0).to(tl.float32)


@triton.jit
def store_rows(rows, at, row, real, WIDEST: tl.constexpr):
    """With empty slots `Layout.touched` replaces each -1; without, only a bad id has one."""
    tl.store(rows + at, row if WIDEST > 1 else tl.maximum(row, 0), real)
