"""GEMMs in which M or K is the batch, for the operations that pack their terms into a matrix.

Most go to cuBLAS. The Triton kernel is for float32 on the tensor cores, as bf16x6, and for operands
that cuBLAS would need a further pass for. Here M, N and K are the GEMM's: [M, K] @ [K, N].
"""

from typing import Literal, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.backend import gpu
from fastrec.ops._core.autocast import no_autocast
from fastrec.ops._core.torch_compat import tf32_enabled
from fastrec.ops._triton.dot import dot, dot_precision
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.split_k import count_splits
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile

Route = Literal["cublas", "triton"]


class Config(NamedTuple):
    block_m: int
    block_n: int
    block_k: int
    num_warps: int
    num_stages: int


# The keys are the bytes of an operand. float32 has smaller tiles, as bf16x6 holds each three times.
CONFIGS = {
    2: Config(block_m=128, block_n=128, block_k=64, num_warps=8, num_stages=3),
    4: Config(block_m=128, block_n=64, block_k=32, num_warps=4, num_stages=3),
}
HIGH_LOW_CONFIG = Config(block_m=128, block_n=64, block_k=64, num_warps=8, num_stages=3)
SPLIT_K_CONFIGS = {
    2: Config(block_m=128, block_n=128, block_k=64, num_warps=8, num_stages=3),
    4: Config(block_m=128, block_n=64, block_k=32, num_warps=8, num_stages=3),
}


@triton.jit(do_not_specialize=["batch", "splits", "accumulate"])
def gemm_kernel(
    a, b, out, batch, splits, accumulate,
    A_STRIDES: tl.constexpr, B_STRIDES: tl.constexpr, B_LOW_OFFSET: tl.constexpr,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """out = a @ b, with a [M, K] and b [K, N]. Either M or K is None, which means `batch`.

    A program computes one tile of `out`. If K is the batch, `out` has too few tiles to fill the
    GPU, so K is split: `out` is [splits, M, N], and is added to if `accumulate` is 1. With a
    B_LOW_OFFSET, a second matrix at that offset holds the low parts of b.
    """
    m_size = batch if M is None else M
    k_size = batch if K is None else K
    n = block_range(tl.program_id(0) % tl.cdiv(N, BLOCK_N), BLOCK_N)
    tile = tl.program_id(0) // tl.cdiv(N, BLOCK_N)
    if M is None:
        m = block_range(tile, BLOCK_M)
        first_step, end_step = 0, tl.cdiv(K, BLOCK_K)
    else:
        m = block_range(tile % tl.cdiv(M, BLOCK_M), BLOCK_M)
        split = (tile // tl.cdiv(M, BLOCK_M)).to(tl.int64)
        first_step = split * tl.cdiv(batch, BLOCK_K) // splits
        end_step = (split + 1) * tl.cdiv(batch, BLOCK_K) // splits
        out += split * M * N
    k = block_range(first_step, BLOCK_K)
    a_ptrs = a + m[:, None] * A_STRIDES[0] + k[None, :] * A_STRIDES[1]
    b_ptrs = b + k[:, None] * B_STRIDES[0] + n[None, :] * B_STRIDES[1]
    if M is None:
        acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    else:
        acc = load_tile(out, m, n, accumulate * M, N, (N, 1))  # A height of 0 loads zeros.
    acc_low = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(first_step, end_step):
        k_mask = tl.arange(0, BLOCK_K) < k_size - step * BLOCK_K
        a_tile = tl.load(a_ptrs, (m < m_size)[:, None] & k_mask[None, :], other=0.0)
        b_tile = tl.load(b_ptrs, k_mask[:, None] & (n < N)[None, :], other=0.0)
        acc = dot(a_tile, b_tile, acc, b, PRECISION)
        if B_LOW_OFFSET is not None:
            b_low = tl.load(b_ptrs + B_LOW_OFFSET, k_mask[:, None] & (n < N)[None, :], other=0.0)
            acc_low = dot(a_tile, b_low, acc_low, b, PRECISION)
        a_ptrs += BLOCK_K * A_STRIDES[1]
        b_ptrs += BLOCK_K * B_STRIDES[0]
    if B_LOW_OFFSET is not None:
        acc += acc_low
    store_tile(out, m, n, m_size, N, acc)


def choose_route(a: Tensor, b: Tensor) -> Route:
    """Returns "triton" only for what cuBLAS cannot do in one pass, or not on the tensor cores."""
    card = gpu.card_of(a)
    if card is None or b.dim() == 3 or a.element_size() > b.element_size():
        return "triton"
    fast_bf16x6 = card.has_fast_bf16x6 and not tf32_enabled()
    return "triton" if b.dtype == torch.float32 and fast_bf16x6 else "cublas"


def _cublas(a: Tensor, b: Tensor, out: Tensor) -> None:
    a = a if a.dtype == b.dtype else a.to(b.dtype)
    if out.dtype == b.dtype:
        torch.mm(a, b, out=out)
    elif out.dtype == torch.float32 and out.is_cuda:
        torch.mm(a, b, out_dtype=out.dtype, out=out)
    else:
        with no_autocast(out.device.type):
            out.copy_(a.float() @ b.float())


def gemm(a: Tensor, b: Tensor, out: Tensor, transpose_b: bool = False) -> None:
    """Multiplies `a` `[batch, K]` by `b` or its transpose, in `b`'s dtype, into a contiguous `out`.

    A `b` with three axes stands for the sum of two matrices, its high and its low parts.
    """
    if choose_route(a, b) == "cublas":
        _cublas(a, b.T if transpose_b else b, out)
        return
    (batch, k), n = a.shape, out.shape[1]
    config = CONFIGS[b.element_size()]
    if b.dim() == 3:
        low_offset, row_stride, column_stride = b.stride()
        config = HIGH_LOW_CONFIG
    else:
        row_stride, column_stride = b.stride()
        low_offset = None
    block_n = block_size(n, config.block_n)
    b_strides = (column_stride, row_stride) if transpose_b else (row_stride, column_stride)
    splits, accumulate = 1, 0
    launch(
        gemm_kernel, cdiv(batch, config.block_m) * cdiv(n, block_n),
        a, b, out, batch, splits, accumulate,
        A_STRIDES=a.stride(), B_STRIDES=b_strides, B_LOW_OFFSET=low_offset, M=None, N=n, K=k,
        BLOCK_M=config.block_m, BLOCK_N=block_n, BLOCK_K=block_size(k, config.block_k),
        PRECISION=dot_precision(), num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip


def gemm_split_k(
    a: Tensor, b: Tensor, partials: Tensor | None, spare: Tensor | None = None
) -> Tensor:
    """Multiplies `a.T @ b` in `b`'s dtype. Returns the float32 partials `[splits, M, N]`.

    The product is added to `partials`, if an earlier chunk of the batch has given some. New ones
    borrow the memory of the contiguous tensor `spare`, if that allows more splits.
    """
    (batch, m), n = a.shape, b.shape[1]
    if choose_route(a, b) == "cublas":
        product = a.new_empty(m, n, dtype=torch.float32)
        _cublas(a.T, b, product)
        return product[None] if partials is None else partials.add_(product)
    config = SPLIT_K_CONFIGS[b.element_size()]
    block_m, block_n = block_size(m, config.block_m), block_size(n, config.block_n)
    tiles = cdiv(m, block_m) * cdiv(n, block_n)
    accumulate = int(partials is not None)
    if partials is None:
        max_splits = count_splits(tiles, batch // (2 * config.block_k))  # at least two steps each
        partials = _allocate_partials(a, m, n, max_splits, spare)
    splits = partials.shape[0]
    launch(
        gemm_kernel, tiles * splits, a, b, partials, batch, splits, accumulate,
        A_STRIDES=(a.stride(1), a.stride(0)), B_STRIDES=b.stride(), B_LOW_OFFSET=None,
        M=m, N=n, K=None, BLOCK_M=block_m, BLOCK_N=block_n, BLOCK_K=config.block_k,
        PRECISION=dot_precision(), num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip
    return partials


def _allocate_partials(a: Tensor, m: int, n: int, max_splits: int, spare: Tensor | None) -> Tensor:
    """Returns as many partials as fit in `spare`, or in new scratch of half the size of `a`."""
    partial_bytes = 4 * max(m * n, 1)
    in_scratch = min(max_splits, max(1, a.nbytes // (2 * partial_bytes)))
    in_spare = 0 if spare is None else min(max_splits, spare.nbytes // partial_bytes)
    if spare is None or in_spare <= in_scratch:
        return a.new_empty(in_scratch, m, n, dtype=torch.float32)
    borrowed = spare.view(-1).view(torch.uint8)[: in_spare * partial_bytes]
    return borrowed.view(torch.float32).view(in_spare, m, n)
