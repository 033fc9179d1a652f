"""`lookup` in Triton. It is a gather, so memory sets the speed."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.embedding import (
    FIELD_NUMBER,
    FIELD_WIDTH,
    device_fields,
    field_member,
    load_embeddings,
    load_entry,
    report_bad_id,
    store_touched_rows,
)
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.strides import batch_outermost
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, store_tile

TILE_SIZE = 1024  # values for each program: two loads of 16 bytes in flight for each thread
MAX_BLOCK_ROWS = 256


@triton.jit(do_not_specialize=["batch", "columns", "max_width"])
def lookup_forward_kernel(
    ids, weights, layout, first_columns, table, out, errors, bad_result, batch, columns, max_width,
    TABLE_STRIDES: tl.constexpr, N: tl.constexpr, WIDE: tl.constexpr, M: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """out[b, i] = Σ over field i's columns e of weights[b, e] table[row(b, e)], with ids [B, E].

    A program computes one tile of `out`, seen as a matrix [B N, M], so its stores are contiguous.
    """
    out_row = block_range(tl.program_id(0) // triton.cdiv(M, BLOCK_M), BLOCK_ROWS)
    m = block_range(tl.program_id(0) % triton.cdiv(M, BLOCK_M), BLOCK_M)
    b, i = out_row // N, out_row % N
    E = columns if WIDE else N
    if WIDE:
        first_column = tl.load(first_columns + i)
        width = tl.load(field_member(layout, first_column, FIELD_WIDTH))
    else:
        first_column, width = i, 1
    acc = tl.zeros((BLOCK_ROWS, BLOCK_M), tl.float32)
    for slot in range(max_width if WIDE else 1):
        mask = (b < batch) & (slot < width)
        row, weight = load_entry(ids, weights, layout, b, first_column + slot, mask, E, bad_result)
        acc += weight[:, None] * load_embeddings(table, TABLE_STRIDES, row, m, M)
        report_bad_id(errors, ids, layout, b, first_column + slot, mask, E)
    store_tile(out, out_row, m, batch.to(tl.int64) * N, M, acc)


@triton.jit(do_not_specialize=["batch", "columns"])
def lookup_backward_kernel(
    ids, weights, layout, grad_out, rows, grad_table, batch, columns,
    GRAD_STRIDES: tl.constexpr, N: tl.constexpr, WIDE: tl.constexpr, M: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """grad_table[(b, e)] = weights[b, e] grad_out[b, field(e)], with grad_table [B E, M].

    A program computes a block of entries, and lists their rows of the table in `rows` [B E]. Each
    entry has a gradient row of its own, so no atomics are needed.
    """
    E = columns if WIDE else N
    entry = block_range(tl.program_id(0), BLOCK_ROWS)
    b, e = entry // E, entry % E
    row, weight = load_entry(ids, weights, layout, b, e, b < batch, E)
    store_touched_rows(rows, entry, row, b < batch, WIDE)
    grad_out += b * GRAD_STRIDES[0]
    grad_out += (tl.load(field_member(layout, e, FIELD_NUMBER)) if WIDE else e) * GRAD_STRIDES[1]
    for m_block in range(triton.cdiv(M, BLOCK_M)):
        m = block_range(m_block, BLOCK_M)
        mask = (row >= 0)[:, None] & (m < M)[None, :]
        grad = tl.load(grad_out[:, None] + m[None, :] * GRAD_STRIDES[2], mask, other=0.0)
        store_tile(grad_table, entry, m, batch.to(tl.int64) * E, M, weight[:, None] * grad)


def _choose_blocks(dim: int) -> tuple[int, int]:
    """Returns BLOCK_ROWS and BLOCK_M."""
    block_m = block_size(dim, 64, at_least=1)
    return min(TILE_SIZE // block_m, MAX_BLOCK_ROWS), block_m


def forward(
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    out: Tensor,
    bad_result: float,
) -> None:
    fields = device_fields(sizes, widths, ids)
    batch, field_count, dim = out.shape
    block_rows, block_m = _choose_blocks(dim)
    with fields.bad_id_error.watch(ids.device) as errors:
        launch(
            lookup_forward_kernel, cdiv(batch * field_count, block_rows) * cdiv(dim, block_m),
            ids.contiguous(), fields.entry_weights(ids, values, mean), fields.layout,
            fields.first_columns, table, out, errors, bad_result,
            batch, fields.columns, fields.max_width,
            TABLE_STRIDES=table.stride(), N=field_count, WIDE=fields.multi_valued, M=dim,
            BLOCK_ROWS=block_rows, BLOCK_M=block_m,
        )  # fmt: skip


def backward(
    grad_out: Tensor,
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    rows: Tensor,
    grad_table: Tensor,
) -> None:
    fields = device_fields(sizes, widths, ids)
    grad_out = batch_outermost(grad_out)
    batch, field_count, dim = grad_out.shape
    block_rows, block_m = _choose_blocks(dim)
    launch(
        lookup_backward_kernel, cdiv(ids.numel(), block_rows),
        ids.contiguous(), fields.entry_weights(ids, values, mean), fields.layout,
        grad_out, rows, grad_table, batch, fields.columns,
        GRAD_STRIDES=grad_out.stride(), N=field_count, WIDE=fields.multi_valued, M=dim,
        BLOCK_ROWS=block_rows, BLOCK_M=block_m,
    )  # fmt: skip
    fields.redirect_empty_slots(rows)
