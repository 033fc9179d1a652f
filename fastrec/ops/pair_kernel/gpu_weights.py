"""The gradient of `pair_kernel`'s kernels: dK[a, (i, j), c] = sum_b grad[b, (i, j)] f_j[a] f_i[c].

A program takes a block of fields j, a few partners i and a share of the batch. It loads the block
once for all its partners, and each has one product with the rows as its depth.
"""

# mypy: allow-untyped-defs, disable-error-code=assignment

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
    pair_index,
    span,
)
from fastrec.ops.pair_kernel.scalars import diagonal_gradient

# Rows and columns (j, a) of a tile, partners, warps, stages and programs, by the bytes of a value.
TILES = {2: (32, 128, 4, 4, 2, 2112), 4: (32, 128, 2, 4, 2, 2112)}


@kernel
def _backward(
    grad, f, sums, batch, parts, G: tl.constexpr, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, FIELDS: tl.constexpr, DIMS: tl.constexpr, DEPTH: tl.constexpr,
    PARTNERS: tl.constexpr, DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    P: tl.constexpr = N * (N - 1) // 2
    C_BLOCKS: tl.constexpr = 1 if DIAGONAL else triton.cdiv(M, DEPTH)
    tile = tl.program_id(0).to(tl.int64)
    first, tile = tile % triton.cdiv(N, PARTNERS) * PARTNERS, tile // triton.cdiv(N, PARTNERS)
    j_block, tile = tile % triton.cdiv(N, FIELDS), tile // triton.cdiv(N, FIELDS)
    a, tile = span(tile % triton.cdiv(M, DIMS), DIMS), tile // triton.cdiv(M, DIMS)
    c, part = span(tile % C_BLOCKS, DEPTH), tile // C_BLOCKS
    j = span(j_block, FIELDS)
    if first < tl.minimum((j_block + 1) * FIELDS, N) - 1:
        if DIAGONAL:
            totals = (tl.zeros((ROWS, FIELDS, DIMS), tl.float32),)
        else:
            totals = (tl.zeros((FIELDS * DIMS, DEPTH), tl.float32),)
        for _ in tl.static_range(1, PARTNERS):
            totals += (totals[0],)
        for step in range(part, tl.cdiv(batch, ROWS), parts):
            rows = span(step, ROWS)
            inside = (rows < batch)[:, None] & (j < N)[None, :]
            source = f + (rows[:, None] * F[0] + j[None, :] * F[1])[:, :, None]
            mask = inside[:, :, None] & (a < M)[None, None, :]
            held = tl.load(source + a[None, None, :] * F[2], mask, other=0.0)
            updated = ()
            for k in tl.static_range(PARTNERS):
                i = tl.minimum(first + k, N - 1)
                pair = pair_index(i, i + 1, N) - i - 1 + j
                scales = grad + rows[:, None] * G[0] + pair[None, :] * G[1]
                scale = tl.load(scales, inside & (j > i)[None, :], other=0.0)[:, :, None]
                partner = load_tile(
                    f + i * F[1], rows, a if DIAGONAL else c, batch, M, (F[0], F[2])
                )
                if DIAGONAL:
                    total = totals[k] + scale.to(tl.float32) * held * partner[:, None, :]
                else:
                    scaled = tl.trans(tl.reshape(scale * held, (ROWS, FIELDS * DIMS)))
                    total = multiply_add(scaled, partner, totals[k], f, PRECISION)
                updated += (total,)
            totals = updated
        for k in tl.static_range(PARTNERS):
            pairs = pair_index(first + k, j, N)[:, None]
            real = ((j > first + k) & (j < N))[:, None] & (a < M)[None, :]
            if DIAGONAL:
                tl.store(sums + (part * P + pairs) * M + a[None, :], tl.sum(totals[k], 0), real)
            else:
                target = sums + (((part * M + a[None, :]) * P + pairs) * M)[:, :, None]
                matrices = tl.reshape(totals[k], (FIELDS, DIMS, DEPTH))
                stored = real[:, :, None] & (c < M)[None, None, :]
                tl.store(target + c[None, None, :], matrices, stored)


def backward(grad: Tensor, f: Tensor, dweights: Tensor) -> None:
    if dweights.dim() == 3:
        return _sum_over_batch(grad, f, dweights)
    with diagonal_gradient(dweights, f) as result:
        _sum_over_batch(grad, f, result)  # type: ignore[arg-type]


def _sum_over_batch(grad: Tensor, f: Tensor, result: Tensor) -> None:
    (batch, fields, dim), diagonal = f.shape, result.dim() == 2
    rows, columns, partners, warps, stages, programs = TILES[f.element_size()]
    dims, depth = block(dim, 32, least=4), block(dim, 32)
    side = block(fields, min(16, columns // dims), least=4)
    if diagonal:
        rows, partners = 16, 4
    elif depth > 16:
        partners = cdiv(partners, 2)
    tiles = cdiv(fields, partners) * cdiv(fields, side) * cdiv(dim, dims)
    tiles *= 1 if diagonal else cdiv(dim, depth)
    room = grad.nbytes // max(2 * 4 * result.numel(), 1)  # parts that are half as large as grad
    sums = _triton.partial_sums(result, tiles, min(cdiv(batch, rows), room), programs)
    parts = sums.shape[0]
    launch(
        _backward, tiles * parts, grad, f, sums, batch, parts, grad.stride(), f.stride(),
        fields, dim, rows, side, dims, depth, partners, diagonal, _triton.precision(),
        num_warps=warps, num_stages=stages,
    )  # fmt: skip
    _triton.add_parts(sums, result)
