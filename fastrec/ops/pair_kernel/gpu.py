"""`pair_kernel` in Triton. A program takes a block of rows and one field, and visits its partners.

A pair's matrix maps the whole block in one product on the tensor cores.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import block, kernel, launch, load_tile, multiply_add, pair_index, span
from fastrec.ops.pair_kernel.scalars import as_diagonal, diagonal_gradient

ROWS = 64


@triton.jit
def _field(f, strides, rows, i, m, batch, M):
    return load_tile(f + i * strides[1], rows, m, batch, M, (strides[0], strides[2]))


@triton.jit
def _mapped(f, strides, rows, i, weights, inward, outward, m, batch, M,
            DIAGONAL: tl.constexpr, PRECISION: tl.constexpr):  # fmt: skip
    """Field i times a pair's kernel, whose axes have the strides `inward` and `outward`."""
    if DIAGONAL:
        scale = tl.load(weights + m * inward, m < M, other=0.0).to(tl.float32)
        total = _field(f, strides, rows, i, m, batch, M).to(tl.float32) * scale[None, :]
    else:
        total = tl.zeros((rows.shape[0], m.shape[0]), tl.float32)
        for step in range(triton.cdiv(M, 16)):
            c = span(step, 16)
            matrix = load_tile(weights, c, m, M, M, (inward, outward))
            total = multiply_add(
                _field(f, strides, rows, i, c, batch, M), matrix, total, f, PRECISION
            )
    return tl.where((m < M)[None, :], total, 0.0)  # 0 * inf is not 0


@kernel
def _forward(
    f, strides, weights, weight_strides, out, batch, N: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr, DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    rows, i = span(tl.program_id(0) // N, ROWS), (tl.program_id(0) % N).to(tl.int64)
    for j in range(i + 1, N):
        pair = pair_index(i, j, N)
        total = tl.zeros((ROWS, DIMS), tl.float32)
        for m_block in range(triton.cdiv(M, DIMS)):
            a = span(m_block, DIMS)
            total += _field(f, strides, rows, j, a, batch, M) * _mapped(
                f, strides, rows, i, weights + pair * weight_strides[1],
                weight_strides[2], weight_strides[0], a, batch, M, DIAGONAL, PRECISION,
            )  # fmt: skip
        tl.store(out + rows * (N * (N - 1) // 2) + pair, tl.sum(total, 1), rows < batch)


@triton.jit
def _scale(grad, strides, rows, pair, batch):
    found = tl.load(grad + rows * strides[0] + pair * strides[1], rows < batch, other=0.0)
    return found.to(tl.float32)[:, None]


@kernel
def _backward_f(
    grad, grad_strides, f, strides, weights, weight_strides, df, batch,
    N: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr, DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    m = span(program % triton.cdiv(M, DIMS), DIMS)
    rows, i = span(program // triton.cdiv(M, DIMS) // N, ROWS), program // triton.cdiv(M, DIMS) % N
    total = tl.zeros((ROWS, DIMS), tl.float32)
    for step in range(N - 1):
        j = step + (step >= i).to(tl.int64)
        pair = pair_index(i, j, N)
        # The kernel's last axis belongs to the earlier field of the two.
        inward = tl.where((j < i) | DIAGONAL, weight_strides[2], weight_strides[0])
        outward = tl.where(j < i, weight_strides[0], weight_strides[2])
        total += _scale(grad, grad_strides, rows, pair, batch) * _mapped(
            f, strides, rows, j, weights + pair * weight_strides[1],
            inward, outward, m, batch, M, DIAGONAL, PRECISION,
        )  # fmt: skip
    inside = (rows < batch)[:, None] & (m < M)[None, :]
    tl.store(df + (rows[:, None] * N + i) * M + m[None, :], total, inside)


@triton.jit(do_not_specialize=["batch", "parts"])
def _backward_kernel(
    grad, grad_strides, f, strides, sums, parts, batch, N: tl.constexpr, M: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr, DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    part, i, j = program % parts, program // parts // N, program // parts % N
    pair = pair_index(i, j, N)
    if i < j:
        for tile in range(triton.cdiv(M, DIMS) * (1 if DIAGONAL else triton.cdiv(M, DIMS))):
            a, c = span(tile % triton.cdiv(M, DIMS), DIMS), span(tile // triton.cdiv(M, DIMS), DIMS)
            matrix = tl.zeros((DIMS, DIMS), tl.float32)
            diagonal = tl.zeros((ROWS, DIMS), tl.float32)
            for step in range(part, tl.cdiv(batch, ROWS), parts):
                rows = span(step, ROWS)
                second = _scale(grad, grad_strides, rows, pair, batch) * _field(
                    f, strides, rows, j, a, batch, M
                )
                if DIAGONAL:
                    diagonal += second * _field(f, strides, rows, i, a, batch, M)
                else:
                    first = _field(f, strides, rows, i, c, batch, M)
                    matrix = multiply_add(tl.trans(second), first, matrix, f, PRECISION)
            if DIAGONAL:
                tl.store(
                    sums + (part * (N * (N - 1) // 2) + pair) * M + a, tl.sum(diagonal, 0), a < M
                )
            else:
                offsets = ((part * M + a[:, None]) * (N * (N - 1) // 2) + pair) * M + c[None, :]
                tl.store(sums + offsets, matrix, (a < M)[:, None] & (c < M)[None, :])


def _sizes(f: Tensor, weights: Tensor) -> tuple[int | str, ...]:
    return (*f.shape, ROWS, _dims(f), weights.dim() == 2, _triton.precision())


def _dims(f: Tensor) -> int:
    return block(f.shape[2], 32)


def _operands(f: Tensor, weights: Tensor) -> tuple[Tensor | tuple[int, ...], ...]:
    return f, f.stride(), weights, (0, *as_diagonal(weights, f).stride())[-3:]


def forward(f: Tensor, weights: Tensor, out: Tensor) -> None:
    programs = triton.cdiv(len(f), ROWS) * f.shape[1]
    launch(_forward, programs, *_operands(f, weights), out, *_sizes(f, weights))


def backward(
    grad: Tensor, f: Tensor, weights: Tensor, df: Tensor | None, dweights: Tensor | None
) -> None:
    (batch, fields, dim), sizes = f.shape, _sizes(f, weights)
    steps = triton.cdiv(batch, ROWS)
    if df is not None:
        programs = steps * fields * triton.cdiv(dim, _dims(f))
        launch(_backward_f, programs, grad, grad.stride(), *_operands(f, weights), df, *sizes)
    with diagonal_gradient(dweights, f) as result:
        if result is not None:
            sums = _triton.partial_sums(result, grad.shape[1], steps)
            given = (grad, grad.stride(), f, f.stride(), sums, len(sums))
            launch(_backward_kernel, fields * fields * len(sums), *given, *sizes)
            result.copy_(sums.sum(0))
