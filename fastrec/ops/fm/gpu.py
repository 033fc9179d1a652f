"""`fm` in Triton. It is memory-bound, and each thread loops over the fields for a few (b, m)."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.strides import batch_outermost
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile


class Config(NamedTuple):
    tile_size: int  # values (b, m) for each program
    num_warps: int


FORWARD_CONFIG = Config(tile_size=256, num_warps=2)
FORWARD_UNROLL = 13  # fields whose loads are in flight together
# By element size. A thread loads only 4 bytes of each field, as it keeps all fields in registers.
BACKWARD_CONFIGS = {2: Config(tile_size=128, num_warps=2), 4: Config(tile_size=128, num_warps=4)}
BACKWARD_UNROLL = tl.constexpr(8)  # as above, for the fields that are not kept in registers
MAX_BLOCK_M = 64
MAX_CACHED_FIELDS = 64  # The backward pass keeps these in registers, and reads any others twice.


@triton.jit
def _load_field(f, i, b, m, batch, F_STRIDES: tl.constexpr, M: tl.constexpr):
    field = f + tl.cast(i, tl.int64) * F_STRIDES[1]
    return load_tile(field, b, m, batch, M, (F_STRIDES[0], F_STRIDES[2])).to(tl.float32)


@triton.jit(do_not_specialize=["batch"])
def fm_forward_kernel(
    f, out, batch, F_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr, REDUCE: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """out[b, m] = Σ over i < j of f[b, i, m] f[b, j, m], with f [B, N, M]. REDUCE also sums over m.

    A program computes a block of rows. It multiplies each field by the prefix sum of those before
    it, which avoids the catastrophic cancellation in the usual difference of squares.
    """
    b = block_range(tl.program_id(0), BLOCK_B)
    row_acc = tl.zeros((BLOCK_B,), tl.float32)
    for m_block in range(triton.cdiv(M, BLOCK_M)):
        m = block_range(m_block, BLOCK_M)
        acc = tl.zeros((BLOCK_B, BLOCK_M), tl.float32)
        if N > 1:
            prefix_sum = _load_field(f, 0, b, m, batch, F_STRIDES, M)
            for i in tl.range(1, N, loop_unroll_factor=UNROLL):
                field = _load_field(f, i, b, m, batch, F_STRIDES, M)
                acc += field * prefix_sum
                prefix_sum += field
        if REDUCE:
            row_acc += tl.sum(acc, 1)
        else:
            store_tile(out, b, m, batch, M, acc)
    if REDUCE:
        tl.store(out + b, row_acc, b < batch)


@triton.jit
def _add_field(field, i, largest, rest, argmax):
    """Adds field i to a sum that is kept as its largest term and the rest. NaN is the largest."""
    is_larger = (tl.abs(field) > tl.abs(largest)) | (field != field)
    rest += tl.where(is_larger, largest, field)
    return tl.where(is_larger, field, largest), rest, tl.where(is_larger, i, argmax)


@triton.jit(do_not_specialize=["batch"])
def fm_backward_kernel(
    grad_out, f, grad_f, batch, GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr, CACHED: tl.constexpr,
):  # fmt: skip
    """grad_f[b, i, m] = grad_out[b, m] (Σⱼ f[b, j, m] - f[b, i, m]), with f [B, N, M].

    A program computes all fields of a tile (b, m), and keeps the first CACHED in registers. The
    difference cancels only for the largest field, so that one is kept apart from the sum.
    """
    b = block_range(tl.program_id(0) // triton.cdiv(M, BLOCK_M), BLOCK_B)
    m = block_range(tl.program_id(0) % triton.cdiv(M, BLOCK_M), BLOCK_M)
    grad = load_tile(grad_out, b, m, batch, M, GRAD_STRIDES).to(tl.float32)
    largest = tl.zeros((BLOCK_B, BLOCK_M), tl.float32)
    rest = tl.zeros((BLOCK_B, BLOCK_M), tl.float32)
    argmax = tl.full((BLOCK_B, BLOCK_M), -1, tl.int32)
    for i in tl.range(CACHED, N, loop_unroll_factor=BACKWARD_UNROLL):
        field = _load_field(f, i, b, m, batch, F_STRIDES, M)
        largest, rest, argmax = _add_field(field, i, largest, rest, argmax)
    cached = ()
    for k in tl.static_range(CACHED):
        cached += (_load_field(f, k, b, m, batch, F_STRIDES, M),)
    for k in tl.static_range(CACHED):
        largest, rest, argmax = _add_field(cached[k], k, largest, rest, argmax)

    mask = (b < batch)[:, None] & (m < M)[None, :]
    grad_f += b[:, None] * N * M + m[None, :]
    for k in tl.static_range(CACHED):
        grad_ptrs = grad_f + k * M
        tl.store(grad_ptrs, grad * tl.where(argmax == k, rest, rest - cached[k] + largest), mask)
    for i in tl.range(CACHED, N, loop_unroll_factor=BACKWARD_UNROLL):
        is_largest = argmax == i
        field = _load_field(f, i, b, m, batch, F_STRIDES, M)
        others = tl.where(is_largest, rest, rest - field + largest)
        tl.store(grad_f + tl.cast(i, tl.int64) * M, grad * others, mask)


def forward(f: Tensor, reduce: bool, out: Tensor) -> None:
    f = batch_outermost(f)
    batch, fields, dim = f.shape
    block_m = block_size(dim, MAX_BLOCK_M, at_least=1)
    block_b = FORWARD_CONFIG.tile_size // block_m
    launch(
        fm_forward_kernel, cdiv(batch, block_b), f, out, batch,
        F_STRIDES=f.stride(), N=fields, M=dim, REDUCE=reduce,
        BLOCK_B=block_b, BLOCK_M=block_m, UNROLL=FORWARD_UNROLL, num_warps=FORWARD_CONFIG.num_warps,
    )  # fmt: skip


def backward(grad_out: Tensor, f: Tensor, reduce: bool, grad_f: Tensor) -> None:
    grad_out, f = batch_outermost(grad_out), batch_outermost(f)
    batch, fields, dim = f.shape
    config = BACKWARD_CONFIGS[f.element_size()]
    block_m = block_size(dim, MAX_BLOCK_M, at_least=1)
    block_b = config.tile_size // block_m
    grad_strides = (grad_out.stride(0), 0) if reduce else grad_out.stride()
    launch(
        fm_backward_kernel, cdiv(batch, block_b) * cdiv(dim, block_m), grad_out, f, grad_f, batch,
        GRAD_STRIDES=grad_strides, F_STRIDES=f.stride(), N=fields, M=dim, BLOCK_B=block_b,
        BLOCK_M=block_m, CACHED=min(fields, MAX_CACHED_FIELDS), num_warps=config.num_warps,
    )  # fmt: skip
