"""`ipnn`'s direct forward pass. A program keeps a block of theta and runs down the batch.

A tile of projections, theta @ f, is one product on the tensor cores and never leaves the registers.
"""

# mypy: allow-untyped-defs

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import (
    block,
    cdiv,
    kernel,
    launch,
    load_tile,
    multiply_add,
    span,
    store_tile,
)

# Units, columns (b, m) and fields in a tile, warps, stages and programs, by the bytes of a value.
TILES = {2: (64, 128, 32, 4, 3, 1056), 4: (64, 64, 32, 4, 2, 1056)}


@triton.jit
def _columns(f, i, b, m, batch, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr):
    offsets = i[:, None] * F[1] + (b * F[0] + m * F[2])[None, :]
    return tl.load(f + offsets, (i < N)[:, None] & ((b < batch) & (m < M))[None, :], other=0.0)


@triton.jit
def project_rows(
    f, theta, out, batch, d, start, end, stride, F: tl.constexpr, THETA: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, SQUARED: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr, FIELDS: tl.constexpr, LAST: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """The results of units `d` for a range of blocks of ROWS."""
    # The fields come in blocks of FIELDS and a last one of LAST, so that 39 cost as 48 do.
    BEFORE: tl.constexpr = max(N - 1, 0) // FIELDS
    first, last = span(0, FIELDS), span(0, LAST) + BEFORE * FIELDS
    first_weights = load_tile(theta, d, first, D, N, THETA)
    last_weights = load_tile(theta, d, last, D, N, THETA)
    column = tl.arange(0, ROWS * DIMS)
    for step in range(start, end, stride):
        b = tl.cast(step, tl.int64) * ROWS + column // DIMS
        total = tl.zeros((d.shape[0], ROWS), tl.float32)
        for m_block in range(triton.cdiv(M, DIMS)):
            m = tl.cast(m_block, tl.int64) * DIMS + column % DIMS
            values = _columns(f, last, b, m, batch, F, N, M)
            sums = multiply_add(last_weights, values, None, f, PRECISION)
            if BEFORE > 0:
                more = _columns(f, first, b, m, batch, F, N, M)
                sums = multiply_add(first_weights, more, sums, f, PRECISION)
            if BEFORE > 1:
                for i_block in range(1, BEFORE):
                    i = span(i_block, FIELDS)
                    weights = load_tile(theta, d, i, D, N, THETA)
                    more = _columns(f, i, b, m, batch, F, N, M)
                    sums = multiply_add(weights, more, sums, f, PRECISION)
            if M % DIMS != 0:
                sums = tl.where((m < M)[None, :], sums, 0.0)  # 0 * inf is not 0
            total += tl.sum(tl.reshape(sums * sums, (d.shape[0], ROWS, DIMS)), 2)
        if not SQUARED:
            total = tl.sqrt_rn(total)
        store_tile(out, span(step, ROWS), d, batch, D, tl.trans(total))


@kernel
def _forward(
    f, theta, out, batch, parts, F: tl.constexpr, THETA: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, SQUARED: tl.constexpr,
    UNITS: tl.constexpr, ROWS: tl.constexpr, DIMS: tl.constexpr,
    FIELDS: tl.constexpr, LAST: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    d = span(tl.program_id(0) % triton.cdiv(D, UNITS), UNITS)
    project_rows(
        f, theta, out, batch, d, tl.program_id(0) // triton.cdiv(D, UNITS), tl.cdiv(batch, ROWS),
        parts, F, THETA, N, M, D, SQUARED, ROWS, DIMS, FIELDS, LAST, PRECISION,
    )  # fmt: skip


def sides(f: Tensor, units: int) -> tuple[int, ...]:
    """UNITS, ROWS, DIMS, FIELDS and LAST."""
    (_, fields, dim), (most, columns, side, *_) = f.shape, TILES[f.element_size()]
    dims, last = block(dim, 64, least=1), block(fields - max(fields - 1, 0) // side * side, side)
    return block(units, most), columns // dims, dims, side, last


def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    (batch, fields, dim), units = f.shape, theta.shape[0]
    tile, (*_, warps, stages, programs) = sides(f, units), TILES[f.element_size()]
    tiles = cdiv(units, tile[0])
    parts = min(cdiv(batch, tile[1]), cdiv(programs, max(tiles, 1)))
    launch(
        _forward, tiles * parts, f, theta, out, batch, parts, f.stride(), theta.stride(),
        fields, dim, units, squared, *tile, _triton.precision(), num_warps=warps, num_stages=stages,
    )  # fmt: skip
