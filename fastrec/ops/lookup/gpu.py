"""`lookup` in Triton. A program copies a block of entries; all that counts is bandwidth."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._embedding.row_gradients import RowGradients
from fastrec.ops._triton import block, cdiv, kernel, launch, span, store_tile
from fastrec.ops._triton.fields import (
    entry,
    layout,
    report_entry,
    room_for_entries,
    store_rows,
    vectors,
)

TILE = 1024  # values for each program: two loads of 16 bytes in flight for each thread


@kernel
def _forward(
    ids, values, columns, firsts, table, strides, out, report, batch,
    N: tl.constexpr, E: tl.constexpr, WIDEST: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    at = span(tl.program_id(0) // triton.cdiv(M, DIMS), ROWS)  # in [B, N]
    m = span(tl.program_id(0) % triton.cdiv(M, DIMS), DIMS)
    b, first, width = at // N, at % N, 1
    if WIDEST > 1:
        first = tl.load(firsts + first)
        width = tl.load(columns + first * 5 + 4)
    total = tl.zeros((ROWS, DIMS), tl.float32)
    for slot in range(WIDEST):
        real = (b < batch) & (slot < width)
        row, scale = entry(ids, values, columns, b, first + slot, real, E)
        total += scale[:, None] * vectors(table, strides, row, m, M)
        report_entry(report, ids, columns, b, first + slot, real, E)
    store_tile(out, at, m, batch.to(tl.int64) * N, M, total)


@kernel
def _backward(
    ids, values, columns, grad, grad_strides, rows, sums, batch,
    N: tl.constexpr, E: tl.constexpr, WIDEST: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    at = span(tl.program_id(0), ROWS)  # in [B, E]
    b, e = at // E, at % E
    row, scale = entry(ids, values, columns, b, e, b < batch, E)
    store_rows(rows, at, row, b < batch, WIDEST)
    if sums is not None:
        start = grad + b * grad_strides[0] + tl.load(columns + e * 5 + 2) * grad_strides[1]
        for m_block in range(triton.cdiv(M, DIMS)):
            m = span(m_block, DIMS)
            inside = (row >= 0)[:, None] & (m < M)[None, :]
            slope = tl.load(start[:, None] + m[None, :] * grad_strides[2], inside, other=0.0)
            store_tile(sums, at, m, batch.to(tl.int64) * E, M, scale[:, None] * slope)


def _tile(dim: int) -> tuple[int, int]:
    dims = block(dim, 64, least=1)
    return min(TILE // dims, 256), dims


def forward(
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    out: Tensor,
) -> None:
    fields, (batch, count, dim) = layout(sizes, widths, ids), out.shape
    rows, dims = _tile(dim)
    with fields as report:
        launch(
            _forward, cdiv(batch * count, rows) * cdiv(dim, dims),
            *fields.entries(ids, values, mean), fields.firsts, table, table.stride(), out, report,
            batch, *fields.counts, dim, rows, dims,
        )  # fmt: skip


def row_gradients(
    grad_out: Tensor,
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    needs: Sequence[bool],
) -> RowGradients:
    fields, (batch, _, dim) = layout(sizes, widths, ids), grad_out.shape
    # A sparse gradient is kept and scaled in place, so it may not share memory with `grad_out`.
    as_it_is = values is None and not fields.wide and not sparse
    rows, [sums] = room_for_entries(ids, [table], [not as_it_is])
    tile = (256, 1) if as_it_is else _tile(dim)
    launch(
        _backward, cdiv(ids.numel(), tile[0]),
        *fields.entries(ids, values, mean), grad_out, grad_out.stride(), rows, sums,
        batch, *fields.counts, dim, *tile,
    )  # fmt: skip
    return RowGradients(
        fields.touched(rows), [grad_out.reshape(ids.numel(), dim) if as_it_is else sums]
    )
