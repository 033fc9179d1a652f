"""`ffm` in Triton. Memory sets the speed, so tiles [b, pair, m] follow the order of the stores.

`pair_product` shares the forward kernel, with a stride of 0 from one partner to the next.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.pairs import pair_index
from fastrec.ops._triton.strides import batch_outermost
from fastrec.ops._triton.tiles import block_range, block_size, cdiv

TILE_SIZE = 1024  # values in a tile: eight for each thread
NUM_WARPS = 4


class Blocks(NamedTuple):
    b: int
    p: int  # pairs, or whatever else lies on the middle axis
    m: int


def choose_blocks(count: int, dim: int) -> Blocks:
    """Returns a tile of `[B, count, dim]`, which is filled from the innermost axis outwards."""
    block_m = block_size(dim, 64, at_least=1)
    block_p = block_size(count, TILE_SIZE // block_m, at_least=1)
    return Blocks(b=TILE_SIZE // (block_p * block_m), p=block_p, m=block_m)


@triton.jit
def _fields_of_pair(p, N: tl.constexpr):
    """Returns the fields i < j of pair p, which inverts `pair_index`.

    Counted from the end, the triangle's rows have 1, 2, 3, ... pairs, so a square root finds the
    row. The row is then corrected by one if the root was rounded the wrong way.
    """
    from_end = tl.maximum(N * (N - 1) // 2 - 1 - p, 0)
    row = ((tl.sqrt(8 * from_end.to(tl.float32) + 1) - 1) / 2).to(p.dtype)
    too_low = ((row + 1) * (row + 2) // 2 <= from_end).to(p.dtype)
    too_high = (row * (row + 1) // 2 > from_end).to(p.dtype)
    row += too_low - too_high
    return N - 2 - row, N - 1 - (from_end - row * (row + 1) // 2)


@triton.jit
def _pair_range(index, BLOCK_P: tl.constexpr, N: tl.constexpr):
    """Returns `block_range` on a tile's middle axis, in int32 if N² fits, for cheaper division."""
    p = block_range(index, BLOCK_P)
    if N < 2**15:
        p = p.to(tl.int32)
    return p[None, :, None]


@triton.jit
def _load(f_row, i, j, m, mask, F_STRIDES: tl.constexpr):
    """Returns f[b, i, j, m] in float32, given pointers to f[b]."""
    offsets = i.to(tl.int64) * F_STRIDES[1] + j.to(tl.int64) * F_STRIDES[2] + m * F_STRIDES[3]
    return tl.load(f_row + offsets, mask, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["batch"])
def ffm_forward_kernel(
    f, out, batch, F_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    OUT_AXES: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """out[b, (i, j), m] = f[b, i, j, m] f[b, j, i, m] for i < j, with f [B, N, N, M].

    `out` has the first OUT_AXES of [B, P, M], and the others are summed. A program computes all
    pairs of a block of rows, so no sum crosses programs.
    """
    P: tl.constexpr = N * (N - 1) // 2
    rows = block_range(tl.program_id(0), BLOCK_B)
    b = rows[:, None, None]
    row_acc = tl.zeros((BLOCK_B, BLOCK_P, BLOCK_M), tl.float32)
    for p_block in range(triton.cdiv(P, BLOCK_P)):
        p = _pair_range(p_block, BLOCK_P, N)
        i, j = _fields_of_pair(p, N)
        pair_mask = (b < batch) & (p < P)
        pair_acc = tl.zeros((BLOCK_B, BLOCK_P, BLOCK_M), tl.float32)
        for m_block in range(triton.cdiv(M, BLOCK_M)):
            m = block_range(m_block, BLOCK_M)[None, None, :]
            f_row = f + b * F_STRIDES[0]
            mask = pair_mask & (m < M)
            f_ij = _load(f_row, i, j, m, mask, F_STRIDES)
            products = f_ij * _load(f_row, j, i, m, mask, F_STRIDES)
            pair_acc += products
            if OUT_AXES == 3:
                tl.store(out + (b * P + p) * M + m, products, mask)
        if OUT_AXES == 2:
            tl.store(out + b * P + p, tl.sum(pair_acc, 2, keep_dims=True), pair_mask)
        row_acc += pair_acc
    if OUT_AXES == 1:
        tl.store(out + rows, tl.sum(tl.sum(row_acc, 2), 1), rows < batch)


@triton.jit(do_not_specialize=["batch"])
def ffm_backward_kernel(
    grad_out, f, grad_f, batch, GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """grad_f[b, i, j, m] = grad_out[b, (i, j), m] f[b, j, i, m], or 0 where i = j.

    `grad_out` is read as [B, P, M], with a stride of 0 on each summed axis. A program computes a
    block of rows, and visits all N² ordered pairs so that its stores are contiguous.
    """
    b = block_range(tl.program_id(0), BLOCK_B)[:, None, None]
    for ij_block in range(triton.cdiv(N * N, BLOCK_P)):
        ij = _pair_range(ij_block, BLOCK_P, N)
        i, j = ij // N, ij % N
        for m_block in range(triton.cdiv(M, BLOCK_M)):
            m = block_range(m_block, BLOCK_M)[None, None, :]
            mask = (b < batch) & (i < N)
            grad_ptrs = grad_out + b * GRAD_STRIDES[0]
            grad_ptrs += pair_index(i, j, N).to(tl.int64) * GRAD_STRIDES[1]
            if GRAD_STRIDES[2] == 0:
                grad = tl.load(grad_ptrs, mask & (i != j), other=0.0)
            else:
                grad_ptrs += m * GRAD_STRIDES[2]
                grad = tl.load(grad_ptrs, mask & (i != j) & (m < M), other=0.0)
            f_ji = _load(f + b * F_STRIDES[0], j, i, m, mask & (i != j) & (m < M), F_STRIDES)
            tl.store(grad_f + (b * N * N + ij) * M + m, grad.to(tl.float32) * f_ji, mask & (m < M))


def multiply_pairs(f: Tensor, strides: tuple[int, ...], out: Tensor) -> None:
    """Runs the forward kernel on `f`, read as `[B, N, N, M]` with these strides."""
    batch, fields, dim = f.shape[0], f.shape[1], f.shape[-1]
    blocks = choose_blocks(fields * (fields - 1) // 2, dim)
    launch(
        ffm_forward_kernel, cdiv(batch, blocks.b), f, out, batch,
        F_STRIDES=strides, N=fields, M=dim, OUT_AXES=out.dim(),
        BLOCK_B=blocks.b, BLOCK_P=blocks.p, BLOCK_M=blocks.m, num_warps=NUM_WARPS,
    )  # fmt: skip


def forward(f: Tensor, reduce: str, out: Tensor) -> None:
    f = batch_outermost(f)
    multiply_pairs(f, f.stride(), out)


def backward(grad_out: Tensor, f: Tensor, reduce: str, grad_f: Tensor) -> None:
    grad_out, f = batch_outermost(grad_out), batch_outermost(f)
    batch, fields, _, dim = f.shape
    blocks = choose_blocks(fields * fields, dim)
    summed_axes = 3 - grad_out.dim()
    launch(
        ffm_backward_kernel, cdiv(batch, blocks.b), grad_out, f, grad_f, batch,
        GRAD_STRIDES=grad_out.stride() + (0,) * summed_axes, F_STRIDES=f.stride(), N=fields, M=dim,
        BLOCK_B=blocks.b, BLOCK_P=blocks.p, BLOCK_M=blocks.m, num_warps=NUM_WARPS,
    )  # fmt: skip
