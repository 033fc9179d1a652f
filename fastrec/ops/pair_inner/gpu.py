"""`pair_inner` in Triton: each row's Gram matrix on the tensor cores, stored as its triangle.

A warp takes a row, in squares of 16 fields. `ipnn` uses the same kernels with the diagonal.
"""

# mypy: disable-error-code=assignment

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import (
    block,
    by_rows,
    cdiv,
    launch,
    load_tile,
    multiply_add,
    pair_index,
    span,
    store_tile,
)
from fastrec.ops._triton.replay import replayed

# Fields and dimensions in a tile, and warps, by the bytes of a value.
FORWARD = {2: (16, 64, 1), 4: (16, 32, 1)}
BACKWARD = {2: (16, 64, 1), 4: (16, 32, 1)}
UNROLLED = 4  # blocks of fields, up to which all squares of a row are laid out in the code


@triton.jit
def place(i, j, N: tl.constexpr, DIAGONAL: tl.constexpr):
    """The pairs i <= j of N fields are the pairs i < j + 1 of N + 1."""
    if N > 2**15:
        i, j = i.to(tl.int64), j.to(tl.int64)
    return pair_index(tl.minimum(i, j), tl.maximum(i, j) + DIAGONAL, N + DIAGONAL)


@triton.jit
def _square(row, i_block, j_block, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
            FIELDS: tl.constexpr, DIMS: tl.constexpr, PRECISION: tl.constexpr):  # fmt: skip
    total = tl.zeros((FIELDS, FIELDS), tl.float32)
    for m_block in range(triton.cdiv(M, DIMS)):
        m = span(m_block, DIMS)
        first = load_tile(row, span(i_block, FIELDS), m, N, M, (F[1], F[2]))
        second = load_tile(row, span(j_block, FIELDS), m, N, M, (F[1], F[2]))
        total = multiply_add(first, tl.trans(second), total if M > DIMS else None, row, PRECISION)
    return total


@triton.jit
def _store_square(out, i_block, j_block, square, N: tl.constexpr, DIAGONAL: tl.constexpr,
                  DOUBLED: tl.constexpr, REST: tl.constexpr):  # fmt: skip
    i = (tl.arange(0, square.shape[0]) + i_block * square.shape[0])[:, None]
    j = (tl.arange(0, square.shape[0]) + j_block * square.shape[0])[None, :]
    start = place(i, i + 1 - DIAGONAL, N, DIAGONAL) - (i + 1 - DIAGONAL)
    if DOUBLED:
        square = tl.where(i == j, square, 2 * square)
    inside = (i < j + DIAGONAL) & (j < N)
    if REST:
        square, rest = _triton.leading(square)
        tl.store(out + REST + start + j, tl.where(rest == rest, rest, 0.0), inside)
    tl.store(out + start + j, square, inside)


@triton.jit
def _forward(
    f, out, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr, WIDTH: tl.constexpr,
    DIAGONAL: tl.constexpr, DOUBLED: tl.constexpr, FIELDS: tl.constexpr, DIMS: tl.constexpr,
    UNROLL: tl.constexpr, REST: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    b = tl.program_id(0).to(tl.int64)
    f += b * F[0]
    out += b * WIDTH
    BLOCKS: tl.constexpr = triton.cdiv(N, FIELDS)
    if UNROLL:  # every load before the first store, so that each tile is loaded once
        squares = ()
        for i in tl.static_range(BLOCKS):
            for j in tl.static_range(i + 1):
                squares += (_square(f, j, i, F, N, M, FIELDS, DIMS, PRECISION),)
        for i in tl.static_range(BLOCKS):
            for j in tl.static_range(i + 1):
                _store_square(out, j, i, squares[i * (i + 1) // 2 + j], N, DIAGONAL, DOUBLED, REST)
    else:
        for i in range(BLOCKS):
            for j in range(i, BLOCKS):
                square = _square(f, i, j, F, N, M, FIELDS, DIMS, PRECISION)
                _store_square(out, i, j, square, N, DIAGONAL, DOUBLED, REST)
    if DIAGONAL:
        padding = N * (N + 1) // 2 + tl.arange(0, 16)
        tl.store(out + padding, 0.0, padding < WIDTH)
        if REST:
            tl.store(out + REST + padding, 0.0, padding < WIDTH)


@triton.jit
def _slope(grad, row, i_block, m, G: tl.constexpr, F: tl.constexpr, N: tl.constexpr,
           M: tl.constexpr, DIAGONAL: tl.constexpr, FIELDS: tl.constexpr, UNROLL: tl.constexpr,
           PRECISION: tl.constexpr):  # fmt: skip
    i = (i_block * FIELDS + tl.arange(0, FIELDS))[:, None]
    total = tl.zeros((FIELDS, m.shape[0]), tl.float32)
    BLOCKS: tl.constexpr = triton.cdiv(N, FIELDS)
    for j_block in tl.range(BLOCKS, loop_unroll_factor=BLOCKS if UNROLL else 1):
        j = (j_block * FIELDS + tl.arange(0, FIELDS))[None, :]
        real = ((i != j) | (DIAGONAL == 1)) & (i < N) & (j < N)
        scales = tl.load(grad + place(i, j, N, DIAGONAL).to(tl.int64) * G[1], real, other=0.0)
        others = load_tile(row, span(j_block, FIELDS), m, N, M, (F[1], F[2]))
        total = multiply_add(scales, others, total, grad, PRECISION)
    return 2 * total if DIAGONAL else total


@triton.jit
def _backward(
    grad, f, df, G: tl.constexpr, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    DIAGONAL: tl.constexpr, FIELDS: tl.constexpr, DIMS: tl.constexpr, UNROLL: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    b = (tl.program_id(0) // triton.cdiv(M, DIMS)).to(tl.int64)
    m = span(tl.program_id(0) % triton.cdiv(M, DIMS), DIMS)
    grad += b * G[0]
    f += b * F[0]
    df += b * N * M
    BLOCKS: tl.constexpr = triton.cdiv(N, FIELDS)
    if UNROLL:
        slopes = ()
        for i in tl.static_range(BLOCKS):
            slopes += (_slope(grad, f, i, m, G, F, N, M, DIAGONAL, FIELDS, True, PRECISION),)
        for i in tl.static_range(BLOCKS):
            store_tile(df, span(i, FIELDS), m, N, M, slopes[i])
    else:
        for i in range(BLOCKS):
            slope = _slope(grad, f, i, m, G, F, N, M, DIAGONAL, FIELDS, False, PRECISION)
            store_tile(df, span(i, FIELDS), m, N, M, slope)


def _layout(f: Tensor) -> tuple[tuple[int, ...], int, int]:
    """Strides, fields and dimensions. A matrix has one dimension."""
    shape = f.shape
    return (f.stride(), shape[1], shape[2]) if len(shape) == 3 else ((*f.stride(), 1), shape[1], 1)


def gram(f: Tensor, out: Tensor, diagonal: bool, doubled: bool = False) -> None:
    """With the `diagonal`, `out` may have up to 16 more columns, which become zeros.

    `doubled` counts each pair of different fields twice, as the whole matrix does. An `out` of
    bfloat16 may be `[2, rows, width]`, for the leading bits of each value and for the next ones.
    """
    strides, fields, dim = _layout(f)
    side, dims, warps = FORWARD[f.element_size()]
    side, dims = block(fields, side), block(dim, dims)
    launch(
        _forward, f.shape[0], f, out, strides, fields, dim, out.shape[-1], int(diagonal), doubled,
        side, dims, fields <= UNROLLED * side and dim <= dims,
        out.stride(0) if out.dim() == 3 else 0, _triton.precision(), num_warps=warps,
    )  # fmt: skip


def gram_gradient(grad: Tensor, f: Tensor, df: Tensor, diagonal: bool) -> None:
    """With the `diagonal`, `grad` is the triangle of a symmetric gradient of the whole matrix."""
    strides, fields, dim = _layout(f)
    side, dims, warps = BACKWARD[grad.element_size()]
    side, dims = block(fields, side), block(dim, dims)
    launch(
        _backward, f.shape[0] * cdiv(dim, dims), grad, f, df, grad.stride(), strides, fields, dim,
        int(diagonal), side, dims, fields <= UNROLLED * side, _triton.precision(), num_warps=warps,
    )  # fmt: skip


@replayed
def forward(f: Tensor, out: Tensor) -> None:
    gram(by_rows(f), out, False)


@replayed
def backward(grad_out: Tensor, f: Tensor, grad_f: Tensor) -> None:
    gram_gradient(by_rows(grad_out), by_rows(f), grad_f, False)
