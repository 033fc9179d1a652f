"""`lookup_ffm` in Triton. A program takes one row, and an entry's partners as one tile."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._embedding.row_gradients import RowGradients
from fastrec.ops._triton import block, launch, span
from fastrec.ops._triton.fields import (
    check_rows,
    entry,
    layout,
    linear_terms,
    room_for_entries,
    store_rows,
)


@triton.jit
def _vectors(table, strides, row, field, m, inside, M):
    """What `row` holds for `field`, where one of the two runs along the partners."""
    offsets = (row * strides[0] + field * M * strides[1])[:, None] + m[None, :] * strides[1]
    return tl.load(table + offsets, inside[:, None] & (m < M)[None, :], other=0.0).to(tl.float32)


@triton.jit
def _forward(
    ids, values, columns, table, strides, linear, linear_strides, out, report,
    E: tl.constexpr, M: tl.constexpr, PARTNERS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    b = tl.program_id(0).to(tl.int64)
    total = tl.zeros((PARTNERS, DIMS), tl.float32)
    single = tl.zeros((PARTNERS,), tl.float32)
    for step in range(triton.cdiv(E, PARTNERS)):
        others = span(step, PARTNERS)
        rows, scales = entry(ids, values, columns, b, others, others < E, E)
        fields = tl.load(columns + others * 5 + 2, others < E, other=0)
        single += 0 * scales  # NaN for a bad id
        if linear is not None:
            single += linear_terms(linear, linear_strides, rows, scales)
        for m_block in range(triton.cdiv(M, DIMS)):
            m = span(m_block, DIMS)
            for e in tl.range(tl.minimum((step + 1) * PARTNERS, E) - 1, loop_unroll_factor=4):
                row, scale = entry(ids, values, columns, b, e, e < E, E)
                paired = (others > e) & (rows >= 0) & (row >= 0)
                own = _vectors(table, strides, row, fields, m, paired, M)
                theirs = _vectors(table, strides, rows, tl.load(columns + e * 5 + 2), m, paired, M)
                total += tl.where(paired, scale * scales, 0.0)[:, None] * own * theirs
    tl.store(out + b, tl.sum(single + tl.sum(total, 1)))
    check_rows(report, ids, columns, b + span(0, 1), span(0, 1) == 0, E)


@triton.jit
def _backward(
    ids, values, columns, firsts, grad, grad_strides, table, strides, rows, sums, linear_sums,
    N: tl.constexpr, E: tl.constexpr, WIDEST: tl.constexpr, M: tl.constexpr,
    PARTNERS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    at = tl.program_id(0).to(tl.int64)  # in [B, E]
    b, e = at // E, at % E
    row, scale = entry(ids, values, columns, b, e, e < E, E)
    slope = scale * tl.load(grad + b * grad_strides[0], row >= 0, other=0.0).to(tl.float32)
    field = tl.load(columns + e * 5 + 2)
    if sums is not None:
        for step in range(triton.cdiv(N, PARTNERS) * triton.cdiv(M, DIMS)):
            fields = span(step % triton.cdiv(N, PARTNERS), PARTNERS)
            m = span(step // triton.cdiv(N, PARTNERS), DIMS)
            first = tl.load(firsts + fields, fields < N, other=0)
            width = tl.load(columns + first * 5 + 4, fields < N, other=0)
            total = tl.zeros((PARTNERS, DIMS), tl.float32)
            for slot in range(WIDEST):
                real = (slot < width) & (first + slot != e) & (row >= 0)
                theirs, scales = entry(ids, values, columns, b, first + slot, real, E)
                vectors = _vectors(table, strides, theirs, field, m, theirs >= 0, M)
                total += tl.where(theirs >= 0, slope * scales, 0.0)[:, None] * vectors
            offsets = (at * N + fields[:, None]) * M + m[None, :]
            tl.store(sums + offsets, total, (fields < N)[:, None] & (m < M)[None, :])
    if linear_sums is not None:
        tl.store(linear_sums + at, slope)
    store_rows(rows, at, row, e < E, WIDEST)


def _tile(partners: int, dim: int) -> tuple[int, int, int]:
    return dim, block(partners, 64, least=2), block(dim, 8, least=1)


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
) -> None:
    fields, (batch, columns) = layout(sizes, widths, ids), ids.shape
    with fields as report:
        launch(
            _forward, batch,
            *fields.entries(ids, values, mean), table, table.stride(),
            linear, (1, 1) if linear is None else linear.stride(), out, report,
            columns, *_tile(columns, table.shape[1] // len(sizes)), num_warps=2,
        )  # fmt: skip


def row_gradients(
    grad_out: Tensor,
    ids: Tensor,
    table: Tensor,
    linear: Tensor | None,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    needs: Sequence[bool],
) -> RowGradients:
    fields = layout(sizes, widths, ids)
    rows, sums = room_for_entries(ids, [table, linear], needs)
    launch(
        _backward, ids.numel(),
        *fields.entries(ids, values, mean), fields.firsts, grad_out, grad_out.stride(),
        table, table.stride(), rows, *sums,
        *fields.counts, *_tile(len(sizes), table.shape[1] // len(sizes)), num_warps=1,
    )  # fmt: skip
    return RowGradients(fields.touched(rows), sums)
