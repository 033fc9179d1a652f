"""The gradient of `pair_kernel`'s weights W, which are the argument `kernel`."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastrec.backend import gpu
from fastrec.ops._triton.dot import dot, dot_precision
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.pairs import pair_index
from fastrec.ops._triton.split_k import (
    TARGET_PROGRAMS,
    allocate_partials,
    count_splits,
    reduce_partials,
)
from fastrec.ops._triton.tiles import block_range, cdiv, load_tile
from fastrec.ops.pair_kernel.gpu_layout import choose_blocks
from fastrec.ops.pair_kernel.scalars import diagonal_gradient


class Config(NamedTuple):
    block_b: int
    block_i: int  # Each partner has an accumulator, so the registers limit their number.


MATRIX_CONFIGS = {2: Config(block_b=32, block_i=4), 4: Config(block_b=32, block_i=2)}  # by bytes
DIAGONAL_CONFIG = Config(block_b=16, block_i=4)
PROGRAMS = 8 * TARGET_PROGRAMS


@triton.jit(do_not_specialize=["batch", "splits"])
def pair_kernel_grad_weights_kernel(
    grad_out, f, partials, batch, splits, GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_J: tl.constexpr,
    BLOCK_A: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_I: tl.constexpr,
    DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """grad_W[a, (i, j), c] = Σ_b grad_out[b, (i, j)] f[b, j, a] f[b, i, c], as split-K partials.

    `partials` is [splits, M, P, M], or [splits, P, M] for the DIAGONAL a = c. A program takes a
    block of fields j, a few partners i and one split of the batch. It loads the block once for all
    its partners, and each partner has one product that sums over the rows.
    """
    P: tl.constexpr = N * (N - 1) // 2
    C_BLOCKS: tl.constexpr = 1 if DIAGONAL else triton.cdiv(M, BLOCK_C)
    tile = tl.program_id(0).to(tl.int64)
    first_i, tile = tile % triton.cdiv(N, BLOCK_I) * BLOCK_I, tile // triton.cdiv(N, BLOCK_I)
    j_block, tile = tile % triton.cdiv(N, BLOCK_J), tile // triton.cdiv(N, BLOCK_J)
    a, tile = block_range(tile % triton.cdiv(M, BLOCK_A), BLOCK_A), tile // triton.cdiv(M, BLOCK_A)
    c, split = block_range(tile % C_BLOCKS, BLOCK_C), tile // C_BLOCKS
    j = block_range(j_block, BLOCK_J)
    if first_i < tl.minimum((j_block + 1) * BLOCK_J, N) - 1:  # Otherwise no pair has i < j.
        if DIAGONAL:
            accs = (tl.zeros((BLOCK_B, BLOCK_J, BLOCK_A), tl.float32),)
        else:
            accs = (tl.zeros((BLOCK_J * BLOCK_A, BLOCK_C), tl.float32),)
        for _ in tl.static_range(1, BLOCK_I):
            accs += (accs[0],)
        for b_block in range(split, tl.cdiv(batch, BLOCK_B), splits):
            b = block_range(b_block, BLOCK_B)
            field_mask = (b < batch)[:, None] & (j < N)[None, :]
            f_ptrs = f + (b[:, None] * F_STRIDES[0] + j[None, :] * F_STRIDES[1])[:, :, None]
            f_mask = field_mask[:, :, None] & (a < M)[None, None, :]
            f_j = tl.load(f_ptrs + a[None, None, :] * F_STRIDES[2], f_mask, other=0.0)
            new_accs = ()  # A tuple's items cannot be assigned, so it is built anew.
            for k in tl.static_range(BLOCK_I):
                i = tl.minimum(first_i + k, N - 1)
                p = pair_index(i, i + 1, N) - i - 1 + j
                grad_ptrs = grad_out + b[:, None] * GRAD_STRIDES[0] + p[None, :] * GRAD_STRIDES[1]
                grad = tl.load(grad_ptrs, field_mask & (j > i)[None, :], other=0.0)[:, :, None]
                field = f + i * F_STRIDES[1]
                dims = a if DIAGONAL else c
                f_i = load_tile(field, b, dims, batch, M, (F_STRIDES[0], F_STRIDES[2]))
                if DIAGONAL:
                    acc = accs[k] + grad.to(tl.float32) * f_j * f_i[:, None, :]
                else:
                    scaled_f_j = tl.trans(tl.reshape(grad * f_j, (BLOCK_B, BLOCK_J * BLOCK_A)))
                    acc = dot(scaled_f_j, f_i, accs[k], f, PRECISION)
                new_accs += (acc,)
            accs = new_accs
        for k in tl.static_range(BLOCK_I):
            pairs = pair_index(first_i + k, j, N)[:, None]
            mask = ((j > first_i + k) & (j < N))[:, None] & (a < M)[None, :]
            if DIAGONAL:
                tl.store(partials + (split * P + pairs) * M + a[None, :], tl.sum(accs[k], 0), mask)
            else:
                row_ptrs = partials + (((split * M + a[None, :]) * P + pairs) * M)[:, :, None]
                matrices = tl.reshape(accs[k], (BLOCK_J, BLOCK_A, BLOCK_C))
                matrix_mask = mask[:, :, None] & (c < M)[None, None, :]
                tl.store(row_ptrs + c[None, None, :], matrices, matrix_mask)


def backward(grad_out: Tensor, f: Tensor, grad_kernel: Tensor) -> None:
    if grad_kernel.dim() == 3:
        _sum_over_batch(grad_out, f, grad_kernel)
        return
    with diagonal_gradient(grad_kernel, f) as grad_diagonal:
        assert grad_diagonal is not None
        _sum_over_batch(grad_out, f, grad_diagonal)


def _sum_over_batch(grad_out: Tensor, f: Tensor, result: Tensor) -> None:
    batch, fields, dim = f.shape
    blocks, diagonal = choose_blocks(f), result.dim() == 2
    if diagonal:
        config, c_blocks = DIAGONAL_CONFIG, 1
    else:
        config, c_blocks = MATRIX_CONFIGS[f.element_size()], cdiv(dim, blocks.c)
        # Wider blocks double each accumulator, and consumer cards need more registers for bf16x6.
        if blocks.c > 16 or gpu.has_slow_float32_products(f):
            config = config._replace(block_i=cdiv(config.block_i, 2))
    tiles = cdiv(fields, config.block_i) * cdiv(fields, blocks.j) * cdiv(dim, blocks.a) * c_blocks
    # The partials, of 4 bytes a value, may take half as much memory as `grad_out`.
    max_splits = min(cdiv(batch, config.block_b), grad_out.nbytes // max(2 * 4 * result.numel(), 1))
    splits = count_splits(tiles, max_splits, PROGRAMS)
    partials = allocate_partials(result, splits)
    # With more stages, ptxas before 13.3 may overwrite an operand of a half-type product in flight.
    stages = 2 if diagonal or f.element_size() == 4 else 1
    launch(
        pair_kernel_grad_weights_kernel, tiles * splits, grad_out, f, partials, batch, splits,
        GRAD_STRIDES=grad_out.stride(), F_STRIDES=f.stride(), N=fields, M=dim,
        BLOCK_B=config.block_b, BLOCK_J=blocks.j, BLOCK_A=blocks.a, BLOCK_C=blocks.c,
        BLOCK_I=config.block_i, DIAGONAL=diagonal, PRECISION=dot_precision(),
        num_warps=4, num_stages=stages,
    )  # fmt: skip
    reduce_partials(partials, result)
