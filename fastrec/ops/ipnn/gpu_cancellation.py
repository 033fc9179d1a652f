"""Finds where `ipnn`'s packed gradients have lost digits, and recomputes them directly.

Where the fields cancel in a unit's projection, both gradients are small differences of large
sums. The test is that of `fields_cancel` in csrc/kernels/ipnn/packed.h. It is made on the device
for each block of units, so that the host does not wait.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.dot import dot, dot_precision
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.pairs import triangle_index
from fastrec.ops._triton.split_k import count_splits, reduce_partials
from fastrec.ops._triton.tiles import block_range, cdiv, load_tile, store_tile
from fastrec.ops.ipnn.gpu_direct_backward import (
    choose_constants,
    count_grad_f_tiles,
    grad_theta_tile,
    ipnn_grad_f_kernel,
)

# A squared norm may be this many times smaller than the sum of its squared terms.
MAX_CANCELLATION = tl.constexpr(16)
BLOCK = tl.constexpr(16)  # units and fields in a tile: few, since each tile walks the whole batch
BLOCK_B = tl.constexpr(32)
BLOCK_P = tl.constexpr(128)
BLOCK_COLUMNS = tl.constexpr(64)
BLOCK_FLAGS = tl.constexpr(128)


@triton.jit(do_not_specialize=["splits", "batch"])
def ipnn_sum_grams_kernel(grams, partials, splits, batch, N: tl.constexpr, WIDTH: tl.constexpr):
    """Σ_b trace(grams[b]) grams[b], for packed triangles [B, WIDTH], as `partials` [splits, WIDTH].

    The traces give the most weight to the rows with the largest values. A program computes one
    block of pairs of one split.
    """
    split, p = tl.program_id(0) % splits, block_range(tl.program_id(0) // splits, BLOCK_P)
    acc = tl.zeros((BLOCK_B, BLOCK_P), tl.float32)
    for b_block in range(split, tl.cdiv(batch, BLOCK_B), splits):
        b = block_range(b_block, BLOCK_B)
        squares = tl.zeros((BLOCK_B, BLOCK), tl.float32)
        for i_block in range(triton.cdiv(N, BLOCK)):
            i = block_range(i_block, BLOCK)
            diagonal = tl.where(i < N, triangle_index(i, i, N, DIAGONAL=1), WIDTH)
            squares += load_tile(grams, b, diagonal, batch, WIDTH, (WIDTH, 1)).to(tl.float32)
        products = load_tile(grams, b, p, batch, WIDTH, (WIDTH, 1)).to(tl.float32)
        acc += tl.sum(squares, 1)[:, None] * products
    tl.store(partials + split.to(tl.int64) * WIDTH + p, tl.sum(acc, 0), p < WIDTH)


@triton.jit
def _fields_cancel(
    gram, theta, d,
    THETA_STRIDES: tl.constexpr, N: tl.constexpr, D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Returns whether thetaᵀ gram theta is far below its diagonal part, on average over `d`."""
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    acc_diagonal = tl.zeros((BLOCK, BLOCK), tl.float32)
    for i_block in range(triton.cdiv(N, BLOCK)):
        i = block_range(i_block, BLOCK)
        theta_i = load_tile(theta, d, i, D, N, THETA_STRIDES).to(tl.float32)
        squares = theta_i * theta_i
        diagonal = tl.load(gram + triangle_index(i, i, N, DIAGONAL=1), i < N, other=0.0)
        acc_diagonal += squares * diagonal[None, :]
        for j_block in range(triton.cdiv(N, BLOCK)):
            j = block_range(j_block, BLOCK)
            mask = (j < N)[:, None] & (i < N)[None, :]
            offsets = triangle_index(j[:, None], i[None, :], N, DIAGONAL=1)
            gram_tile = tl.load(gram + offsets, mask, other=0.0)
            theta_j = load_tile(theta, d, j, D, N, THETA_STRIDES)
            acc += theta_i * dot(theta_j, gram_tile, None, gram, PRECISION)
    diagonal_part = tl.sum(acc_diagonal, 1)
    ratios = tl.where(diagonal_part > 0, diagonal_part / tl.abs(tl.sum(acc, 1)), 0.0)
    return tl.sum(ratios) > tl.sum((d < D).to(tl.float32)) * MAX_CANCELLATION


@triton.jit(do_not_specialize=["batch"])
def ipnn_recompute_grad_theta_kernel(
    gram, grad_out, f, theta, norm, grad_theta, cancelled, batch,
    GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr, THETA_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Overwrites `grad_theta` [D, N] as the direct route computes it, where the fields cancel.

    A program tests the units of one tile, and usually ends there. Otherwise it sums the whole batch
    alone, which is slow but needs neither partials nor a further launch. `cancelled` gets the
    test's result for each block of units. If `grad_theta` is None, nothing else is written.
    """
    d_block = tl.program_id(0) // triton.cdiv(N, BLOCK)
    i_block = tl.program_id(0) % triton.cdiv(N, BLOCK)
    d, i = block_range(d_block, BLOCK), block_range(i_block, BLOCK)
    fields_cancel = _fields_cancel(gram, theta, d, THETA_STRIDES, N, D, PRECISION)
    if i_block == 0:
        tl.store(cancelled + d_block, fields_cancel.to(tl.int32))
    if grad_theta is not None:  # noqa: SIM102 (this test is made at compile time, the next is not)
        if fields_cancel:
            acc = grad_theta_tile(
                grad_out, f, theta, norm, batch, d, i, split=0, splits=1,
                GRAD_STRIDES=GRAD_STRIDES, F_STRIDES=F_STRIDES, THETA_STRIDES=THETA_STRIDES,
                N=N, M=M, D=D, BLOCK_COLUMNS=BLOCK_COLUMNS, PRECISION=PRECISION,
            )  # fmt: skip
            store_tile(grad_theta, d, i, D, N, acc)


@triton.jit(do_not_specialize=["batch"])
def ipnn_recompute_grad_f_kernel(
    cancelled, grad_out, f, theta, norm, grad_f, batch,
    GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr, THETA_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Overwrites `grad_f` as the direct route computes it, if any block of units is `cancelled`."""
    flags = tl.zeros((BLOCK_FLAGS,), tl.int32)
    for flag_block in range(triton.cdiv(D, BLOCK * BLOCK_FLAGS)):
        d_block = block_range(flag_block, BLOCK_FLAGS)
        flags |= tl.load(cancelled + d_block, d_block * BLOCK < D, other=0)
    if tl.max(flags) > 0:
        ipnn_grad_f_kernel(
            grad_out, f, theta, norm, grad_f, batch, GRAD_STRIDES, F_STRIDES, THETA_STRIDES,
            N, M, D, BLOCK_COLUMNS, BLOCK_N, BLOCK_D, PRECISION,
        )  # fmt: skip


def allocate_gram_partials(chunks: int, grams: Tensor) -> Tensor:
    """Returns scratch `[chunks, splits, width]` for `sum_grams` on chunks as large as `grams`."""
    batch, width = grams.shape
    splits = count_splits(cdiv(width, BLOCK_P.value), cdiv(batch, BLOCK_B.value))
    return grams.new_empty(chunks, splits, width, dtype=torch.float32)


def sum_grams(grams: Tensor, fields: int, partials: Tensor) -> None:
    """Sums the rows' packed Gram matrices, each times its trace, into `[splits, width]`."""
    (batch, width), splits = grams.shape, partials.shape[0]
    programs = splits * cdiv(width, BLOCK_P.value)
    launch(ipnn_sum_grams_kernel, programs, grams, partials, splits, batch, N=fields, WIDTH=width)


def recompute_cancelled(
    gram_partials: Tensor,
    grad_out: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    grad_f: Tensor | None,
    grad_theta: Tensor | None,
) -> None:
    """If the fields cancel in some units, overwrites their `grad_theta` and all of `grad_f`."""
    (batch, fields, dim), units = f.shape, theta.shape[0]
    gram = gram_partials.new_empty(gram_partials.shape[2])
    reduce_partials(gram_partials.flatten(0, 1), gram)
    cancelled = f.new_empty(cdiv(units, BLOCK.value), dtype=torch.int32)
    launch(
        ipnn_recompute_grad_theta_kernel, len(cancelled) * cdiv(fields, BLOCK.value),
        gram, grad_out, f, theta, norm, grad_theta, cancelled, batch,
        GRAD_STRIDES=grad_out.stride(), F_STRIDES=f.stride(), THETA_STRIDES=theta.stride(),
        N=fields, M=dim, D=units, PRECISION=dot_precision(), num_stages=1,
    )  # fmt: skip
    if grad_f is not None:
        constants = choose_constants(grad_out, f, theta)
        launch(
            ipnn_recompute_grad_f_kernel, count_grad_f_tiles(f, constants["BLOCK_N"]),
            cancelled, grad_out, f, theta, norm, grad_f, batch, **constants,
        )  # fmt: skip
