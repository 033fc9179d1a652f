"""`update_rows` in Triton: a segment sum and an optimizer step, with no atomics and no host sync.

The entries are sorted by row, so that each row's entries form a segment. They are cut into chunks
of equal size, so a row that fills half the batch is summed by many programs. One kernel updates
the segments that lie within a chunk, and leaves partial sums for those at the chunk's two edges. A
second adds those up and updates the segments that cross an edge. In a step on all rows, a third
updates the rows that have no segment.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.range_check import check_range, range_error
from fastrec.ops._triton.strides import batch_outermost
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile
from fastrec.ops.update_rows.gpu_rule import apply_rule, split_rule
from fastrec.ops.update_rows.rule import ADD, Rule, States
from fastrec.ops.update_rows.sorting import sort_rows

SCAN_STEPS = tl.constexpr(6)
CHUNK = tl.constexpr(2**SCAN_STEPS.value)  # entries
BLOCK_CHUNKS = tl.constexpr(16)  # chunks whose partials the second kernel adds in one step
BLOCK_VALUES = tl.constexpr(512)  # values for each program of the third: 16 bytes for each thread

# The kernels change nothing if they report this, so no later step needs to wait for them.
_row_error = range_error("a sparse gradient's table has {limit} ids, got {value}", stops_step=False)


@triton.jit
def _load_row(rows, entry, count):
    """Returns a sorted entry's row, or -1 before the first entry and after the last."""
    return tl.load(rows + entry, (entry >= 0) & (entry < count), other=-1).to(tl.int64)


@triton.jit
def _all_rows_exist(rows, count, table_rows):
    """Tests the smallest and the largest of the sorted rows. If either is bad, nothing changes."""
    return (tl.load(rows) >= 0) & (tl.load(rows + count - 1) < table_rows)


@triton.jit(do_not_specialize=["count", "table_rows"])
def update_rows_within_chunks_kernel(
    rows, order, grad, unsorted_rows, errors, partials, count, table_rows,
    weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer, device_scalars, hyper,
    GRAD_STRIDES: tl.constexpr, STRIDES: tl.constexpr,
    CENTERED: tl.constexpr, NESTEROV: tl.constexpr, M: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """Steps weight[r] by Σ grad[order[k]] over the k with rows[k] = r, for grad [count, M].

    A program sums one block of m of one chunk by a segmented scan. `partials` [chunks, 2, M] gets
    the sum of a segment that began before the chunk, and that of one which only continues after it.
    """
    chunk = tl.program_id(0).to(tl.int64) // triton.cdiv(M, BLOCK_M)
    m = block_range(tl.program_id(0) % triton.cdiv(M, BLOCK_M), BLOCK_M)
    lane, entry = tl.arange(0, CHUNK), block_range(chunk, CHUNK)
    row = _load_row(rows, entry, count)
    grad_row = tl.load(order + entry, entry < count, other=count)
    sums = load_tile(grad, grad_row, m, count, M, GRAD_STRIDES).to(tl.float32)
    for level in tl.static_range(SCAN_STEPS):
        source = lane - (1 << level)
        same_segment = (source >= 0) & (_load_row(rows, entry - (1 << level), count) == row)
        earlier = tl.gather(sums, tl.broadcast_to(tl.maximum(source, 0)[:, None], sums.shape), 0)
        sums += tl.where(same_segment[:, None], earlier, 0.0)

    ends_segment = row != _load_row(rows, entry + 1, count)
    began_before = row == _load_row(rows, chunk * CHUNK - 1, count)
    ends_chunk = lane == CHUNK - 1
    is_partial = (entry < count) & (
        (began_before & (ends_segment | ends_chunk)) | (ends_chunk & ~ends_segment)
    )
    partial_ptrs = partials + (2 * chunk + tl.where(began_before, 0, 1))[:, None] * M + m[None, :]
    tl.store(partial_ptrs, sums, is_partial[:, None] & (m < M)[None, :])
    rows_exist = _all_rows_exist(rows, count, table_rows)
    if errors is not None:  # noqa: SIM102 (this test is made at compile time, the next is not)
        if not rows_exist:
            given = tl.load(unsorted_rows + grad_row, entry < count)
            check_range(errors, given, table_rows, table_rows, entry < count)
    is_complete = ends_segment & ~began_before & (entry < tl.where(rows_exist, count, 0))
    offsets = row[:, None] * STRIDES[0] + m[None, :] * STRIDES[1]
    apply_rule(
        sums, offsets, is_complete[:, None] & (m < M)[None, :],
        weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer, device_scalars, hyper,
        CENTERED, NESTEROV,
    )  # fmt: skip


@triton.jit(do_not_specialize=["count", "table_rows"])
def update_rows_across_chunks_kernel(
    rows, partials, count, table_rows,
    weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer, device_scalars, hyper,
    STRIDES: tl.constexpr,
    CENTERED: tl.constexpr, NESTEROV: tl.constexpr, M: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """Steps the rows whose segments cross a chunk's edge, by the sum of their `partials`.

    A segment belongs to the program of the chunk in which it begins, so each row has one writer.
    """
    chunk = tl.program_id(0).to(tl.int64) // triton.cdiv(M, BLOCK_M)
    m = block_range(tl.program_id(0) % triton.cdiv(M, BLOCK_M), BLOCK_M)
    row = _load_row(rows, (chunk + 1) * CHUNK - 1, count)
    valid = (row >= 0) & _all_rows_exist(rows, count, table_rows)
    begins_here = valid & (row != _load_row(rows, chunk * CHUNK - 1, count))
    if begins_here & (row == _load_row(rows, (chunk + 1) * CHUNK, count)):
        acc = tl.zeros((BLOCK_CHUNKS, BLOCK_M), tl.float32)
        next_chunk = chunk + 1
        while _load_row(rows, next_chunk * CHUNK, count) == row:
            later = next_chunk + tl.arange(0, BLOCK_CHUNKS)
            mask = (_load_row(rows, later * CHUNK, count) == row)[:, None] & (m < M)[None, :]
            acc += tl.load(partials + 2 * later[:, None] * M + m[None, :], mask, other=0.0)
            next_chunk += BLOCK_CHUNKS
        grad = tl.load(partials + (2 * chunk + 1) * M + m, m < M, other=0.0) + tl.sum(acc, 0)
        apply_rule(
            grad, row * STRIDES[0] + m * STRIDES[1], m < M,
            weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer, device_scalars, hyper,
            CENTERED, NESTEROV,
        )  # fmt: skip


@triton.jit(do_not_specialize=["count", "table_rows"])
def update_untouched_rows_kernel(
    rows, touched, count, table_rows,
    weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer, device_scalars, hyper,
    STRIDES: tl.constexpr, CENTERED: tl.constexpr, NESTEROV: tl.constexpr, M: tl.constexpr,
):  # fmt: skip
    """Steps the rows that `touched` [table_rows] does not mark, with a gradient of zero.

    A program takes consecutive values whatever rows they lie in, so no width leaves a thread idle.
    """
    index = block_range(tl.program_id(0), BLOCK_VALUES)
    row = index // M
    end = table_rows
    if count > 0:
        end = tl.where(_all_rows_exist(rows, count, table_rows), table_rows, 0)
    untouched = tl.load(touched + row, row < end, other=1) == 0
    if STRIDES[0] == M and STRIDES[1] == 1:
        offsets = index
    else:
        offsets = row * STRIDES[0] + index % M * STRIDES[1]
    apply_rule(
        tl.zeros((BLOCK_VALUES,), tl.float32), offsets, untouched,
        weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer, device_scalars, hyper,
        CENTERED, NESTEROV,
    )  # fmt: skip


def _mark_touched(rows: Tensor, table_rows: int) -> Tensor:
    """Returns one byte for each row of the table, which is 1 if `rows` names it."""
    touched = rows.new_zeros(table_rows + 1, dtype=torch.int8)  # A bad row may mark the last.
    return touched.index_fill_(0, rows.clamp(0, table_rows).long(), 1)


def _with_strides_of(weight: Tensor, state: Tensor | None) -> Tensor | None:
    """Returns the state, or a copy with the weight's strides, since the kernels share offsets."""
    if state is None or state.stride() == weight.stride():
        return state
    return state.new_empty_strided(weight.shape, weight.stride()).copy_(state)


def _update_sorted(
    weight: Tensor,
    rows: Tensor,
    order: Tensor,
    grad: Tensor,
    rule: Rule,
    states: States,
    unsorted_rows: Tensor | None = None,
    errors: Tensor | None = None,
    all_rows: bool = False,
) -> None:
    """Launches the kernels. Given `unsorted_rows` and `errors`, they report a row out of range."""
    grad = batch_outermost(grad)
    count, dim = grad.shape
    device_scalars, hyper = split_rule(rule, weight)
    updated = [_with_strides_of(weight, state) for state in states]
    block_m, chunks = block_size(dim, 32, at_least=1), cdiv(count, CHUNK.value)
    partials = grad.new_empty(chunks, 2, dim, dtype=torch.float32)
    programs = chunks * cdiv(dim, block_m)
    shared = (count, weight.shape[0], weight, *updated, device_scalars, hyper)
    constants = dict(
        STRIDES=weight.stride(), CENTERED=bool(rule.centered), NESTEROV=bool(rule.nesterov),
        M=dim,
    )  # fmt: skip
    launch(
        update_rows_within_chunks_kernel, programs, rows, order, grad, unsorted_rows, errors,
        partials, *shared, GRAD_STRIDES=grad.stride(), **constants, BLOCK_M=block_m,
        num_warps=max(1, block_m // 4),
    )  # fmt: skip
    launch(
        update_rows_across_chunks_kernel, programs, rows,
        partials, *shared, **constants, BLOCK_M=block_m, num_warps=1,
    )  # fmt: skip
    if all_rows:
        launch(
            update_untouched_rows_kernel, cdiv(weight.numel(), BLOCK_VALUES.value), rows,
            _mark_touched(rows, weight.shape[0]), *shared, **constants, num_warps=4,
        )  # fmt: skip
    for state, copy in zip(states, updated, strict=True):
        if state is not None and copy is not None and copy is not state:
            state.copy_(copy)


def update_rows(
    weight: Tensor, rows: Tensor, grad: Tensor, rule: Rule, states: States, all_rows: bool = False
) -> None:
    sorted_rows, order = sort_rows(rows, weight.shape[0])
    with _row_error.watch(weight.device) as errors:
        _update_sorted(weight, sorted_rows, order, grad, rule, states, rows, errors, all_rows)


def add_rows(table: Tensor, rows: Tensor, sums: Tensor) -> None:
    _update_sorted(table, *sort_rows(rows, table.shape[0], trusted=True), sums, ADD, States())


def sum_rows(rows: Tensor, grad: Tensor, table_rows: int) -> tuple[Tensor, Tensor]:
    """Returns the sorted rows, and each segment's sum at its first entry, with zeros elsewhere."""
    rows, order = sort_rows(rows, table_rows)
    sums = grad.new_zeros(grad.shape, dtype=torch.float32)
    _update_sorted(sums, torch.searchsorted(rows, rows), order, grad, ADD, States())
    return rows, sums
