"""`lookup_fm` in Triton. An entry's term is tₑ = weights[b, e] table[row(b, e)].

The terms are never stored. The gradient of one is the sum of all the others, which cancels if it is
taken from a sum that the term dominates. So `term_sums` [2, B, M] keeps the sum as two addends: the
rest, and the largest term.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.embedding import (
    device_fields,
    linear_stride,
    linear_terms,
    load_embeddings,
    load_entry,
    report_bad_ids,
    store_touched_rows,
)
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile

FORWARD_TILE_SIZE = 256  # values for each program: few, so that a batch of 4,096 fills the GPU
BACKWARD_TILE_SIZE = 1024


@triton.jit(do_not_specialize=["batch", "columns"])
def lookup_fm_forward_kernel(
    ids, weights, layout, table, linear, out, term_sums, errors, bad_result, batch, columns,
    TABLE_STRIDES: tl.constexpr, LINEAR_STRIDE: tl.constexpr,
    N: tl.constexpr, WIDE: tl.constexpr, M: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """out[b] = Σₑ weights[b, e] linear[row(b, e)] + Σ over e < e' of ⟨tₑ, tₑ'⟩, with ids [B, E].

    A program computes a block of rows. It multiplies each term by the sum of those before it, so
    each embedding is gathered once.
    """
    E = columns if WIDE else N
    b = block_range(tl.program_id(0), BLOCK_B)
    acc = tl.zeros((BLOCK_B, BLOCK_M), tl.float32)
    acc_linear = tl.zeros((BLOCK_B,), tl.float32)
    for m_block in range(max(triton.cdiv(M, BLOCK_M), 1)):  # M = 0 still has linear terms.
        m = block_range(m_block, BLOCK_M)
        rest = tl.zeros((BLOCK_B, BLOCK_M), tl.float32)
        largest = tl.zeros((BLOCK_B, BLOCK_M), tl.float32)
        for e in tl.range(E, loop_unroll_factor=8):
            row, weight = load_entry(ids, weights, layout, b, e, b < batch, E, bad_result)
            term = weight[:, None] * load_embeddings(table, TABLE_STRIDES, row, m, M)
            acc += term * (rest + largest)
            is_larger = (tl.abs(term) > tl.abs(largest)) | (term != term)
            rest += tl.where(is_larger, largest, term)
            largest = tl.where(is_larger, term, largest)
            if linear is not None:
                acc_linear += tl.where(
                    m_block == 0, linear_terms(linear, LINEAR_STRIDE, row, weight), 0.0
                )
        store_tile(term_sums, b, m, batch, M, rest)
        store_tile(term_sums + batch.to(tl.int64) * M, b, m, batch, M, largest)
    tl.store(out + b, acc_linear + tl.sum(acc, 1), b < batch)
    report_bad_ids(errors, ids, layout, b, b < batch, E)


@triton.jit(do_not_specialize=["batch", "columns"])
def lookup_fm_backward_kernel(
    ids, weights, layout, grad_out, table, term_sums, rows, grad_table, grad_linear, batch, columns,
    GRAD_STRIDE: tl.constexpr, TABLE_STRIDES: tl.constexpr,
    N: tl.constexpr, WIDE: tl.constexpr, M: tl.constexpr,
    BLOCK_ENTRIES: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """grad_table[(b, e)] = g (Σ t - tₑ), grad_linear[(b, e)] = g = grad_out[b] weights[b, e].

    A program computes a block of entries, and lists their rows of the table in `rows` [B E]. Each
    entry has a row of its own in `grad_table` [B E, M], so no atomics are needed.
    """
    E = columns if WIDE else N
    entry = block_range(tl.program_id(0), BLOCK_ENTRIES)
    b = entry // E
    row, weight = load_entry(ids, weights, layout, b, entry % E, b < batch, E)
    grad = weight * tl.load(grad_out + b * GRAD_STRIDE, row >= 0, other=0.0).to(tl.float32)
    if grad_table is not None:
        for m_block in range(triton.cdiv(M, BLOCK_M)):
            m = block_range(m_block, BLOCK_M)
            term = weight[:, None] * load_embeddings(table, TABLE_STRIDES, row, m, M)
            rest = load_tile(term_sums, b, m, batch, M, (M, 1))
            largest = load_tile(term_sums + batch.to(tl.int64) * M, b, m, batch, M, (M, 1))
            others = tl.where((term == largest) | (term != term), rest, rest + (largest - term))
            result = tl.where((row >= 0)[:, None], grad[:, None] * others, 0.0)
            store_tile(grad_table, entry, m, batch.to(tl.int64) * E, M, result)
    if grad_linear is not None:
        tl.store(grad_linear + entry, grad, b < batch)
    store_touched_rows(rows, entry, row, b < batch, WIDE)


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
    bad_result: float,
) -> None:
    fields = device_fields(sizes, widths, ids)
    batch, dim = ids.shape[0], table.shape[1]
    block_m = block_size(dim, 64, at_least=1)
    block_b = min(FORWARD_TILE_SIZE // block_m, 32)
    with fields.bad_id_error.watch(ids.device) as errors:
        launch(
            lookup_fm_forward_kernel, cdiv(batch, block_b),
            ids.contiguous(), fields.entry_weights(ids, values, mean), fields.layout,
            table, linear, out, term_sums, errors, bad_result, batch, fields.columns,
            TABLE_STRIDES=table.stride(), LINEAR_STRIDE=linear_stride(linear),
            N=len(sizes), WIDE=fields.multi_valued, M=dim,
            BLOCK_B=block_b, BLOCK_M=block_m, num_warps=2,
        )  # fmt: skip


def backward(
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
    rows: Tensor,
    grad_table: Tensor | None,
    grad_linear: Tensor | None,
) -> None:
    fields = device_fields(sizes, widths, ids)
    batch, dim = ids.shape[0], table.shape[1]
    block_m = block_size(dim, 64, at_least=1)
    block_entries = min(BACKWARD_TILE_SIZE // block_m, 256)
    launch(
        lookup_fm_backward_kernel, cdiv(ids.numel(), block_entries),
        ids.contiguous(), fields.entry_weights(ids, values, mean), fields.layout,
        grad_out, table, term_sums.contiguous(), rows, grad_table, grad_linear,
        batch, fields.columns, GRAD_STRIDE=grad_out.stride(0), TABLE_STRIDES=table.stride(),
        N=len(sizes), WIDE=fields.multi_valued, M=dim,
        BLOCK_ENTRIES=block_entries, BLOCK_M=block_m,
    )  # fmt: skip
    fields.redirect_empty_slots(rows)
