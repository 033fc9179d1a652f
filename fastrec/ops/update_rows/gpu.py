"""`update_rows` in Triton, with no atomics and no wait for the host.

The entries are sorted by row and cut into chunks of equal size, so that a row which fills half the
batch is summed by many programs. One kernel updates the rows that lie within a chunk, and leaves
the sums at the chunk's two edges; a second joins those and updates the rows that cross an edge.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import block, cdiv, launch, load_tile, span
from fastrec.ops.update_rows.rule import Rule, States

LEVELS = tl.constexpr(6)
CHUNK = tl.constexpr(2**LEVELS.value)
JOINED = tl.constexpr(16)  # chunks that one step of the second kernel adds up

_kernel = triton.jit(do_not_specialize=["count", "limit"])


@triton.jit
def _old(table, offsets, mask):
    return tl.load(table + offsets, mask, other=0.0).to(tl.float32)


@triton.jit
def _apply(
    g, offsets, mask, weight, means, squares, peaks, velocities, factors,
    rate, shrink, sign, decay, mean_gain, square_keep, square_gain, eps, momentum, push,
    CENTERED: tl.constexpr, NESTEROV: tl.constexpr,
):  # fmt: skip
    if factors is not None:
        rate, shrink = tl.load(factors), tl.load(factors + 1)
    w = _old(weight, offsets, mask)
    g = tl.where(decay != 0, sign * g + decay * w, sign * g)
    step = g
    if means is not None:
        mean = _old(means, offsets, mask)
        mean += mean_gain * (g - mean)
        step = g if CENTERED else mean
    if squares is not None:
        square = square_keep * _old(squares, offsets, mask) + square_gain * g * g
        spread = square
        if peaks is not None:
            spread = tl.maximum(_old(peaks, offsets, mask), square, tl.PropagateNan.ALL)
        step /= tl.sqrt_rn(spread - mean * mean if CENTERED else spread) + eps
    if velocities is not None:
        velocity = momentum * _old(velocities, offsets, mask) + push * step
        step = step + momentum * velocity if NESTEROV else velocity
    # Several threads may hold copies of a value, and all must have read it before one writes.
    tl.debug_barrier()
    tl.store(weight + offsets, shrink * w - rate * step, mask)
    if means is not None:
        tl.store(means + offsets, mean, mask)
    if squares is not None:
        tl.store(squares + offsets, square, mask)
    if peaks is not None:
        tl.store(peaks + offsets, spread, mask)
    if velocities is not None:
        tl.store(velocities + offsets, velocity, mask)


@triton.jit
def _row(rows, at, count):
    return tl.load(rows + at, (at >= 0) & (at < count), other=-1).to(tl.int64)


@_kernel
def _within_chunks(
    rows, order, grad, grad_strides, edges, count, limit, strides,
    weight, means, squares, peaks, velocities, factors,
    rate, shrink, sign, decay, mean_gain, square_keep, square_gain, eps, momentum, push,
    CENTERED: tl.constexpr, NESTEROV: tl.constexpr, M: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    chunk = tl.program_id(0).to(tl.int64) // triton.cdiv(M, DIMS)
    m = span(tl.program_id(0) % triton.cdiv(M, DIMS), DIMS)
    place, at = tl.arange(0, CHUNK), span(chunk, CHUNK)
    row = _row(rows, at, count)
    source = tl.load(order + at, at < count, other=count)
    sums = load_tile(grad, source, m, count, M, grad_strides).to(tl.float32)
    for level in tl.static_range(LEVELS):  # running sums within each row's entries
        back = place - (1 << level)
        same = (back >= 0) & (_row(rows, at - (1 << level), count) == row)
        earlier = tl.gather(sums, tl.broadcast_to(tl.maximum(back, 0)[:, None], sums.shape), 0)
        sums += tl.where(same[:, None], earlier, 0.0)
    ends = row != _row(rows, at + 1, count)
    began_before = row == _row(rows, chunk * CHUNK - 1, count)
    last = place == CHUNK - 1
    at_edge = (at < count) & ((began_before & (ends | last)) | (last & ~ends))
    edge = edges + (2 * chunk + tl.where(began_before, 0, 1))[:, None] * M + m[None, :]
    tl.store(edge, sums, at_edge[:, None] & (m < M)[None, :])
    whole = ends & ~began_before & (row >= 0) & (row < limit)
    offsets = row[:, None] * strides[0] + m[None, :] * strides[1]
    _apply(
        sums, offsets, whole[:, None] & (m < M)[None, :],
        weight, means, squares, peaks, velocities, factors,
        rate, shrink, sign, decay, mean_gain, square_keep, square_gain, eps, momentum, push,
        CENTERED, NESTEROV,
    )  # fmt: skip


@_kernel
def _across_chunks(
    rows, edges, count, limit, strides,
    weight, means, squares, peaks, velocities, factors,
    rate, shrink, sign, decay, mean_gain, square_keep, square_gain, eps, momentum, push,
    CENTERED: tl.constexpr, NESTEROV: tl.constexpr, M: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    chunk = tl.program_id(0).to(tl.int64) // triton.cdiv(M, DIMS)
    m = span(tl.program_id(0) % triton.cdiv(M, DIMS), DIMS)
    row = _row(rows, (chunk + 1) * CHUNK - 1, count)
    begins_here = (row >= 0) & (row < limit) & (row != _row(rows, chunk * CHUNK - 1, count))
    if begins_here & (row == _row(rows, (chunk + 1) * CHUNK, count)):
        total = tl.zeros((JOINED, DIMS), tl.float32)
        first = chunk + 1
        while _row(rows, first * CHUNK, count) == row:
            later = first + tl.arange(0, JOINED)
            inside = (_row(rows, later * CHUNK, count) == row)[:, None] & (m < M)[None, :]
            total += tl.load(edges + 2 * later[:, None] * M + m[None, :], inside, other=0.0)
            first += JOINED
        g = tl.load(edges + (2 * chunk + 1) * M + m, m < M, other=0.0) + tl.sum(total, 0)
        _apply(
            g, row * strides[0] + m * strides[1], m < M,
            weight, means, squares, peaks, velocities, factors,
            rate, shrink, sign, decay, mean_gain, square_keep, square_gain, eps, momentum, push,
            CENTERED, NESTEROV,
        )  # fmt: skip


def _sort(rows: Tensor, limit: int) -> Any:
    return (rows.int() if limit < 2**31 else rows).sort(stable=True)  # half the passes


def _update_sorted(
    weight: Tensor, rows: Tensor, order: Tensor, grad: Tensor, rule: Rule, states: States
) -> None:
    (count, dim), strides = grad.shape, weight.stride()
    numbers, factors = [*rule[:-2]], None
    if any(isinstance(x, Tensor) and x.device == weight.device for x in numbers[:2]):
        factors = weight.new_empty(2, dtype=torch.float32)
        factors[0].fill_(rule.lr), factors[1].fill_(rule.decay_factor)
        numbers[:2] = 0.0, 0.0
    # A state in another layout than the weights is updated in a copy that has theirs.
    alike = [x if x is None or x.stride() == strides else _like(weight, x) for x in states]
    dims, chunks = block(dim, 32, least=1), cdiv(count, CHUNK.value)
    edges = grad.new_empty(chunks, 2, dim, dtype=torch.float32)
    shared = (
        edges, count, weight.shape[0], strides, weight, *alike, factors, *map(float, numbers),
        bool(rule.centered), bool(rule.nesterov), dim, dims,
    )  # fmt: skip
    programs, warps = chunks * cdiv(dim, dims), max(1, dims // 4)
    launch(_within_chunks, programs, rows, order, grad, grad.stride(), *shared, num_warps=warps)
    launch(_across_chunks, programs, rows, *shared, num_warps=1)
    for state, copy in zip(states, alike, strict=True):
        if state is not None and copy is not None and copy is not state:
            state.copy_(copy)


def _like(weight: Tensor, state: Tensor) -> Tensor:
    return state.new_empty_strided(weight.shape, weight.stride()).copy_(state)


def update_rows(weight: Tensor, rows: Tensor, grad: Tensor, rule: Rule, states: States) -> None:
    rows, order = _sort(rows, weight.shape[0])
    _update_sorted(weight, rows, order, grad, rule, states)


def sum_rows(rows: Tensor, grad: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Each sum stands where its row first does in the sorted rows; the others are zeros."""
    rows, order = _sort(rows, limit)
    sums = grad.new_zeros(grad.shape, dtype=torch.float32)
    _update_sorted(sums, torch.searchsorted(rows, rows), order, grad, Rule(-1.0), States())
    return rows, sums
