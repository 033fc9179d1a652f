"""`lookup_fm` in Triton, with the largest term set apart as in csrc/kernels/lookup_fm.cpp."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._embedding.row_gradients import RowGradients
from fastrec.ops._triton import block, cdiv, kernel, launch, load_tile, span, store_tile
from fastrec.ops._triton.fields import (
    check_rows,
    entry,
    layout,
    linear_terms,
    room_for_entries,
    store_rows,
    vectors,
)

TILE = 256  # values for each program going forward: small, so that a batch of 4,096 fills the chip


@kernel
def _forward(
    ids, values, columns, table, strides, linear, linear_strides, out, kept, report, batch,
    E: tl.constexpr, M: tl.constexpr, ROWS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    b = span(tl.program_id(0), ROWS)
    total = tl.zeros((ROWS, DIMS), tl.float32)
    single = tl.zeros((ROWS,), tl.float32)
    for m_block in range(max(triton.cdiv(M, DIMS), 1)):
        m = span(m_block, DIMS)
        rest = tl.zeros((ROWS, DIMS), tl.float32)
        largest = tl.zeros((ROWS, DIMS), tl.float32)
        for e in tl.range(E, loop_unroll_factor=8):
            row, scale = entry(ids, values, columns, b, e, b < batch, E)
            term = scale[:, None] * vectors(table, strides, row, m, M)
            total += term * (rest + largest)
            larger = (tl.abs(term) > tl.abs(largest)) | (term != term)
            rest += tl.where(larger, largest, term)
            largest = tl.where(larger, term, largest)
            if linear is not None:
                single += tl.where(
                    m_block == 0, linear_terms(linear, linear_strides, row, scale), 0.0
                )
        store_tile(kept, b, m, batch, M, rest)
        store_tile(kept + batch.to(tl.int64) * M, b, m, batch, M, largest)
    tl.store(out + b, single + tl.sum(total, 1), b < batch)
    check_rows(report, ids, columns, b, b < batch, E)


@kernel
def _backward(
    ids, values, columns, grad, grad_strides, table, strides, kept, rows, sums, linear_sums, batch,
    E: tl.constexpr, WIDEST: tl.constexpr, M: tl.constexpr, ROWS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    at = span(tl.program_id(0), ROWS)  # in [B, E]
    b = at // E
    row, scale = entry(ids, values, columns, b, at % E, b < batch, E)
    slope = scale * tl.load(grad + b * grad_strides[0], row >= 0, other=0.0).to(tl.float32)
    if sums is not None:
        for m_block in range(triton.cdiv(M, DIMS)):
            m = span(m_block, DIMS)
            term = scale[:, None] * vectors(table, strides, row, m, M)
            rest = load_tile(kept, b, m, batch, M, (M, 1))
            largest = load_tile(kept + batch.to(tl.int64) * M, b, m, batch, M, (M, 1))
            others = tl.where((term == largest) | (term != term), rest, rest + (largest - term))
            result = tl.where((row >= 0)[:, None], slope[:, None] * others, 0.0)
            store_tile(sums, at, m, batch.to(tl.int64) * E, M, result)
    if linear_sums is not None:
        tl.store(linear_sums + at, slope, b < batch)
    store_rows(rows, at, row, b < batch, WIDEST)


def forward(
    ids: Tensor,
    table: Tensor,
    linear: Tensor | None,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    out: Tensor,
    term_sums: Tensor,
) -> None:
    fields, (batch, columns), dim = layout(sizes, widths, ids), ids.shape, table.shape[1]
    dims = block(dim, 64, least=1)
    rows = min(TILE // dims, 32)
    with fields as report:
        launch(
            _forward, cdiv(batch, rows),
            *fields.entries(ids, values, mean), table, table.stride(),
            linear, (1, 1) if linear is None else linear.stride(), out, term_sums, report,
            batch, columns, dim, rows, dims, num_warps=2,
        )  # fmt: skip


def row_gradients(
    grad_out: Tensor,
    ids: Tensor,
    table: Tensor,
    linear: Tensor | None,
    values: Tensor | None,
    term_sums: Tensor,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    needs: Sequence[bool],
) -> RowGradients:
    fields, dim = layout(sizes, widths, ids), table.shape[1]
    rows, sums = room_for_entries(ids, [table, linear], needs)
    dims = block(dim, 64, least=1)
    entries = min(4 * TILE // dims, 256)
    launch(
        _backward, cdiv(ids.numel(), entries),
        *fields.entries(ids, values, mean), grad_out, grad_out.stride(), table, table.stride(),
        term_sums.contiguous(), rows, *sums, ids.shape[0], *fields.counts[1:], dim, entries, dims,
    )  # fmt: skip
    return RowGradients(fields.touched(rows), sums)
