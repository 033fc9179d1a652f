"""`ipnn`'s gradients on the direct route.

Each (b, m) is a column of N values. Both kernels recompute tiles of the projections, columns @
thetaᵀ, which were never stored. Below, G [B M, D] is the projections' gradient.
"""

from typing import Any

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
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile

BLOCK_COLUMNS = 64
MAX_BLOCK_N = 64
MAX_BLOCK_D = {2: 64, 4: 16}  # by the bytes of a value, as bf16x6 holds a tile three times
NUM_WARPS = 4
THETA_PROGRAMS = 2 * TARGET_PROGRAMS


@triton.jit
def _load_columns(f, strides, b, m, i, column_mask, N):
    """Returns a tile [columns, fields] of f."""
    offsets = (b * strides[0] + m * strides[2])[:, None] + i[None, :] * strides[1]
    return tl.load(f + offsets, column_mask[:, None] & (i < N)[None, :], other=0.0)


@triton.jit
def _grad_projection(
    grad_out, f, theta, norm, batch, b, m, column_mask, d,
    GRAD_STRIDES, F_STRIDES, THETA_STRIDES, N, D, PRECISION: tl.constexpr,
):  # fmt: skip
    """Returns a tile [columns, units] of G. `norm` is the forward result, unless it was squared."""
    acc = tl.zeros((b.shape[0], d.shape[0]), tl.float32)
    for i_block in range(triton.cdiv(N, 16)):
        i = block_range(i_block, 16)
        theta_tile = load_tile(theta, i, d, N, D, (THETA_STRIDES[1], THETA_STRIDES[0]))
        f_tile = _load_columns(f, F_STRIDES, b, m, i, column_mask, N)
        acc = dot(f_tile, theta_tile, acc, f, PRECISION)
    # Padding times an infinity is NaN, so it is masked.
    projection = tl.where(column_mask[:, None] & (d < D)[None, :], acc, 0.0)

    grad = load_tile(grad_out, b, d, batch, D, GRAD_STRIDES).to(tl.float32)
    if norm is None:
        result = 2 * grad * projection
    else:
        norm_tile = load_tile(norm, b, d, batch, D, (D, 1)).to(tl.float32)
        result = tl.where(norm_tile == 0, 0.0, grad * (projection / norm_tile))
    return result


@triton.jit(do_not_specialize=["batch"])
def ipnn_grad_f_kernel(
    grad_out, f, theta, norm, grad_f, batch,
    GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr, THETA_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """grad_f[b, i, m] = Σ_d G[(b, m), d] theta[d, i], with f [B, N, M] and theta [D, N].

    A program computes one tile [columns, fields] over all units, so no sum crosses programs.
    """
    column = block_range(tl.program_id(0) // triton.cdiv(N, BLOCK_N), BLOCK_COLUMNS)
    i = block_range(tl.program_id(0) % triton.cdiv(N, BLOCK_N), BLOCK_N)
    b, m = column // M, column % M
    column_mask = b < batch
    acc = tl.zeros((BLOCK_COLUMNS, BLOCK_N), tl.float32)
    for d_block in range(triton.cdiv(D, BLOCK_D)):
        d = block_range(d_block, BLOCK_D)
        grad = _grad_projection(
            grad_out, f, theta, norm, batch, b, m, column_mask, d,
            GRAD_STRIDES, F_STRIDES, THETA_STRIDES, N, D, PRECISION,
        )  # fmt: skip
        acc = dot(grad, load_tile(theta, d, i, D, N, THETA_STRIDES), acc, f, PRECISION)
    offsets = (b[:, None] * N + i[None, :]) * M + m[:, None]
    tl.store(grad_f + offsets, acc, column_mask[:, None] & (i < N)[None, :])


@triton.jit
def grad_theta_tile(
    grad_out, f, theta, norm, batch, d, i, split, splits,
    GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr, THETA_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Returns the gradient of theta[d, i], summed over every `splits`-th block of columns."""
    acc = tl.zeros((d.shape[0], i.shape[0]), tl.float32)
    for column_block in range(split, tl.cdiv(batch.to(tl.int64) * M, BLOCK_COLUMNS), splits):
        column = block_range(column_block, BLOCK_COLUMNS)
        b, m = column // M, column % M
        column_mask = b < batch
        grad = _grad_projection(
            grad_out, f, theta, norm, batch, b, m, column_mask, d,
            GRAD_STRIDES, F_STRIDES, THETA_STRIDES, N, D, PRECISION,
        )  # fmt: skip
        f_tile = _load_columns(f, F_STRIDES, b, m, i, column_mask, N)
        acc = dot(tl.trans(grad), f_tile, acc, f, PRECISION)
    return acc


@triton.jit(do_not_specialize=["splits", "batch"])
def ipnn_grad_theta_kernel(
    grad_out, f, theta, norm, partials, splits, batch,
    GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr, THETA_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """grad_theta[d, i] = Σ over (b, m) of G[(b, m), d] f[b, i, m], as `partials` [splits, D, N].

    theta has too few tiles to fill the GPU, so a program computes one tile of one split.
    """
    split, tile = tl.program_id(0) % splits, tl.program_id(0) // splits
    d = block_range(tile // triton.cdiv(N, BLOCK_N), BLOCK_D)
    i = block_range(tile % triton.cdiv(N, BLOCK_N), BLOCK_N)
    acc = grad_theta_tile(
        grad_out, f, theta, norm, batch, d, i, split, splits,
        GRAD_STRIDES, F_STRIDES, THETA_STRIDES, N, M, D, BLOCK_COLUMNS, PRECISION,
    )  # fmt: skip
    store_tile(partials + split.to(tl.int64) * D * N, d, i, D, N, acc)


def choose_constants(grad_out: Tensor, f: Tensor, theta: Tensor) -> dict[str, Any]:
    """Returns the keywords with which both kernels are launched."""
    (_, fields, dim), units = f.shape, theta.shape[0]
    return dict(
        GRAD_STRIDES=grad_out.stride(), F_STRIDES=f.stride(), THETA_STRIDES=theta.stride(),
        N=fields, M=dim, D=units, BLOCK_COLUMNS=BLOCK_COLUMNS,
        BLOCK_N=block_size(fields, MAX_BLOCK_N),
        BLOCK_D=block_size(units, MAX_BLOCK_D[f.element_size()]),
        PRECISION=dot_precision(), num_warps=NUM_WARPS,
    )  # fmt: skip


def count_grad_f_tiles(f: Tensor, block_n: int) -> int:
    batch, fields, dim = f.shape
    return cdiv(batch * dim, BLOCK_COLUMNS) * cdiv(fields, block_n)


def backward(
    grad_out: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    grad_f: Tensor | None,
    grad_theta: Tensor | None,
) -> None:
    (batch, fields, dim), units = f.shape, theta.shape[0]
    constants = choose_constants(grad_out, f, theta)
    if grad_f is not None:
        programs = count_grad_f_tiles(f, constants["BLOCK_N"])
        launch(ipnn_grad_f_kernel, programs, grad_out, f, theta, norm, grad_f, batch, **constants)
    if grad_theta is not None:
        tiles = cdiv(units, constants["BLOCK_D"]) * cdiv(fields, constants["BLOCK_N"])
        splits = count_splits(tiles, cdiv(batch * dim, BLOCK_COLUMNS), THETA_PROGRAMS)
        partials = allocate_partials(grad_theta, splits)
        launch(
            ipnn_grad_theta_kernel, tiles * splits,
            grad_out, f, theta, norm, partials, splits, batch, **constants,
        )  # fmt: skip
        reduce_partials(partials, grad_theta)
