"""`ipnn` in Triton.

Each (b, m) is a column of N values. A tile of projections, columns @ theta^T, is one product on the
tensor cores and never leaves the registers: both gradients compute it again.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import block, kernel, launch, load_tile, multiply_add, span, store_tile

COLUMNS = 64  # with 64 units, 32 sums for each of 128 threads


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
def _forward(
    f, f_strides, theta, theta_strides, out, batch,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, SQUARED: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr, UNITS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    row_block = tl.program_id(0) // triton.cdiv(D, UNITS)
    d = span(tl.program_id(0) % triton.cdiv(D, UNITS), UNITS)
    column = span(row_block, ROWS * DIMS)
    b = column // DIMS
    squares = tl.zeros((ROWS * DIMS, UNITS), tl.float32)
    for m_block in range(triton.cdiv(M, DIMS)):
        m = m_block * DIMS + column % DIMS
        inside = (b < batch) & (m < M)
        projection = _project(f, f_strides, theta, theta_strides, b, m, inside, d, N, D, PRECISION)
        squares += projection * projection
    total = tl.sum(tl.reshape(squares, (ROWS, DIMS, UNITS)), 1)
    if not SQUARED:
        total = tl.sqrt_rn(total)
    store_tile(out, span(row_block, ROWS), d, batch, D, total)


@kernel
def _backward_f(
    grad, grad_strides, f, f_strides, theta, theta_strides, norm, df, batch,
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


@triton.jit(do_not_specialize=["batch", "parts"])
def _backward_theta(
    grad, grad_strides, f, f_strides, theta, theta_strides, norm, sums, parts, batch,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr,
    COLUMNS: tl.constexpr, FIELDS: tl.constexpr, UNITS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    part, tile = tl.program_id(0) % parts, tl.program_id(0) // parts
    d = span(tile // triton.cdiv(N, FIELDS), UNITS)
    i = span(tile % triton.cdiv(N, FIELDS), FIELDS)
    total = tl.zeros((UNITS, FIELDS), tl.float32)
    for step in range(part, tl.cdiv(batch.to(tl.int64) * M, COLUMNS), parts):
        column = span(step, COLUMNS)
        b, m = column // M, column % M
        inside = b < batch
        projection = _project(f, f_strides, theta, theta_strides, b, m, inside, d, N, D, PRECISION)
        slope = _project_grad(projection, grad, grad_strides, norm, b, d, batch, D)
        columns = _load_columns(f, f_strides, b, m, i, inside, N)
        total = multiply_add(tl.trans(slope), columns, total, f, PRECISION)
    store_tile(sums + part.to(tl.int64) * D * N, d, i, D, N, total)


def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    (batch, fields, dim), units = f.shape, theta.shape[0]
    dims, unit_block = block(dim, 16, least=1), block(units, 64)
    rows = COLUMNS // dims
    launch(
        _forward, triton.cdiv(batch, rows) * triton.cdiv(units, unit_block),
        f, f.stride(), theta, theta.stride(), out, batch,
        fields, dim, units, squared, rows, dims, unit_block, _triton.precision(),
    )  # fmt: skip


def backward(
    grad: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    squared: bool,
    df: Tensor | None,
    dtheta: Tensor | None,
) -> None:
    (batch, fields, dim), units = f.shape, theta.shape[0]
    field_block, unit_block = block(fields, 64), block(units, 32)
    steps, field_blocks = triton.cdiv(batch * dim, COLUMNS), triton.cdiv(fields, field_block)
    norm = None if norm is None else norm.contiguous()
    given = (grad, grad.stride(), f, f.stride(), theta, theta.stride(), norm)
    sizes = (batch, fields, dim, units, COLUMNS, field_block, unit_block, _triton.precision())
    if df is not None:
        launch(_backward_f, steps * field_blocks, *given, df, *sizes, num_warps=8)
    if dtheta is not None:
        tiles = triton.cdiv(units, unit_block) * field_blocks
        sums = _triton.partial_sums(dtheta, tiles, steps)
        launch(_backward_theta, tiles * len(sums), *given, sums, len(sums), *sizes, num_warps=8)
        dtheta.copy_(sums.sum(0))
