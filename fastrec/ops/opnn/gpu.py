"""`opnn` in Triton.

The P = M (M + 1) / 2 distinct products s[a] s[c] are formed in registers and multiplied with
weight + weight^T on the tensor cores. Pair p is a = p % M and c = (a + p // M) % M: the wrapped
diagonals of the square, which need no table and keep neighbouring loads together.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import block, kernel, launch, load_tile, multiply_add, span, store_tile

ROWS = 64  # with 64 units, 32 sums for each of 128 threads
DEPTH = 32  # of one step of a product


@triton.jit
def _pair(p, M):
    return p % M, (p % M + p // M) % M


@triton.jit
def _products(s, rows, p, batch, M):
    a, c = _pair(p, M)
    inside = (rows < batch)[:, None] & (p < M * (M + 1) // 2)[None, :]
    row = s + rows[:, None] * M
    return tl.load(row + a[None, :], inside, other=0.0) * tl.load(
        row + c[None, :], inside, other=0.0
    )


@kernel
def _sum_fields(
    f, strides, s, batch, N: tl.constexpr, M: tl.constexpr, SIZE: tl.constexpr
):  # fmt: skip
    at = span(tl.program_id(0), SIZE)
    start = f + at // M * strides[0] + at % M * strides[2]
    total = tl.zeros((SIZE,), tl.float32)
    for i in tl.range(N, loop_unroll_factor=8):
        field = tl.load(start + tl.cast(i, tl.int64) * strides[1], at // M < batch, other=0.0)
        total += field.to(tl.float32)
    tl.store(s + at, total, at // M < batch)


@triton.jit
def _fold(weight, strides, folded, M: tl.constexpr, D: tl.constexpr, SIZE: tl.constexpr):
    at = span(tl.program_id(0), SIZE)
    a, c = _pair(at // D, M)
    inside = at // D < M * (M + 1) // 2
    unit = weight + at % D * strides[0]
    upper = tl.load(unit + a * strides[1] + c * strides[2], inside, other=0.0)
    lower = tl.load(unit + c * strides[1] + a * strides[2], inside & (a != c), other=0.0)
    tl.store(folded + at, upper.to(tl.float32) + lower.to(tl.float32), inside)


@kernel
def _forward(
    s, folded, out, batch, M: tl.constexpr, D: tl.constexpr,
    ROWS: tl.constexpr, UNITS: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    rows = span(tl.program_id(0) // triton.cdiv(D, UNITS), ROWS)
    d = span(tl.program_id(0) % triton.cdiv(D, UNITS), UNITS)
    total = tl.zeros((ROWS, UNITS), tl.float32)
    for step in range(triton.cdiv(M * (M + 1) // 2, DEPTH)):
        p = span(step, DEPTH)
        weights = load_tile(folded, p, d, M * (M + 1) // 2, D, (D, 1))
        total = multiply_add(_products(s, rows, p, batch, M), weights, total, folded, PRECISION)
    store_tile(out, rows, d, batch, D, total)


@kernel
def _backward_sum(
    grad, grad_strides, s, folded, ds, batch, M: tl.constexpr, D: tl.constexpr,
    ROWS: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    # ds[a] = sum_c s[c] * (grad @ (weight + weight^T)[:, a, c]), in squares of SIDE x SIDE.
    rows = span(tl.program_id(0) // triton.cdiv(M, SIDE), ROWS)
    a_block = tl.program_id(0) % triton.cdiv(M, SIDE)
    a = span(a_block, SIDE * SIDE) // SIDE
    total = tl.zeros((ROWS, SIDE * SIDE), tl.float32)
    for c_block in range(triton.cdiv(M, SIDE)):
        c = c_block * SIDE + span(0, SIDE * SIDE) % SIDE
        p = tl.minimum((c - a + M) % M * M + a, (a - c + M) % M * M + c)
        p = tl.where((a < M) & (c < M), p, M * M)
        slope = tl.zeros((ROWS, SIDE * SIDE), tl.float32)
        for step in range(triton.cdiv(D, DEPTH)):
            d = span(step, DEPTH)
            weights = load_tile(folded, d, p, D, M * (M + 1) // 2, (1, D))
            g = load_tile(grad, rows, d, batch, D, grad_strides)
            slope = multiply_add(g, weights, slope, folded, PRECISION)
        times = tl.where(a == c, 2.0, 1.0)[None, :]
        total += slope * times * load_tile(s, rows, c, batch, M, (M, 1))
    result = tl.sum(tl.reshape(total, (ROWS, SIDE, SIDE)), 2)
    store_tile(ds, rows, span(a_block, SIDE), batch, M, result)


@triton.jit(do_not_specialize=["batch", "parts"])
def _backward_weight(
    grad, grad_strides, s, sums, parts, batch, M: tl.constexpr, D: tl.constexpr,
    PAIRS: tl.constexpr, UNITS: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    part, tile = tl.program_id(0) % parts, tl.program_id(0) // parts
    p = span(tile // triton.cdiv(D, UNITS), PAIRS)
    d = span(tile % triton.cdiv(D, UNITS), UNITS)
    total = tl.zeros((UNITS, PAIRS), tl.float32)
    for step in range(part, tl.cdiv(batch, DEPTH), parts):
        rows = span(step, DEPTH)
        g = load_tile(grad, d, rows, D, batch, (grad_strides[1], grad_strides[0]))
        total = multiply_add(g, _products(s, rows, p, batch, M), total, grad, PRECISION)
    a, c = _pair(p, M)
    inside = (d < D)[:, None] & (p < M * (M + 1) // 2)[None, :]
    unit = sums + (part.to(tl.int64) * D + d[:, None]) * M * M
    tl.store(unit + (a * M + c)[None, :], total, inside)
    tl.store(unit + (c * M + a)[None, :], total, inside & (a != c)[None, :])


def _folded(weight: Tensor) -> Tensor:
    units, dim, _ = weight.shape
    folded = weight.new_empty(dim * (dim + 1) // 2, units)
    launch(
        _fold, triton.cdiv(folded.numel(), 256), weight, weight.stride(), folded, dim, units, 256
    )
    return folded


def forward(f: Tensor, weight: Tensor, out: Tensor, s: Tensor) -> None:
    (batch, fields, dim), units = f.shape, weight.shape[0]
    launch(_sum_fields, triton.cdiv(s.numel(), 256), f, f.stride(), s, batch, fields, dim, 256)
    unit_block = block(units, 64)
    launch(
        _forward, triton.cdiv(batch, ROWS) * triton.cdiv(units, unit_block),
        s, _folded(weight), out, batch, dim, units, ROWS, unit_block, DEPTH, _triton.precision(),
    )  # fmt: skip


def backward(
    grad: Tensor, f: Tensor, weight: Tensor, s: Tensor, df: Tensor | None, dweight: Tensor | None
) -> None:
    batch, (units, dim, _) = f.shape[0], weight.shape
    given, last = (grad, grad.stride(), s.contiguous()), (DEPTH, _triton.precision())
    if df is not None:
        side = block(dim, 8, least=4)
        launch(
            _backward_sum, triton.cdiv(batch, ROWS) * triton.cdiv(dim, side),
            *given, _folded(weight), df, batch, dim, units, ROWS, side, *last, num_warps=8,
        )  # fmt: skip
    if dweight is not None:
        pairs = dim * (dim + 1) // 2
        pair_block, unit_block = block(pairs, 32), block(units, 64)
        tiles = triton.cdiv(pairs, pair_block) * triton.cdiv(units, unit_block)
        sums = _triton.partial_sums(dweight, tiles, triton.cdiv(batch, DEPTH))
        launch(
            _backward_weight, tiles * len(sums),
            *given, sums, len(sums), batch, dim, units, pair_block, unit_block, *last,
        )  # fmt: skip
        dweight.copy_(sums.sum(0))
