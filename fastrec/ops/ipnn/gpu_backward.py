"""`ipnn`'s direct gradients. Each (b, m) is a column of N values, and both gradients
compute the tiles of projections, columns @ theta^T, again.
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

# Columns, fields and units in a tile, and warps, by the bytes of a value.
TILES = {2: (64, 64, 64, 4), 4: (64, 64, 32, 4)}


@triton.jit
def _load_columns(f, strides, b, m, i, inside, N):
    offsets = (b * strides[0] + m * strides[2])[:, None] + i[None, :] * strides[1]
    return tl.load(f + offsets, inside[:, None] & (i < N)[None, :], other=0.0)


@triton.jit
def _project(f, f_strides, theta, theta_strides, b, m, inside, d, N, D, PRECISION: tl.constexpr):
    """[columns, units]"""
    total = tl.zeros((b.shape[0], d.shape[0]), tl.float32)
    for step in range(triton.cdiv(N, 16)):
        i = span(step, 16)
        weights = load_tile(theta, i, d, N, D, (theta_strides[1], theta_strides[0]))
        columns = _load_columns(f, f_strides, b, m, i, inside, N)
        total = multiply_add(columns, weights, total, f, PRECISION)
    return tl.where(inside[:, None] & (d < D)[None, :], total, 0.0)  # 0 * inf is not 0


@triton.jit
def _project_grad(projection, grad, grad_strides, norm, b, d, batch, D):
    scale = load_tile(grad, b, d, batch, D, grad_strides).to(tl.float32)
    if norm is None:
        result = 2 * scale * projection
    else:
        length = load_tile(norm, b, d, batch, D, (D, 1)).to(tl.float32)
        result = tl.where(length == 0, 0.0, scale * (projection / length))
    return result


@kernel
def _backward_f(
    grad, f, theta, norm, df, batch,
    grad_strides: tl.constexpr, f_strides: tl.constexpr, theta_strides: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr,
    COLUMNS: tl.constexpr, FIELDS: tl.constexpr, UNITS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    column = span(tl.program_id(0) // triton.cdiv(N, FIELDS), COLUMNS)
    i = span(tl.program_id(0) % triton.cdiv(N, FIELDS), FIELDS)
    b, m = column // M, column % M
    inside = b < batch
    total = tl.zeros((COLUMNS, FIELDS), tl.float32)
    for unit_block in range(triton.cdiv(D, UNITS)):
        d = span(unit_block, UNITS)
        projection = _project(f, f_strides, theta, theta_strides, b, m, inside, d, N, D, PRECISION)
        slope = _project_grad(projection, grad, grad_strides, norm, b, d, batch, D)
        total = multiply_add(
            slope, load_tile(theta, d, i, D, N, theta_strides), total, f, PRECISION
        )
    offsets = (b[:, None] * N + i[None, :]) * M + m[:, None]
    tl.store(df + offsets, total, inside[:, None] & (i < N)[None, :])


@triton.jit
def theta_tile(
    grad, f, theta, norm, batch, d, i, first_step, stride,
    grad_strides: tl.constexpr, f_strides: tl.constexpr, theta_strides: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr,
    COLUMNS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """The gradient of theta[d, i], summed over every `stride`-th block of columns."""
    total = tl.zeros((d.shape[0], i.shape[0]), tl.float32)
    for step in range(first_step, tl.cdiv(batch.to(tl.int64) * M, COLUMNS), stride):
        column = span(step, COLUMNS)
        b, m = column // M, column % M
        inside = b < batch
        projection = _project(f, f_strides, theta, theta_strides, b, m, inside, d, N, D, PRECISION)
        slope = _project_grad(projection, grad, grad_strides, norm, b, d, batch, D)
        columns = _load_columns(f, f_strides, b, m, i, inside, N)
        total = multiply_add(tl.trans(slope), columns, total, f, PRECISION)
    return total


@kernel
def _backward_theta(
    grad, f, theta, norm, sums, parts, batch,
    grad_strides: tl.constexpr, f_strides: tl.constexpr, theta_strides: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr,
    COLUMNS: tl.constexpr, FIELDS: tl.constexpr, UNITS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    part, tile = tl.program_id(0) % parts, tl.program_id(0) // parts
    d = span(tile // triton.cdiv(N, FIELDS), UNITS)
    i = span(tile % triton.cdiv(N, FIELDS), FIELDS)
    total = theta_tile(
        grad, f, theta, norm, batch, d, i, part, parts,
        grad_strides, f_strides, theta_strides, N, M, D, COLUMNS, PRECISION,
    )  # fmt: skip
    store_tile(sums + part.to(tl.int64) * D * N, d, i, D, N, total)


def backward(
    grad: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    df: Tensor | None,
    dtheta: Tensor | None,
) -> None:
    (batch, fields, dim), units = f.shape, theta.shape[0]
    columns, field_block, unit_block, warps = TILES[f.element_size()]
    field_block, unit_block = block(fields, field_block), block(units, unit_block)
    steps, field_blocks = cdiv(batch * dim, columns), cdiv(fields, field_block)
    sizes = (
        batch, grad.stride(), f.stride(), theta.stride(),
        fields, dim, units, columns, field_block, unit_block, _triton.precision(),
    )  # fmt: skip
    given = grad, f, theta, norm
    if df is not None:
        launch(_backward_f, steps * field_blocks, *given, df, *sizes, num_warps=warps)
    if dtheta is not None:
        tiles = cdiv(units, unit_block) * field_blocks
        sums = _triton.partial_sums(dtheta, tiles, steps, 2 * _triton.PROGRAMS)
        parts = sums.shape[0]
        launch(_backward_theta, tiles * parts, *given, sums, parts, *sizes, num_warps=warps)
        _triton.add_parts(sums, dtheta)
