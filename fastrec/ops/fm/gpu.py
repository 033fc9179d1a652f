"""`fm` in Triton. A thread follows a few (b, m) through the fields; only bandwidth counts."""

# mypy: disable-error-code=assignment

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import block, by_rows, cdiv, kernel, launch, load_tile, span, store_tile
from fastrec.ops._triton.replay import replayed

# Values for each program, and warps, by the bytes of a value.
FORWARD = {2: (256, 2, 13), 4: (256, 2, 13)}
BACKWARD = {2: (128, 2), 4: (128, 4)}
HELD = 64  # fields that the backward pass keeps in registers; it reads any others twice


@triton.jit
def _field(f, i, rows, m, batch, F: tl.constexpr, M: tl.constexpr):
    start = f + tl.cast(i, tl.int64) * F[1]
    return load_tile(start, rows, m, batch, M, (F[0], F[2])).to(tl.float32)


@kernel
def _forward(
    f, out, batch, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr, REDUCE: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    rows = span(tl.program_id(0), ROWS)
    total = tl.zeros((ROWS,), tl.float32)
    for m_block in range(triton.cdiv(M, DIMS)):
        m = span(m_block, DIMS)
        pairs = tl.zeros((ROWS, DIMS), tl.float32)
        if N > 1:
            before = _field(f, 0, rows, m, batch, F, M)
            for i in tl.range(1, N, loop_unroll_factor=UNROLL):
                field = _field(f, i, rows, m, batch, F, M)
                pairs += field * before
                before += field
        if REDUCE:
            total += tl.sum(pairs, 1)
        else:
            store_tile(out, rows, m, batch, M, pairs)
    if REDUCE:
        tl.store(out + rows, total, rows < batch)


@triton.jit
def _take_in(field, i, largest, rest, place):
    larger = (tl.abs(field) > tl.abs(largest)) | (field != field)
    rest += tl.where(larger, largest, field)
    return tl.where(larger, field, largest), rest, tl.where(larger, i, place)


@kernel
def _backward(
    grad, f, df, batch, G: tl.constexpr, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr, HELD: tl.constexpr,
):  # fmt: skip
    # df_i = grad * (sum - f_i) cancels only for the largest field, so that one is kept apart.
    rows = span(tl.program_id(0) // triton.cdiv(M, DIMS), ROWS)
    m = span(tl.program_id(0) % triton.cdiv(M, DIMS), DIMS)
    scale = load_tile(grad, rows, m, batch, M, G).to(tl.float32)
    largest = tl.zeros((ROWS, DIMS), tl.float32)
    rest = tl.zeros((ROWS, DIMS), tl.float32)
    place = tl.full((ROWS, DIMS), -1, tl.int32)
    for i in tl.range(HELD, N, loop_unroll_factor=8):
        field = _field(f, i, rows, m, batch, F, M)
        largest, rest, place = _take_in(field, i, largest, rest, place)
    held = ()
    for k in tl.static_range(HELD):
        held += (_field(f, k, rows, m, batch, F, M),)
    for k in tl.static_range(HELD):
        largest, rest, place = _take_in(held[k], k, largest, rest, place)
    inside = (rows < batch)[:, None] & (m < M)[None, :]
    df += rows[:, None] * N * M + m[None, :]
    for k in tl.static_range(HELD):
        tl.store(df + k * M, scale * tl.where(place == k, rest, rest - held[k] + largest), inside)
    for i in tl.range(HELD, N, loop_unroll_factor=8):
        others = tl.where(place == i, rest, rest - _field(f, i, rows, m, batch, F, M) + largest)
        tl.store(df + tl.cast(i, tl.int64) * M, scale * others, inside)


@replayed
def forward(f: Tensor, reduce: bool, out: Tensor) -> None:
    f = by_rows(f)
    (batch, fields, dim), (values, warps, unroll) = f.shape, FORWARD[f.element_size()]
    dims = block(dim, 64, least=1)
    rows = values // dims
    launch(
        _forward, cdiv(batch, rows), f, out, batch, f.stride(), fields, dim, reduce, rows, dims,
        unroll, num_warps=warps,
    )  # fmt: skip


@replayed
def backward(grad_out: Tensor, f: Tensor, reduce: bool, grad_f: Tensor) -> None:
    grad_out, f = by_rows(grad_out), by_rows(f)
    (batch, fields, dim), (values, warps) = f.shape, BACKWARD[f.element_size()]
    dims = block(dim, 64, least=1)
    rows = values // dims
    launch(
        _backward, cdiv(batch, rows) * cdiv(dim, dims), grad_out, f, grad_f, batch,
        (*grad_out.stride(), 0)[:2],
        f.stride(), fields, dim, rows, dims, min(fields, HELD), num_warps=warps,
    )  # fmt: skip
