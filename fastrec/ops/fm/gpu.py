"""`fm` in Triton. A thread follows one (b, m) through the fields; all that counts is bandwidth."""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import block, kernel, launch, load_tile, span, store_tile

TILE = 256  # values for each program: small, so that a batch of 4,096 fills the chip


@triton.jit
def _field(f, strides, i, rows, m, batch, M):
    start = f + tl.cast(i, tl.int64) * strides[1]
    return load_tile(start, rows, m, batch, M, (strides[0], strides[2])).to(tl.float32)


@kernel
def _forward(
    f, strides, out, batch,
    N: tl.constexpr, M: tl.constexpr, REDUCE: tl.constexpr, ROWS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    rows = span(tl.program_id(0), ROWS)
    total = tl.zeros((ROWS,), tl.float32)
    for m_block in range(triton.cdiv(M, DIMS)):
        m = span(m_block, DIMS)
        pairs = tl.zeros((ROWS, DIMS), tl.float32)
        if N > 1:
            before = _field(f, strides, 0, rows, m, batch, M)
            for i in tl.range(1, N, loop_unroll_factor=8):
                field = _field(f, strides, i, rows, m, batch, M)
                pairs += field * before
                before += field
        if REDUCE:
            total += tl.sum(pairs, 1)
        else:
            store_tile(out, rows, m, batch, M, pairs)
    if REDUCE:
        tl.store(out + rows, total, rows < batch)


@kernel
def _backward(
    grad, grad_strides, f, strides, df, batch,
    N: tl.constexpr, M: tl.constexpr, ROWS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    # df_i = grad * (sum - f_i) cancels only for the largest field, so that one is kept apart.
    rows = span(tl.program_id(0) // triton.cdiv(M, DIMS), ROWS)
    m = span(tl.program_id(0) % triton.cdiv(M, DIMS), DIMS)
    largest = tl.zeros((ROWS, DIMS), tl.float32)
    rest = tl.zeros((ROWS, DIMS), tl.float32)
    place = tl.full((ROWS, DIMS), -1, tl.int32)
    for i in tl.range(N, loop_unroll_factor=8):
        field = _field(f, strides, i, rows, m, batch, M)
        larger = (tl.abs(field) > tl.abs(largest)) | (field != field)
        rest += tl.where(larger, largest, field)
        largest = tl.where(larger, field, largest)
        place = tl.where(larger, i, place)
    scale = load_tile(grad, rows, m, batch, M, grad_strides).to(tl.float32)
    inside = (rows < batch)[:, None] & (m < M)[None, :]
    for i in tl.range(N, loop_unroll_factor=8):
        field = _field(f, strides, i, rows, m, batch, M)
        others = tl.where(place == i, rest, rest - field + largest)
        tl.store(df + (rows[:, None] * N + i) * M + m[None, :], scale * others, inside)


def _tile(f: Tensor) -> tuple[int, int]:
    dims = block(f.shape[2], 64, least=1)
    return TILE // dims, dims


def forward(f: Tensor, reduce: bool, out: Tensor) -> None:
    (batch, fields, dim), (rows, dims) = f.shape, _tile(f)
    programs = triton.cdiv(batch, rows)
    launch(_forward, programs, f, f.stride(), out, batch, fields, dim, reduce, rows, dims)


def backward(grad: Tensor, f: Tensor, reduce: bool, df: Tensor) -> None:
    (batch, fields, dim), (rows, dims) = f.shape, _tile(f)
    grad = (grad[:, None] if reduce else grad).expand(batch, dim)
    programs = triton.cdiv(batch, rows) * triton.cdiv(dim, dims)
    launch(
        _backward, programs, grad, grad.stride(), f, f.stride(), df, batch, fields, dim, rows, dims
    )
