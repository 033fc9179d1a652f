"""`ffm` in Triton. A program takes one row, and a field's partners as one tile of [j, m].

`pair_product` is the same with a stride of 0 from partner to partner, and shares these kernels.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import block, launch, pair_index, span


@triton.jit
def _load(row, strides, i, j, m, inside):
    offsets = (i * strides[1] + j * strides[2])[:, None] + m[None, :] * strides[3]
    return tl.load(row + offsets, inside, other=0.0).to(tl.float32)


@triton.jit
def _forward(
    f, strides, out, N: tl.constexpr, M: tl.constexpr, KEPT: tl.constexpr,
    FIELDS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    b = tl.program_id(0).to(tl.int64)
    row = f + b * strides[0]
    total = tl.zeros((FIELDS,), tl.float32)
    for step in range(N * triton.cdiv(N, FIELDS)):
        i = tl.cast(step // triton.cdiv(N, FIELDS), tl.int64)
        j = span(step % triton.cdiv(N, FIELDS), FIELDS)
        real = (j > i) & (j < N)
        pair = b * (N * (N - 1) // 2) + pair_index(i, j, N)
        sums = tl.zeros((FIELDS, DIMS), tl.float32)
        for m_block in range(triton.cdiv(M, DIMS)):
            m = span(m_block, DIMS)
            inside = real[:, None] & (m < M)[None, :]
            products = _load(row, strides, i, j, m, inside) * _load(row, strides, j, i, m, inside)
            sums += products
            if KEPT == 3:
                tl.store(out + pair[:, None] * M + m[None, :], products, inside)
        if KEPT == 2:
            tl.store(out + pair, tl.sum(sums, 1), real)
        if KEPT == 1:
            total += tl.sum(sums, 1)
    if KEPT == 1:
        tl.store(out + b, tl.sum(total))


@triton.jit
def _backward(
    grad, grad_strides, f, strides, df, N: tl.constexpr, M: tl.constexpr, SUMMED: tl.constexpr,
    FIELDS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    b = tl.program_id(0).to(tl.int64) // triton.cdiv(M, DIMS)
    m = span(tl.program_id(0) % triton.cdiv(M, DIMS), DIMS)
    for field in range(N):
        i = tl.cast(field, tl.int64)
        total = tl.zeros((FIELDS, DIMS), tl.float32)
        for step in range(triton.cdiv(N, FIELDS)):
            j = span(step, FIELDS)
            stored = (j < N)[:, None] & (m < M)[None, :]
            inside = stored & (j != i)[:, None]
            pair = b * grad_strides[0] + pair_index(i, j, N) * grad_strides[1]
            scale = tl.load(grad + pair[:, None] + m[None, :] * grad_strides[2], inside, other=0.0)
            slope = scale.to(tl.float32) * _load(f + b * strides[0], strides, j, i, m, inside)
            if SUMMED:
                total += slope
            else:
                tl.store(df + ((b * N + i) * N + j[:, None]) * M + m[None, :], slope, stored)
        if SUMMED:
            tl.store(df + (b * N + i) * M + m, tl.sum(total, 0), m < M)


def _tile(f: Tensor) -> tuple[int, int]:
    return block(f.shape[1], 64, least=2), block(f.shape[3], 16, least=1)


def forward(f: Tensor, reduce: str, out: Tensor) -> None:
    batch, fields, _, dim = f.shape
    launch(_forward, batch, f, f.stride(), out, fields, dim, out.dim(), *_tile(f))


def backward(grad: Tensor, f: Tensor, reduce: str, df: Tensor) -> None:
    """A `df` of three axes gets the sum over partners."""
    (batch, fields, _, dim), tile = f.shape, _tile(f)
    strides = (*grad.stride(), 0, 0)[:3]
    programs = batch * triton.cdiv(dim, tile[1])
    launch(_backward, programs, grad, strides, f, f.stride(), df, fields, dim, df.dim() == 3, *tile)
