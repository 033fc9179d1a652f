"""Each row's Gram matrix f fᵀ as a packed triangle, and its gradient, for `pair_inner` and `ipnn`.

One warp takes one row of the batch, and multiplies blocks of 16 fields on the tensor cores. On the
route "unrolled", all its loads come before its first store, so that the compiler loads each tile
once. The route "looped" is for rows whose tiles would not fit in the registers.
"""

from typing import Literal

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.dot import dot, dot_precision, split_bf16
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.pairs import triangle_index
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile

Route = Literal["unrolled", "looped"]

BLOCK_N = 16  # the smallest tile of `tl.dot`, which wastes the least below the diagonal
MAX_BLOCK_M = {2: 64, 4: 32}  # by the bytes of a value: 128 bytes of each embedding
MAX_UNROLLED_BLOCKS = 4  # of fields


def choose_route(fields: int, m_blocks: int) -> Route:
    """Returns the route for a program that works through `m_blocks` blocks of each embedding."""
    return "unrolled" if fields <= MAX_UNROLLED_BLOCKS * BLOCK_N and m_blocks <= 1 else "looped"


@triton.jit
def _gram_tile(
    f, i_block, j_block, F_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_M: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Returns the inner products of two blocks of the fields of the row that `f` points at."""
    acc = tl.zeros((BLOCK_N, BLOCK_N), tl.float32)
    for m_block in range(triton.cdiv(M, BLOCK_M)):
        m = block_range(m_block, BLOCK_M)
        f_i = load_tile(f, block_range(i_block, BLOCK_N), m, N, M, (F_STRIDES[1], F_STRIDES[2]))
        f_j = load_tile(f, block_range(j_block, BLOCK_N), m, N, M, (F_STRIDES[1], F_STRIDES[2]))
        acc = dot(f_i, tl.trans(f_j), acc if M > BLOCK_M else None, f, PRECISION)
    return acc


@triton.jit
def _store_gram_tile(
    out, i_block, j_block, tile,
    N: tl.constexpr, DIAGONAL: tl.constexpr, DOUBLED: tl.constexpr, LOW_OFFSET: tl.constexpr,
):  # fmt: skip
    """Stores the part of a tile that belongs to the packed triangle."""
    i = (tl.arange(0, tile.shape[0]) + i_block * tile.shape[0])[:, None]
    j = (tl.arange(0, tile.shape[0]) + j_block * tile.shape[0])[None, :]
    # Row i of the triangle starts at the column i + 1 - DIAGONAL.
    row_offset = triangle_index(i, i + 1 - DIAGONAL, N, DIAGONAL) - (i + 1 - DIAGONAL)
    if DOUBLED:
        tile = tl.where(i == j, tile, 2 * tile)
    mask = (i < j + DIAGONAL) & (j < N)
    if LOW_OFFSET:
        tile, low = split_bf16(tile)
        # The low part of an infinity is NaN, and is stored as zero.
        tl.store(out + LOW_OFFSET + row_offset + j, tl.where(low == low, low, 0.0), mask)
    tl.store(out + row_offset + j, tile, mask)


@triton.jit
def gram_forward_kernel(
    f, out, F_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr, WIDTH: tl.constexpr,
    DIAGONAL: tl.constexpr, DOUBLED: tl.constexpr, LOW_OFFSET: tl.constexpr, ROUTE: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_M: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """out[b, (i, j)] = ⟨f[b, i], f[b, j]⟩ for i < j + DIAGONAL, with f [B, N, M], out [B, WIDTH].

    A program computes one row b, and skips the tiles below the diagonal.
    """
    b = tl.program_id(0).to(tl.int64)
    f += b * F_STRIDES[0]
    out += b * WIDTH
    BLOCKS: tl.constexpr = triton.cdiv(N, BLOCK_N)
    if ROUTE == "unrolled":
        tiles = ()
        for j in tl.static_range(BLOCKS):
            for i in tl.static_range(j + 1):
                tiles += (_gram_tile(f, i, j, F_STRIDES, N, M, BLOCK_N, BLOCK_M, PRECISION),)
        for j in tl.static_range(BLOCKS):
            for i in tl.static_range(j + 1):
                tile = tiles[j * (j + 1) // 2 + i]
                _store_gram_tile(out, i, j, tile, N, DIAGONAL, DOUBLED, LOW_OFFSET)
    else:
        for i in range(BLOCKS):
            for j in range(i, BLOCKS):
                tile = _gram_tile(f, i, j, F_STRIDES, N, M, BLOCK_N, BLOCK_M, PRECISION)
                _store_gram_tile(out, i, j, tile, N, DIAGONAL, DOUBLED, LOW_OFFSET)
    if DIAGONAL:
        padding = N * (N + 1) // 2 + tl.arange(0, 16)
        tl.store(out + padding, 0.0, padding < WIDTH)
        if LOW_OFFSET:
            tl.store(out + LOW_OFFSET + padding, 0.0, padding < WIDTH)


@triton.jit
def _grad_f_tile(
    grad_out, f, i_block, m, GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, DIAGONAL: tl.constexpr, ROUTE: tl.constexpr,
    BLOCK_N: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Returns the gradient of one block of the fields of the row that the pointers point at."""
    i = (i_block * BLOCK_N + tl.arange(0, BLOCK_N))[:, None]
    acc = tl.zeros((BLOCK_N, m.shape[0]), tl.float32)
    BLOCKS: tl.constexpr = triton.cdiv(N, BLOCK_N)
    for j_block in tl.range(BLOCKS, loop_unroll_factor=BLOCKS if ROUTE == "unrolled" else 1):
        j = (j_block * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
        mask = ((i != j) | (DIAGONAL == 1)) & (i < N) & (j < N)
        offsets = triangle_index(i, j, N, DIAGONAL).to(tl.int64) * GRAD_STRIDES[1]
        grad = tl.load(grad_out + offsets, mask, other=0.0)
        f_j = load_tile(f, block_range(j_block, BLOCK_N), m, N, M, (F_STRIDES[1], F_STRIDES[2]))
        acc = dot(grad, f_j, acc, grad_out, PRECISION)
    return 2 * acc if DIAGONAL else acc


@triton.jit
def gram_backward_kernel(
    grad_out, f, grad_f, GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, DIAGONAL: tl.constexpr, ROUTE: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_M: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """grad_f[b, i] = Σⱼ grad_out[b, (i, j)] f[b, j], doubled if DIAGONAL, with grad_f [B, N, M].

    A program computes one block of m for all fields of one row. It gathers the packed triangle into
    symmetric tiles, so that the sum is a product on the tensor cores.
    """
    b = (tl.program_id(0) // triton.cdiv(M, BLOCK_M)).to(tl.int64)
    m = block_range(tl.program_id(0) % triton.cdiv(M, BLOCK_M), BLOCK_M)
    grad_out += b * GRAD_STRIDES[0]
    f += b * F_STRIDES[0]
    grad_f += b * N * M
    BLOCKS: tl.constexpr = triton.cdiv(N, BLOCK_N)
    if ROUTE == "unrolled":
        tiles = ()
        for i in tl.static_range(BLOCKS):
            tile = _grad_f_tile(
                grad_out, f, i, m, GRAD_STRIDES, F_STRIDES,
                N, M, DIAGONAL, ROUTE, BLOCK_N, PRECISION,
            )  # fmt: skip
            tiles += (tile,)
        for i in tl.static_range(BLOCKS):
            store_tile(grad_f, block_range(i, BLOCK_N), m, N, M, tiles[i])
    else:
        for i in range(BLOCKS):
            tile = _grad_f_tile(
                grad_out, f, i, m, GRAD_STRIDES, F_STRIDES,
                N, M, DIAGONAL, ROUTE, BLOCK_N, PRECISION,
            )  # fmt: skip
            store_tile(grad_f, block_range(i, BLOCK_N), m, N, M, tile)


def _strides_and_sizes(f: Tensor) -> tuple[tuple[int, ...], int, int]:
    """Returns the strides, N and M of `[B, N, M]`. A matrix `[B, N]` counts as `[B, N, 1]`."""
    if f.dim() == 2:
        return (*f.stride(), 1), f.shape[1], 1
    return f.stride(), f.shape[1], f.shape[2]


def gram_forward(f: Tensor, out: Tensor, *, diagonal: bool, doubled: bool = False) -> None:
    """Writes each row's triangle. With the `diagonal`, up to 16 further columns become zeros.

    `doubled` counts each pair of different fields twice, as the whole matrix does. An `out` of
    bfloat16 may be `[2, B, width]`, for the high and the low part of each value.
    """
    strides, fields, dim = _strides_and_sizes(f)
    block_m = block_size(dim, MAX_BLOCK_M[f.element_size()])
    launch(
        gram_forward_kernel, f.shape[0], f, out,
        F_STRIDES=strides, N=fields, M=dim, WIDTH=out.shape[-1],
        DIAGONAL=int(diagonal), DOUBLED=doubled, LOW_OFFSET=out.stride(0) if out.dim() == 3 else 0,
        ROUTE=choose_route(fields, m_blocks=cdiv(dim, block_m)),
        BLOCK_N=BLOCK_N, BLOCK_M=block_m, PRECISION=dot_precision(), num_warps=1,
    )  # fmt: skip


def gram_backward(grad_out: Tensor, f: Tensor, grad_f: Tensor, *, diagonal: bool) -> None:
    """Writes `grad_f`. With the `diagonal`, `grad_out` is a symmetric gradient's triangle."""
    strides, fields, dim = _strides_and_sizes(f)
    block_m = block_size(dim, MAX_BLOCK_M[grad_out.element_size()])
    launch(
        gram_backward_kernel, f.shape[0] * cdiv(dim, block_m), grad_out, f, grad_f,
        GRAD_STRIDES=grad_out.stride(), F_STRIDES=strides, N=fields, M=dim,
        DIAGONAL=int(diagonal), ROUTE=choose_route(fields, m_blocks=1),
        BLOCK_N=BLOCK_N, BLOCK_M=block_m, PRECISION=dot_precision(), num_warps=1,
    )  # fmt: skip
