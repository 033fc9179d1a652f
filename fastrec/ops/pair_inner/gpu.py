"""`pair_inner` in Triton: each row's Gram matrix on the tensor cores, stored as its triangle."""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import block, launch, load_tile, multiply_add, pair_index, span, store_tile


@triton.jit
def _forward(
    f, strides, out, N: tl.constexpr, M: tl.constexpr,
    FIELDS: tl.constexpr, DIMS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    b = tl.program_id(0).to(tl.int64)
    row = f + b * strides[0]
    for i_block in range(triton.cdiv(N, FIELDS)):
        for j_block in range(i_block, triton.cdiv(N, FIELDS)):
            i, j = span(i_block, FIELDS), span(j_block, FIELDS)
            total = tl.zeros((FIELDS, FIELDS), tl.float32)
            for m_block in range(triton.cdiv(M, DIMS)):
                m = span(m_block, DIMS)
                first = load_tile(row, i, m, N, M, (strides[1], strides[2]))
                second = load_tile(row, m, j, M, N, (strides[2], strides[1]))
                total = multiply_add(first, second, total, f, PRECISION)
            pair = b * (N * (N - 1) // 2) + pair_index(i[:, None], j[None, :], N)
            tl.store(out + pair, total, (i[:, None] < j[None, :]) & (j < N)[None, :])


@triton.jit
def _backward(
    grad, grad_strides, f, strides, df, N: tl.constexpr, M: tl.constexpr,
    FIELDS: tl.constexpr, DIMS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    b = tl.program_id(0).to(tl.int64) // triton.cdiv(M, DIMS)
    m = span(tl.program_id(0) % triton.cdiv(M, DIMS), DIMS)
    for i_block in range(triton.cdiv(N, FIELDS)):
        i = span(i_block, FIELDS)
        total = tl.zeros((FIELDS, DIMS), tl.float32)
        for j_block in range(triton.cdiv(N, FIELDS)):
            j = span(j_block, FIELDS)
            real = (i[:, None] != j[None, :]) & (i < N)[:, None] & (j < N)[None, :]
            pair = b * grad_strides[0] + pair_index(i[:, None], j[None, :], N) * grad_strides[1]
            others = load_tile(f + b * strides[0], j, m, N, M, (strides[1], strides[2]))
            total = multiply_add(tl.load(grad + pair, real, other=0.0), others, total, f, PRECISION)
        store_tile(df + b * N * M, i, m, N, M, total)


def _sizes(f: Tensor) -> tuple[int, int, int, int, str]:
    _, fields, dim = f.shape
    return fields, dim, block(fields, 16), block(dim, 32), _triton.precision()


def forward(f: Tensor, out: Tensor) -> None:
    launch(_forward, len(f), f, f.stride(), out, *_sizes(f), num_warps=1)


def backward(grad: Tensor, f: Tensor, df: Tensor) -> None:
    sizes = _sizes(f)
    programs = len(f) * triton.cdiv(f.shape[2], sizes[3])
    launch(_backward, programs, grad, grad.stride(), f, f.stride(), df, *sizes, num_warps=1)
