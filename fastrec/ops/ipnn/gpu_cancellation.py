"""Finds where `ipnn`'s packed gradient of theta has lost digits, and computes it again directly.

Where the fields cancel in a unit's projection, that gradient is a small difference of large inner
products. The test is that of `fields_cancel` in csrc/kernels/ipnn.cpp, made on the device for each
block of units, so that the host does not wait.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import (
    cdiv,
    kernel,
    launch,
    load_tile,
    multiply_add,
    span,
    store_tile,
)
from fastrec.ops._triton.replay import scratch
from fastrec.ops.ipnn.gpu_backward import theta_tile
from fastrec.ops.pair_inner.gpu import place

CANCELLED = tl.constexpr(16)  # a result may be so many times smaller than its squared terms
SIDE = tl.constexpr(16)  # units and fields in a tile: few, since each tile walks the whole batch
ROWS, PAIRS = tl.constexpr(32), tl.constexpr(128)  # a tile of the packed inner products
COLUMNS = tl.constexpr(64)  # in a step of the direct sum


@kernel
def _sum_rows(packed, sums, parts, batch, N: tl.constexpr, WIDTH: tl.constexpr):
    part, pairs = tl.program_id(0) % parts, span(tl.program_id(0) // parts, PAIRS)
    total = tl.zeros((ROWS, PAIRS), tl.float32)
    for step in range(part, tl.cdiv(batch, ROWS), parts):
        rows = span(step, ROWS)
        squares = tl.zeros((ROWS, SIDE), tl.float32)
        for i_block in range(triton.cdiv(N, SIDE)):
            i = span(i_block, SIDE)
            diagonal = tl.where(i < N, place(i, i, N, 1), WIDTH)
            squares += load_tile(packed, rows, diagonal, batch, WIDTH, (WIDTH, 1)).to(tl.float32)
        products = load_tile(packed, rows, pairs, batch, WIDTH, (WIDTH, 1)).to(tl.float32)
        total += tl.sum(squares, 1)[:, None] * products
    tl.store(sums + part.to(tl.int64) * WIDTH + pairs, tl.sum(total, 0), pairs < WIDTH)


@triton.jit
def _fields_cancel(gram, theta, d, THETA: tl.constexpr, N: tl.constexpr, D: tl.constexpr,
                   PRECISION: tl.constexpr):  # fmt: skip
    whole, diagonal = tl.zeros((SIDE, SIDE), tl.float32), tl.zeros((SIDE, SIDE), tl.float32)
    for i_block in range(triton.cdiv(N, SIDE)):
        i = span(i_block, SIDE)
        own = load_tile(theta, d, i, D, N, THETA).to(tl.float32)
        diagonal += own * own * tl.load(gram + place(i, i, N, 1), i < N, other=0.0)[None, :]
        for j_block in range(triton.cdiv(N, SIDE)):
            j = span(j_block, SIDE)
            inside = (j < N)[:, None] & (i < N)[None, :]
            square = tl.load(gram + place(j[:, None], i[None, :], N, 1), inside, other=0.0)
            others = load_tile(theta, d, j, D, N, THETA)
            whole += own * multiply_add(others, square, None, gram, PRECISION)
    terms = tl.sum(diagonal, 1)
    ratios = tl.where(terms > 0, terms / tl.abs(tl.sum(whole, 1)), 0.0)
    return tl.sum(ratios) > tl.sum((d < D).to(tl.float32)) * CANCELLED


@kernel
def _redo_theta(
    gram, grad, f, theta, norm, dtheta, batch,
    GRAD: tl.constexpr, F: tl.constexpr, THETA: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    d = span(tl.program_id(0) // triton.cdiv(N, SIDE), SIDE)
    i = span(tl.program_id(0) % triton.cdiv(N, SIDE), SIDE)
    if _fields_cancel(gram, theta, d, THETA, N, D, PRECISION):
        total = theta_tile(
            grad, f, theta, norm, batch, d, i, 0, 1, GRAD, F, THETA, N, M, D, COLUMNS, PRECISION
        )
        store_tile(dtheta, d, i, D, N, total)


def partial_grams(chunks: int, packed: Tensor) -> Tensor:
    """`[chunks, parts, width]`: room for `sum_rows` on each of `chunks` chunks like `packed`."""
    batch, width = packed.shape
    tiles = max(cdiv(width, PAIRS.value), 1)
    parts = max(1, min(cdiv(batch, ROWS.value), _triton.PROGRAMS // tiles))
    return scratch(packed, (chunks, parts, width), torch.float32)


def sum_rows(packed: Tensor, fields: int, sums: Tensor) -> None:
    """Sums the rows' packed inner products, each times its row's trace, into `[parts, width]`."""
    (batch, width), parts = packed.shape, sums.shape[0]
    launch(_sum_rows, parts * cdiv(width, PAIRS.value), packed, sums, parts, batch, fields, width)


def redo_cancelled(
    grams: Tensor, grad: Tensor, f: Tensor, theta: Tensor, norm: Tensor | None, dtheta: Tensor
) -> None:
    """Overwrites `dtheta` for the blocks of units in which, by `grams`, the fields cancel."""
    (batch, fields, dim), units = f.shape, theta.shape[0]
    gram = scratch(grams, (grams.shape[2],))
    _triton.add_parts(grams.flatten(0, 1), gram)
    launch(
        _redo_theta, cdiv(units, SIDE.value) * cdiv(fields, SIDE.value),
        gram, grad, f, theta, norm, dtheta, batch, grad.stride(), f.stride(), theta.stride(),
        fields, dim, units, _triton.precision(), num_stages=1,
    )  # fmt: skip
