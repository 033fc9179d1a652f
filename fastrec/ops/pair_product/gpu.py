"""`pair_product` in Triton: `ffm` where a field has one embedding for all its partners."""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import by_rows, cdiv, kernel, launch, pair_index, span
from fastrec.ops._triton.replay import replayed
from fastrec.ops.ffm import gpu as ffm

BACKWARD = 1024, 4  # values in a tile, and warps


@kernel
def _backward(
    grad, f, df, batch, G: tl.constexpr, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, FIELDS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    tile = tl.program_id(0) // triton.cdiv(N, FIELDS)
    i = span(tl.program_id(0) % triton.cdiv(N, FIELDS), FIELDS)[None, :, None]
    m = span(tile % triton.cdiv(M, DIMS), DIMS)[None, None, :]
    b = span(tile // triton.cdiv(M, DIMS), ROWS)[:, None, None]
    inside = (b < batch) & (i < N) & (m < M)
    narrow = i.to(tl.int32) if N < 2**15 else i
    total = tl.zeros((ROWS, FIELDS, DIMS), tl.float32)
    for step in tl.range(N - 1, loop_unroll_factor=4):
        j = step + (step >= narrow).to(narrow.dtype)
        pair = pair_index(narrow, j, N).to(tl.int64)
        scale = tl.load(grad + b * G[0] + pair * G[1] + m * G[2], inside, other=0.0)
        partner = tl.load(f + b * F[0] + j.to(tl.int64) * F[1] + m * F[2], inside, other=0.0)
        total += scale.to(tl.float32) * partner.to(tl.float32)
    tl.store(df + (b * N + i) * M + m, total, inside)


@replayed
def forward(f: Tensor, out: Tensor) -> None:
    f = by_rows(f)
    row, field, value = f.stride()
    ffm.multiply_pairs(f, (row, field, 0, value), out)


@replayed
def backward(grad_out: Tensor, f: Tensor, grad_f: Tensor) -> None:
    grad_out, f = by_rows(grad_out), by_rows(f)
    (batch, fields, dim), (values, warps) = f.shape, BACKWARD
    rows, side, dims = ffm.tile(fields, dim, values)
    launch(
        _backward, cdiv(batch, rows) * cdiv(fields, side) * cdiv(dim, dims),
        grad_out, f, grad_f, batch, grad_out.stride(), f.stride(), fields, dim, rows, side, dims,
        num_warps=warps,
    )  # fmt: skip
