"""`pair_kernel` in Triton. A program holds a block of rows and of fields j, and visits partners i.

One product on the tensor cores maps partner i for the whole block of fields, into columns (a, j).
With j innermost, the sum over a stays within a thread. Kernels are first copied to such tiles.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import (
    block,
    by_rows,
    cdiv,
    kernel,
    launch,
    load_tile,
    multiply_add,
    pair_index,
    span,
)
from fastrec.ops._triton.replay import replayed, scratch
from fastrec.ops.pair_kernel import gpu_weights
from fastrec.ops.pair_kernel.scalars import as_diagonal

# Rows and columns of a tile, warps and stages, by the bytes of a value.
FORWARD = {2: (64, 128, 4, 3), 4: (64, 128, 4, 2)}
BACKWARD = {2: (64, 128, 4, 3), 4: (64, 128, 4, 2)}


@triton.jit
def _arrange(
    weights, tiles, W: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    FIELDS: tl.constexpr, DIMS: tl.constexpr, DEPTH: tl.constexpr, DIAGONAL: tl.constexpr,
):  # fmt: skip
    # tiles[j block, a block, i, c, (a, j)]; a diagonal has no axis c.
    program = tl.program_id(0).to(tl.int64)
    i, tile = program % N, program // N
    column = tl.arange(0, DIMS * FIELDS)[None, :]
    a = tile % triton.cdiv(M, DIMS) * DIMS + column // FIELDS
    j = tile // triton.cdiv(M, DIMS) * FIELDS + column % FIELDS
    source, real = weights + pair_index(i, j, N) * W[1], (i != j) & (j < N) & (a < M)
    if DIAGONAL:
        tl.store(tiles + program * DIMS * FIELDS + column, tl.load(source + a * W[2], real, 0.0))
    else:
        for step in range(triton.cdiv(M, DEPTH)):
            c = span(step, DEPTH)[:, None]
            # The kernel's last axis belongs to the earlier field of the two.
            offsets = tl.where(i < j, a * W[0] + c * W[2], c * W[0] + a * W[2])
            row = program * triton.cdiv(M, DEPTH) * DEPTH + c
            values = tl.load(source + offsets, real & (c < M), other=0.0)
            tl.store(tiles + row * DIMS * FIELDS + column, values)


@triton.jit
def _mapped(f, tiles, rows, i, j_block, a_block, batch, F: tl.constexpr, N: tl.constexpr,
            M: tl.constexpr, FIELDS: tl.constexpr, DIMS: tl.constexpr, DEPTH: tl.constexpr,
            DIAGONAL: tl.constexpr, PRECISION: tl.constexpr):  # fmt: skip
    """Field i through its kernels with a block of fields, as [rows, a, j]."""
    field = f + tl.cast(i, tl.int64) * F[1]
    tile = (tl.cast(j_block, tl.int64) * triton.cdiv(M, DIMS) + a_block) * N + i
    column = tl.arange(0, DIMS * FIELDS)
    if DIAGONAL:
        values = load_tile(field, rows, span(a_block, DIMS), batch, M, (F[0], F[2]))
        scales = tl.reshape(tl.load(tiles + tile * DIMS * FIELDS + column), (1, DIMS, FIELDS))
        mapped = values.to(tl.float32)[:, :, None] * scales.to(tl.float32)
    else:
        total = tl.zeros((rows.shape[0], DIMS * FIELDS), tl.float32)
        for step in range(triton.cdiv(M, DEPTH)):
            c = span(step, DEPTH)
            row = tile * triton.cdiv(M, DEPTH) * DEPTH + c
            matrix = tl.load(tiles + row[:, None] * DIMS * FIELDS + column[None, :])
            values = load_tile(field, rows, c, batch, M, (F[0], F[2]))
            total = multiply_add(values, matrix, total if M > DEPTH else None, f, PRECISION)
        mapped = tl.reshape(total, (rows.shape[0], DIMS, FIELDS))
    return mapped


@triton.jit
def _held(f, b, j, a, batch, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr):
    inside = (b < batch) & (j < N) & (a < M)
    return tl.load(f + b * F[0] + j * F[1] + a * F[2], inside, other=0.0).to(tl.float32)


@kernel
def _forward(
    f, tiles, out, batch, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr, ROWS: tl.constexpr,
    FIELDS: tl.constexpr, DIMS: tl.constexpr, DEPTH: tl.constexpr, DIAGONAL: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    j_block = triton.cdiv(N, FIELDS) - 1 - tl.program_id(0) % triton.cdiv(N, FIELDS)
    rows, j = span(tl.program_id(0) // triton.cdiv(N, FIELDS), ROWS), span(j_block, FIELDS)
    b = rows[:, None, None]
    first = _held(f, b, j[None, None, :], span(0, DIMS)[None, :, None], batch, F, N, M)
    out += rows[:, None] * (N * (N - 1) // 2) + j[None, :]
    for i in range(tl.minimum((j_block + 1) * FIELDS, N) - 1):
        total = tl.zeros((ROWS, FIELDS), tl.float32)
        for a_block in range(triton.cdiv(M, DIMS)):
            a = span(a_block, DIMS)[None, :, None]
            held = first if M <= DIMS else _held(f, b, j[None, None, :], a, batch, F, N, M)
            mapped = _mapped(
                f, tiles, rows, i, j_block, a_block, batch,
                F, N, M, FIELDS, DIMS, DEPTH, DIAGONAL, PRECISION,
            )  # fmt: skip
            total += tl.sum(tl.where(a < M, held * mapped, 0.0), 1)  # 0 * inf is not 0
        start = pair_index(tl.cast(i, tl.int64), i + 1, N) - i - 1
        tl.store(out + start, total, (rows < batch)[:, None] & ((j > i) & (j < N))[None, :])


@kernel
def _backward(
    grad, f, tiles, df, batch, G: tl.constexpr, F: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, FIELDS: tl.constexpr, DIMS: tl.constexpr, DEPTH: tl.constexpr,
    DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    a_block, tile = (
        tl.program_id(0) % triton.cdiv(M, DIMS),
        tl.program_id(0) // triton.cdiv(M, DIMS),
    )
    j_block = tile % triton.cdiv(N, FIELDS)
    rows, j = span(tile // triton.cdiv(N, FIELDS), ROWS), span(j_block, FIELDS)
    total = tl.zeros((ROWS, DIMS, FIELDS), tl.float32)
    for i in range(N):
        real = (j != i) & (j < N)
        source = grad + rows[:, None] * G[0] + pair_index(i, j, N)[None, :] * G[1]
        scale = tl.load(source, (rows < batch)[:, None] & real[None, :], other=0.0)
        mapped = _mapped(
            f, tiles, rows, i, j_block, a_block, batch,
            F, N, M, FIELDS, DIMS, DEPTH, DIAGONAL, PRECISION,
        )  # fmt: skip
        total = tl.where(
            real[None, None, :], total + scale.to(tl.float32)[:, None, :] * mapped, total
        )
    b, a = rows[:, None, None], span(a_block, DIMS)[None, None, :]
    inside = (b < batch) & (j < N)[None, :, None] & (a < M)
    tl.store(df + (b * N + j[None, :, None]) * M + a, tl.permute(total, (0, 2, 1)), inside)


def _arranged(f: Tensor, weights: Tensor, columns: int) -> tuple[Tensor, int, int, tuple[int, ...]]:
    """The kernels as tiles, the numbers of blocks of j and of a, and the tiles' constants."""
    (_, fields, dim), diagonal = f.shape, weights.dim() == 2
    dims, depth = block(dim, 32, least=4), block(dim, 32)
    side = block(fields, min(16, columns // dims), least=4)
    j_blocks, a_blocks = cdiv(fields, side), cdiv(dim, dims)
    count, height = j_blocks * a_blocks * fields, 1 if diagonal else cdiv(dim, depth) * depth
    tiles, sides = scratch(f, (count, height, dims * side)), (side, dims, depth, diagonal)
    strides = (0, *as_diagonal(weights, f).stride()) if diagonal else weights.stride()
    launch(_arrange, count, weights, tiles, strides, fields, dim, *sides)
    return tiles, j_blocks, a_blocks, sides


@replayed
def forward(f: Tensor, kernel: Tensor, out: Tensor) -> None:
    f = by_rows(f)
    (batch, fields, dim), (rows, columns, warps, stages) = f.shape, FORWARD[f.element_size()]
    tiles, j_blocks, _, sides = _arranged(f, kernel, columns)
    launch(
        _forward, cdiv(batch, rows) * j_blocks, f, tiles, out, batch, f.stride(), fields, dim,
        rows, *sides, _triton.precision(), num_warps=warps, num_stages=stages,
    )  # fmt: skip


@replayed
def backward(
    grad_out: Tensor, f: Tensor, kernel: Tensor, grad_f: Tensor | None, grad_kernel: Tensor | None
) -> None:
    grad_out, f = by_rows(grad_out), by_rows(f)
    if grad_kernel is not None:
        gpu_weights.backward(grad_out, f, grad_kernel)
    if grad_f is not None:
        (batch, fields, dim), (rows, columns, warps, stages) = f.shape, BACKWARD[f.element_size()]
        tiles, j_blocks, a_blocks, sides = _arranged(f, kernel, columns)
        launch(
            _backward, cdiv(batch, rows) * j_blocks * a_blocks, grad_out, f, tiles, grad_f, batch,
            grad_out.stride(), f.stride(), fields, dim, rows, *sides, _triton.precision(),
            num_warps=warps, num_stages=stages,
        )  # fmt: skip
