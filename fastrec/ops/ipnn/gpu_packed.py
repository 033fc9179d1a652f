"""`ipnn` through the N (N + 1) / 2 inner products of the fields.

With G the triangle of f f^T and W that of theta theta^T, the gradient of f f^T is grad @ W and that
of theta theta^T is grad^T @ G: plain products, whose cost does not grow with M. So is the result,
but it loses digits where fields cancel, as does the gradient of theta. Such tiles are found and
computed again directly.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import add_parts, cdiv, kernel, launch, load_tile, span, store_tile
from fastrec.ops._triton.product import chunks, product, product_over_batch
from fastrec.ops._triton.replay import scratch
from fastrec.ops.ipnn.gpu_cancellation import CANCELLED, partial_grams, redo_cancelled, sum_rows
from fastrec.ops.ipnn.gpu_forward import project_rows, sides
from fastrec.ops.pair_inner.gpu import gram, gram_gradient

ROWS, UNITS = 16, 64
CHECKED = tl.constexpr(64)  # rows that stand or are redone together
ROUGH = tl.constexpr(tl.float32 if _triton.INTERPRETED else tl.bfloat16)


@kernel
def _mend(
    packed, f, theta, out, batch, WIDTH: tl.constexpr, F: tl.constexpr, THETA: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, SQUARED: tl.constexpr,
    UNITS: tl.constexpr, ROWS: tl.constexpr, DIMS: tl.constexpr,
    FIELDS: tl.constexpr, LAST: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    row_block = tl.program_id(0) // triton.cdiv(D, UNITS)
    rows, d = span(row_block, CHECKED), span(tl.program_id(0) % triton.cdiv(D, UNITS), UNITS)
    terms = tl.zeros((CHECKED, UNITS), tl.float32)  # sum_i theta[d, i]^2 <f_i, f_i>, roughly
    for step in range(triton.cdiv(N, 16)):
        i = span(step, 16)
        diagonal = tl.where(i < N, i * (2 * N + 1 - i) // 2, WIDTH)
        lengths = load_tile(packed, rows, diagonal, batch, WIDTH, (WIDTH, 1))
        weights = load_tile(theta, i, d, N, D, (THETA[1], THETA[0]))
        terms = tl.dot(lengths.to(ROUGH), (weights * weights).to(ROUGH), terms)
    found = load_tile(out, rows, d, batch, D, (D, 1))
    if tl.min(((found * CANCELLED >= terms) & (found < float("inf"))).to(tl.int32)) == 0:
        start = row_block * (CHECKED // ROWS)
        end = tl.minimum(start + CHECKED // ROWS, tl.cdiv(batch, ROWS))
        project_rows(
            f, theta, out, batch, d, start, end, 1,
            F, THETA, N, M, D, SQUARED, ROWS, DIMS, FIELDS, LAST, PRECISION,
        )  # fmt: skip
    elif not SQUARED:
        store_tile(out, rows, d, batch, D, tl.sqrt_rn(found))


@kernel
def _square_gradient(
    grad, norm, out, batch,
    G: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr,
):  # fmt: skip
    rows = span(tl.program_id(0) // tl.cdiv(D, UNITS), ROWS)
    d = span(tl.program_id(0) % tl.cdiv(D, UNITS), UNITS)
    length = load_tile(norm, rows, d, batch, D, (D, 1)).to(tl.float32)
    scale = load_tile(grad, rows, d, batch, D, G).to(tl.float32)
    store_tile(out, rows, d, batch, D, tl.where(length == 0, 0.0, scale / (2 * length)))


def _width(fields: int) -> int:
    return 16 * cdiv(fields * (fields + 1) // 2, 16)


def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    """For float32 only."""
    (_, fields, dim), units = f.shape, theta.shape[0]
    width, tile = _width(fields), sides(f, units)
    weights = scratch(f, (units, width))
    gram(theta, weights, True, doubled=True)
    for packed, rows, results in chunks(width, f.dtype, fields * dim + units, f, out):
        batch = rows.shape[0]
        gram(rows, packed, True)
        product(packed, weights, results, transposed=True)
        launch(
            _mend, cdiv(batch, CHECKED.value) * cdiv(units, tile[0]), packed, rows, theta, results,
            batch, width, f.stride(), theta.stride(), fields, dim, units, squared, *tile,
            _triton.precision(), num_stages=1,
        )  # fmt: skip


def backward(
    grad: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    df: Tensor | None,
    dtheta: Tensor | None,
) -> None:
    (batch, fields, dim), units = f.shape, theta.shape[0]
    width = _width(fields)
    dtype = torch.float32 if f.dtype == torch.float16 else f.dtype  # squares need the range
    given = grad
    if norm is not None:
        grad = scratch(f, norm.shape, dtype)
        programs = cdiv(batch, ROWS) * cdiv(units, UNITS)
        launch(
            _square_gradient, programs, given, norm, grad, batch, given.stride(), units, ROWS, UNITS
        )
    allowed = (fields * dim + units * (norm is None)) * f.element_size() // dtype.itemsize
    runs = chunks(width, dtype, allowed, grad, f, df)
    if dtheta is not None:
        sums, total = None, scratch(f, (units, width), torch.float32)
        grams = partial_grams(len(runs), runs[0][0])
        for chunk, (packed, scales, rows, _) in enumerate(runs):
            gram(rows, packed, True)
            sum_rows(packed, fields, grams[chunk])
            sums = product_over_batch(scales, packed, sums, df)
        add_parts(sums, total)  # type: ignore[arg-type]
        gram_gradient(total, theta, dtheta, True)
        redo_cancelled(grams, given, f, theta, norm, dtheta)
    if df is not None:
        # Rounded to bfloat16, these would make df a little less exact than PyTorch's.
        weights = scratch(f, (2, units, width)[dtype != torch.bfloat16 :], dtype)
        gram(theta, weights, True)
        for packed, scales, rows, slopes in runs:
            product(scales, weights, packed)
            gram_gradient(packed, rows, slopes, True)
