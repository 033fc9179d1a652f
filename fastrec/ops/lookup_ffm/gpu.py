"""`lookup_ffm` in Triton. A row of the table holds one embedding of size M for each of N fields.

Below, v(e, i) = weights[b, e] table[row(b, e), i] is entry e's weighted embedding for field i.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.embedding import (
    FIELD_NUMBER,
    FIELD_WIDTH,
    device_fields,
    field_member,
    linear_stride,
    linear_terms,
    load_entry,
    report_bad_ids,
    store_touched_rows,
)
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.tiles import block_range, block_size

MAX_BLOCK_PARTNERS = 64
MAX_BLOCK_M = 8  # Field-aware embeddings are short, so most of a tile goes to the partners.


@triton.jit
def _load_embeddings(table, strides, row, field, m, mask, M):
    """Returns table[row, field, m]. One of `row` and `field` is a vector over the partners."""
    offsets = (row * strides[0] + field * M * strides[1])[:, None] + m[None, :] * strides[1]
    return tl.load(table + offsets, mask[:, None] & (m < M)[None, :], other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["columns"])
def lookup_ffm_forward_kernel(
    ids, weights, layout, table, linear, out, errors, bad_result, columns,
    TABLE_STRIDES: tl.constexpr, LINEAR_STRIDE: tl.constexpr,
    N: tl.constexpr, WIDE: tl.constexpr, M: tl.constexpr,
    BLOCK_E: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """out[b] = the linear terms + Σ over e < e' of ⟨v(e, field(e')), v(e', field(e))⟩.

    A program computes one row of ids [B, E]. It pairs one entry at a time with a tile of partners,
    whose embeddings in that entry's row of the table lie side by side.
    """
    E = columns if WIDE else N
    b = tl.program_id(0).to(tl.int64)
    acc = tl.zeros((BLOCK_E, BLOCK_M), tl.float32)
    acc_linear = tl.zeros((BLOCK_E,), tl.float32)
    for e_block in range(tl.cdiv(E, BLOCK_E)):
        partners = block_range(e_block, BLOCK_E)
        partner_rows, partner_weights = load_entry(
            ids, weights, layout, b, partners, partners < E, E, bad_result
        )
        field_ptrs = field_member(layout, partners, FIELD_NUMBER)
        partner_fields = tl.load(field_ptrs, partners < E, other=0)
        acc_linear += 0 * partner_weights  # This passes on the NaN of a bad id.
        if linear is not None:
            acc_linear += linear_terms(linear, LINEAR_STRIDE, partner_rows, partner_weights)
        for m_block in range(triton.cdiv(M, BLOCK_M)):
            m = block_range(m_block, BLOCK_M)
            for e in tl.range(tl.minimum((e_block + 1) * BLOCK_E, E) - 1, loop_unroll_factor=4):
                row, weight = load_entry(ids, weights, layout, b, e, e < E, E)
                mask = (partners > e) & (tl.minimum(partner_rows, row) >= 0)
                own = _load_embeddings(table, TABLE_STRIDES, row, partner_fields, m, mask, M)
                field = tl.load(field_member(layout, e, FIELD_NUMBER))
                theirs = _load_embeddings(table, TABLE_STRIDES, partner_rows, field, m, mask, M)
                acc += tl.where(mask, weight * partner_weights, 0.0)[:, None] * own * theirs
    tl.store(out + b, tl.sum(acc_linear + tl.sum(acc, 1)))
    # The check takes a vector of rows and its mask, which here have one item.
    report_bad_ids(errors, ids, layout, b + block_range(0, 1), block_range(0, 1) == 0, E)


@triton.jit(do_not_specialize=["columns", "max_width"])
def lookup_ffm_backward_kernel(
    ids, weights, layout, first_columns, grad_out, table, rows, grad_table, grad_linear,
    columns, max_width, GRAD_STRIDE: tl.constexpr, TABLE_STRIDES: tl.constexpr,
    N: tl.constexpr, WIDE: tl.constexpr, M: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """grad_table[(b, e), i] = g Σ over field i's entries e' ≠ e of v(e', field(e)).

    g = grad_out[b] weights[b, e] is also the linear term's gradient. A program computes one entry's
    own row of `grad_table` [B E, N, M], so no atomics are needed, and lists its row in `rows`.
    """
    E = columns if WIDE else N
    entry = tl.program_id(0).to(tl.int64)
    b, e = entry // E, entry % E
    row, weight = load_entry(ids, weights, layout, b, e, e < E, E)
    grad = weight * tl.load(grad_out + b * GRAD_STRIDE, row >= 0, other=0.0).to(tl.float32)
    field = tl.load(field_member(layout, e, FIELD_NUMBER))
    if grad_table is not None:
        for tile in range(triton.cdiv(N, BLOCK_N) * triton.cdiv(M, BLOCK_M)):
            i = block_range(tile % triton.cdiv(N, BLOCK_N), BLOCK_N)
            m = block_range(tile // triton.cdiv(N, BLOCK_N), BLOCK_M)
            first_column = tl.load(first_columns + i, i < N, other=0)
            width = tl.load(field_member(layout, first_column, FIELD_WIDTH), i < N, other=0)
            acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
            for slot in range(max_width if WIDE else 1):
                mask = (slot < tl.where(row >= 0, width, 0)) & (first_column + slot != e)
                partner_rows, partner_weights = load_entry(
                    ids, weights, layout, b, first_column + slot, mask, E
                )
                valid = partner_rows >= 0
                theirs = _load_embeddings(table, TABLE_STRIDES, partner_rows, field, m, valid, M)
                acc += tl.where(valid, grad * partner_weights, 0.0)[:, None] * theirs
            offsets = (entry * N + i[:, None]) * M + m[None, :]
            tl.store(grad_table + offsets, acc, (i < N)[:, None] & (m < M)[None, :])
    if grad_linear is not None:
        tl.store(grad_linear + entry, grad)
    store_touched_rows(rows, entry, row, e < E, WIDE)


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
    bad_result: float,
) -> None:
    fields = device_fields(sizes, widths, ids)
    dim = table.shape[1] // len(sizes)
    # With multi-valued fields, each batch may have another number of columns.
    partners = MAX_BLOCK_PARTNERS if fields.multi_valued else fields.columns
    with fields.bad_id_error.watch(ids.device) as errors:
        launch(
            lookup_ffm_forward_kernel, ids.shape[0],
            ids.contiguous(), fields.entry_weights(ids, values, mean), fields.layout,
            table, linear, out, errors, bad_result, fields.columns,
            TABLE_STRIDES=table.stride(), LINEAR_STRIDE=linear_stride(linear),
            N=len(sizes), WIDE=fields.multi_valued, M=dim,
            BLOCK_E=block_size(partners, MAX_BLOCK_PARTNERS, at_least=2),
            BLOCK_M=block_size(dim, MAX_BLOCK_M, at_least=1), num_warps=2,
        )  # fmt: skip


def backward(
    grad_out: Tensor,
    ids: Tensor,
    table: Tensor,
    linear: Tensor | None,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    rows: Tensor,
    grad_table: Tensor | None,
    grad_linear: Tensor | None,
) -> None:
    fields = device_fields(sizes, widths, ids)
    dim = table.shape[1] // len(sizes)
    launch(
        lookup_ffm_backward_kernel, ids.numel(),
        ids.contiguous(), fields.entry_weights(ids, values, mean), fields.layout,
        fields.first_columns, grad_out, table, rows, grad_table, grad_linear,
        fields.columns, fields.max_width,
        GRAD_STRIDE=grad_out.stride(0), TABLE_STRIDES=table.stride(),
        N=len(sizes), WIDE=fields.multi_valued, M=dim,
        BLOCK_N=block_size(len(sizes), MAX_BLOCK_PARTNERS, at_least=2),
        BLOCK_M=block_size(dim, MAX_BLOCK_M, at_least=1), num_warps=1,
    )  # fmt: skip
    fields.redirect_empty_slots(rows)
