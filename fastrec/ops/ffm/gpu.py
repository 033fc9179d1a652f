"""`ffm` in Triton, in tiles of [rows, pairs, m] that follow the order of what is written.

`pair_product` is the same with a stride of 0 from partner to partner, and shares `_forward`.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import block, by_rows, cdiv, kernel, launch, pair_index, span
from fastrec.ops._triton.replay import replayed

FORWARD = 1024, 4  # values in a tile, and warps
BACKWARD = 1024, 4


@triton.jit
def _pair(p, N: tl.constexpr):
    """The fields i < j of pair p. Counted from the end, pairs lie in runs of 1, 2, 3 and so on."""
    back = tl.maximum(N * (N - 1) // 2 - 1 - p, 0)
    run = ((tl.sqrt(8 * back.to(tl.float32) + 1) - 1) / 2).to(p.dtype)
    run += ((run + 1) * (run + 2) // 2 <= back).to(p.dtype) - (run * (run + 1) // 2 > back).to(
        p.dtype
    )
    return N - 2 - run, N - 1 - (back - run * (run + 1) // 2)


@triton.jit
def _positions(index, SIZE: tl.constexpr, N: tl.constexpr):
    """As `span`, but 32 bits wide where those hold N squared: they get divided."""
    at = span(index, SIZE)
    if N < 2**15:
        at = at.to(tl.int32)
    return at[None, :, None]


@triton.jit
def _load(rows, i, j, m, inside, F: tl.constexpr):
    offsets = i.to(tl.int64) * F[1] + j.to(tl.int64) * F[2] + m * F[3]
    return tl.load(rows + offsets, inside, other=0.0).to(tl.float32)


@kernel
def _forward(
    f, out, batch, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr, KEPT: tl.constexpr,
    ROWS: tl.constexpr, PAIRS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    P: tl.constexpr = N * (N - 1) // 2
    rows = span(tl.program_id(0), ROWS)
    b = rows[:, None, None]
    total = tl.zeros((ROWS, PAIRS, DIMS), tl.float32)
    for step in range(triton.cdiv(P, PAIRS)):
        p = _positions(step, PAIRS, N)
        i, j = _pair(p, N)
        real = (b < batch) & (p < P)
        sums = tl.zeros((ROWS, PAIRS, DIMS), tl.float32)
        for m_block in range(triton.cdiv(M, DIMS)):
            m = span(m_block, DIMS)[None, None, :]
            row, inside = f + b * F[0], real & (m < M)
            products = _load(row, i, j, m, inside, F) * _load(row, j, i, m, inside, F)
            sums += products
            if KEPT == 3:
                tl.store(out + (b * P + p) * M + m, products, inside)
        if KEPT == 2:
            tl.store(out + b * P + p, tl.sum(sums, 2, keep_dims=True), real)
        total += sums
    if KEPT == 1:
        tl.store(out + rows, tl.sum(tl.sum(total, 2), 1), rows < batch)


@kernel
def _backward(
    grad, f, df, batch, G: tl.constexpr, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, PAIRS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    b = span(tl.program_id(0), ROWS)[:, None, None]
    for step in range(triton.cdiv(N * N, PAIRS)):
        at = _positions(step, PAIRS, N)
        i, j = at // N, at % N
        for m_block in range(triton.cdiv(M, DIMS)):
            m = span(m_block, DIMS)[None, None, :]
            real = (b < batch) & (i < N)
            source = grad + b * G[0] + pair_index(i, j, N).to(tl.int64) * G[1]
            if G[2] == 0:
                scale = tl.load(source, real & (i != j), other=0.0)
            else:
                scale = tl.load(source + m * G[2], real & (i != j) & (m < M), other=0.0)
            partner = _load(f + b * F[0], j, i, m, real & (i != j) & (m < M), F)
            tl.store(df + (b * N * N + at) * M + m, scale.to(tl.float32) * partner, real & (m < M))


def tile(count: int, dim: int, values: int) -> tuple[int, int, int]:
    """Rows, places out of `count` and dimensions that make a tile of so many `values`."""
    dims = block(dim, 64, least=1)
    places = block(count, values // dims, least=1)
    return values // (places * dims), places, dims


def multiply_pairs(f: Tensor, strides: tuple[int, ...], out: Tensor) -> None:
    """`strides` are those of `f` as `[B, N, N, M]`. The axes that `out` lacks are summed."""
    shape, (values, warps) = f.shape, FORWARD
    batch, fields, dim = shape[0], shape[1], shape[-1]
    sides = tile(fields * (fields - 1) // 2, dim, values)
    launch(
        _forward, cdiv(batch, sides[0]), f, out, batch, strides, fields, dim, out.dim(), *sides,
        num_warps=warps,
    )  # fmt: skip


@replayed
def forward(f: Tensor, reduce: str, out: Tensor) -> None:
    f = by_rows(f)
    multiply_pairs(f, f.stride(), out)


@replayed
def backward(grad_out: Tensor, f: Tensor, reduce: str, grad_f: Tensor) -> None:
    grad_out, f = by_rows(grad_out), by_rows(f)
    (batch, fields, _, dim), (values, warps) = f.shape, BACKWARD
    sides = tile(fields * fields, dim, values)
    launch(
        _backward, cdiv(batch, sides[0]), grad_out, f, grad_f, batch,
        (*grad_out.stride(), 0, 0)[:3],
        f.stride(), fields, dim, *sides, num_warps=warps,
    )  # fmt: skip
