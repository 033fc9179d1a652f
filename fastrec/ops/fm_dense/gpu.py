"""`fm_dense` in Triton, for z [B, N] and v [N, K].

With the terms tᵢ = zᵢ vᵢ, the result is (‖Σ tᵢ‖² - Σ ‖tᵢ‖²) / 2. That is one GEMM, but it cancels
if one term dominates. So each row's largest term is kept apart from the rest, as on the CPU.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.dot import dot, dot_precision
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.split_k import (
    TARGET_PROGRAMS,
    allocate_partials,
    count_splits,
    reduce_partials,
)
from fastrec.ops._triton.strides import batch_outermost
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile


class Config(NamedTuple):
    block_b: int
    block_n: int
    num_warps: int
    num_stages: int


# The keys are the bytes of a value. float32 has smaller tiles, as bf16x6 holds each three times.
FORWARD_CONFIGS = {
    # With more stages, ptxas before 13.3 overwrites an operand of a product that is still running.
    2: Config(block_b=64, block_n=64, num_warps=4, num_stages=1),
    4: Config(block_b=64, block_n=32, num_warps=4, num_stages=3),
}
BACKWARD_CONFIGS = {
    2: Config(block_b=32, block_n=64, num_warps=8, num_stages=2),
    4: Config(block_b=16, block_n=32, num_warps=4, num_stages=2),
}
MAX_BLOCK_K = 64
BACKWARD_PROGRAMS = 2 * TARGET_PROGRAMS


@triton.jit
def _squared_norms(
    v, i, V_STRIDES: tl.constexpr, N: tl.constexpr, K: tl.constexpr, BLOCK_K: tl.constexpr
):
    """Returns ‖vᵢ‖² for a block of features."""
    acc = tl.zeros((i.shape[0],), tl.float32)
    for k_block in range(triton.cdiv(K, BLOCK_K)):
        v_tile = load_tile(v, i, block_range(k_block, BLOCK_K), N, K, V_STRIDES).to(tl.float32)
        acc += tl.sum(v_tile * v_tile, 1)
    return acc


@triton.jit(do_not_specialize=["batch"])
def fm_dense_forward_kernel(
    z, v, out, rest_sum, largest_index, batch,
    Z_STRIDES: tl.constexpr, V_STRIDES: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """out[b] = ⟨rest, rest / 2 + t_largest⟩ - Σ ‖tᵢ‖² / 2, where rest and Σ leave out the largest.

    A program computes a block of rows in two passes over z. The first finds `largest_index` [B],
    and the second gives `rest_sum` [B, K] as a GEMM in which that feature is zero.
    """
    b = block_range(tl.program_id(0), BLOCK_B)
    lane = tl.arange(0, BLOCK_N)[None, :]
    max_key = tl.full((BLOCK_B,), -1, tl.int32)
    argmax = tl.zeros((BLOCK_B,), tl.int32)
    for i_block in range(triton.cdiv(N, BLOCK_N)):
        i = block_range(i_block, BLOCK_N)
        z_tile = load_tile(z, b, i, batch, N, Z_STRIDES).to(tl.float32)
        norms = z_tile * tl.sqrt(_squared_norms(v, i, V_STRIDES, N, K, BLOCK_K))[None, :]
        # Without its sign, a float's bits sort as its magnitude does, with NaN on top. The low bits
        # are replaced by the lane, so one integer max gives the argmax too.
        bits = norms.to(tl.int32, bitcast=True) & (2**31 - BLOCK_N)
        key = tl.max(bits | (BLOCK_N - 1 - lane), 1)
        argmax = tl.where(key > max_key, (i_block + 1) * BLOCK_N - 1 - key % BLOCK_N, argmax)
        max_key = tl.maximum(key, max_key)
    argmax = tl.minimum(argmax, N - 1)
    largest_ptrs = z + b * Z_STRIDES[0] + argmax.to(tl.int64) * Z_STRIDES[1]
    z_largest = tl.load(largest_ptrs, b < batch, other=0.0)

    acc = tl.zeros((BLOCK_B,), tl.float32)
    for k_block in range(triton.cdiv(K, BLOCK_K)):
        k = block_range(k_block, BLOCK_K)
        rest = tl.zeros((BLOCK_B, BLOCK_K), tl.float32)
        for i_block in range(triton.cdiv(N, BLOCK_N)):
            i = block_range(i_block, BLOCK_N)
            z_tile = load_tile(z, b, i, batch, N, Z_STRIDES)
            z_rest = tl.where(lane == (argmax - i_block * BLOCK_N)[:, None], 0.0, z_tile)
            v_tile = load_tile(v, i, k, N, K, V_STRIDES)
            rest = dot(z_rest, v_tile, rest, z, PRECISION)
            v_tile, z_rest = v_tile.to(tl.float32), z_rest.to(tl.float32)
            acc -= tl.sum(z_rest * tl.sum(v_tile * v_tile, 1)[None, :] * z_rest, 1) / 2
        t_largest = z_largest.to(tl.float32)[:, None]
        t_largest *= load_tile(v, argmax.to(tl.int64), k, N, K, V_STRIDES)
        acc += tl.sum(tl.where((k < K)[None, :], rest * (rest / 2 + t_largest), 0.0), 1)
        store_tile(rest_sum, b, k, batch, K, rest)
    tl.store(out + b, acc, b < batch)
    tl.store(largest_index + b, argmax, b < batch)


@triton.jit
def _load_sums(rest_sum, v, b, k, argmax, z_largest, batch, V_STRIDES, N, K):
    """Returns tiles [b, k] of the rest, of v at the largest term, and of the sum of all terms."""
    rest = load_tile(rest_sum, b, k, batch, K, (K, 1))
    v_largest = load_tile(v, argmax, k, N, K, V_STRIDES).to(tl.float32)
    return rest, v_largest, tl.where((k < K)[None, :], rest + z_largest * v_largest, 0.0)


@triton.jit(do_not_specialize=["batch", "splits"])
def fm_dense_backward_kernel(
    grad_out, z, v, rest_sum, largest_index, grad_z, grad_v_partials, batch, splits,
    GRAD_STRIDE: tl.constexpr, Z_STRIDES: tl.constexpr, V_STRIDES: tl.constexpr,
    N: tl.constexpr, K: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """grad_z[b, i] = g ⟨vᵢ, s - tᵢ⟩ and grad_v[i] = Σ_b g zᵢ (s - tᵢ), with g = grad_out[b].

    s is the sum of the row's terms, and for the largest term s - tᵢ is the saved rest. A program
    computes one tile of one split of `grad_v_partials` [splits, N, K]. Those of the first block of
    k also compute `grad_z` for their rows, from the tiles that they have loaded anyway.
    """
    K_BLOCKS: tl.constexpr = 1 if grad_v_partials is None else triton.cdiv(K, BLOCK_K)
    k_block, tile = tl.program_id(0) % K_BLOCKS, tl.program_id(0) // K_BLOCKS
    i = block_range(tile % triton.cdiv(N, BLOCK_N), BLOCK_N)
    split = tile // triton.cdiv(N, BLOCK_N)
    k = block_range(k_block, BLOCK_K)
    v_tile = load_tile(v, i, k, N, K, V_STRIDES)
    v_norms = _squared_norms(v, i, V_STRIDES, N, K, BLOCK_K)
    acc_v = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    acc_v_largest = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    acc_z_squared = tl.zeros((BLOCK_B, BLOCK_N), tl.float32)
    for b_block in range(split, tl.cdiv(batch, BLOCK_B), splits):
        b = block_range(b_block, BLOCK_B)
        grad = tl.load(grad_out + b * GRAD_STRIDE, b < batch, other=0.0).to(tl.float32)[:, None]
        argmax = tl.load(largest_index + b, b < batch, other=N)
        argmax = tl.where((argmax >= 0) & (argmax < N), argmax, N)
        z_largest = tl.load(z + b * Z_STRIDES[0] + argmax * Z_STRIDES[1], argmax < N, other=0.0)
        z_largest = z_largest.to(tl.float32)[:, None]
        z_tile = load_tile(z, b, i, batch, N, Z_STRIDES)
        is_largest = i.to(tl.int32)[None, :] == argmax.to(tl.int32)[:, None]
        z_rest = tl.where(is_largest, 0.0, z_tile)
        rest, v_largest, s = _load_sums(
            rest_sum, v, b, k, argmax, z_largest, batch, V_STRIDES, N, K
        )
        if grad_v_partials is not None:
            acc_v = dot(tl.trans(z_rest), grad * s, acc_v, z, PRECISION)
            z_only_largest = tl.where(is_largest, z_tile, 0.0)
            acc_v_largest = dot(tl.trans(z_only_largest), grad * rest, acc_v_largest, z, PRECISION)
            acc_z_squared += grad * z_rest * z_rest
        if grad_z is not None:  # noqa: SIM102 (this test is made at compile time, the next is not)
            if k_block == 0:
                acc_z = dot(s, tl.trans(v_tile), None, z, PRECISION)
                acc_largest = tl.sum(rest * v_largest, 1)
                for later_block in range(1, triton.cdiv(K, BLOCK_K)):
                    later_k = block_range(later_block, BLOCK_K)
                    rest, v_largest, s = _load_sums(
                        rest_sum, v, b, later_k, argmax, z_largest, batch, V_STRIDES, N, K
                    )
                    v_transposed = tl.trans(load_tile(v, i, later_k, N, K, V_STRIDES))
                    acc_z = dot(s, v_transposed, acc_z, z, PRECISION)
                    acc_largest += tl.sum(rest * v_largest, 1)
                acc_z = tl.where(
                    is_largest, acc_largest[:, None], acc_z - z_rest * v_norms[None, :]
                )
                store_tile(grad_z, b, i, batch, N, grad * acc_z)
    if grad_v_partials is not None:
        acc_v += acc_v_largest - tl.sum(acc_z_squared, 0)[:, None] * v_tile
        store_tile(grad_v_partials + split.to(tl.int64) * N * K, i, k, N, K, acc_v)


def _zero(*results: Tensor | None) -> None:
    for result in results:
        if result is not None:
            result.zero_()


def forward(z: Tensor, v: Tensor, out: Tensor, rest_sum: Tensor, largest_index: Tensor) -> None:
    z = batch_outermost(z)
    batch, (features, rank) = z.shape[0], v.shape
    if features < 2 or rank == 0:  # There is nothing to sum.
        _zero(out, rest_sum, largest_index)
        return
    config = FORWARD_CONFIGS[z.element_size()]
    launch(
        fm_dense_forward_kernel, cdiv(batch, config.block_b),
        z, v, out, rest_sum, largest_index, batch,
        Z_STRIDES=z.stride(), V_STRIDES=v.stride(), N=features, K=rank, BLOCK_B=config.block_b,
        BLOCK_N=block_size(features, config.block_n), BLOCK_K=block_size(rank, MAX_BLOCK_K),
        PRECISION=dot_precision(), num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip


def backward(
    grad_out: Tensor,
    z: Tensor,
    v: Tensor,
    rest_sum: Tensor,
    largest_index: Tensor,
    grad_z: Tensor | None,
    grad_v: Tensor | None,
) -> None:
    z = batch_outermost(z)
    batch, (features, rank) = z.shape[0], v.shape
    if features < 2 or rank == 0:
        _zero(grad_z, grad_v)
        return
    config = BACKWARD_CONFIGS[z.element_size()]
    block_n, block_k = block_size(features, config.block_n), block_size(rank, MAX_BLOCK_K)
    tiles, splits = cdiv(features, block_n), cdiv(batch, config.block_b)
    partials = None
    if grad_v is not None:
        tiles *= cdiv(rank, block_k)
        max_splits = min(splits, batch // (2 * rank))  # The partials have half the values of z.
        splits = count_splits(tiles, max_splits, BACKWARD_PROGRAMS)
        partials = allocate_partials(grad_v, splits)
    launch(
        fm_dense_backward_kernel, tiles * splits, grad_out, z, v,
        rest_sum.contiguous(), largest_index.contiguous(), grad_z, partials, batch, splits,
        GRAD_STRIDE=grad_out.stride(0), Z_STRIDES=z.stride(), V_STRIDES=v.stride(),
        N=features, K=rank, BLOCK_B=config.block_b, BLOCK_N=block_n, BLOCK_K=block_k,
        PRECISION=dot_precision(), num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip
    if partials is not None and grad_v is not None:
        reduce_partials(partials, grad_v)
