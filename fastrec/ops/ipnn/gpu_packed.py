"""`ipnn`'s gradients through the N (N + 1) / 2 inner products of the fields.

With G the triangle of f f^T and W that of theta theta^T, the gradient of f f^T is grad @ W and that
of theta theta^T is grad^T @ G: two plain products, whose cost does not grow with M.
"""

import torch
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import add_parts, cdiv, kernel, launch, load_tile, span, store_tile
from fastrec.ops._triton_product import chunks, product, product_over_batch
from fastrec.ops.pair_inner.gpu import gram, gram_gradient

ROWS, UNITS = 16, 64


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


def backward(
    grad: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    df: Tensor | None,
    dtheta: Tensor | None,
) -> None:
    (batch, fields, dim), units = f.shape, theta.shape[0]
    width = 16 * cdiv(fields * (fields + 1) // 2, 16)
    dtype = torch.float32 if f.dtype == torch.float16 else f.dtype  # squares need the range
    if norm is not None:
        given, grad = grad, norm.new_empty(norm.shape, dtype=dtype)
        programs = cdiv(batch, ROWS) * cdiv(units, UNITS)
        launch(
            _square_gradient, programs, given, norm, grad, batch, given.stride(), units, ROWS, UNITS
        )
    if df is not None:
        weights = f.new_empty((units, width), dtype=dtype)
        gram(theta, weights, True)
    sums = None
    for scales, rows, slopes in chunks(width, fields * dim + units, grad, f, df):
        packed = f.new_empty((rows.shape[0], width), dtype=dtype)
        if dtheta is not None:
            gram(rows, packed, True)
            sums = product_over_batch(scales, packed, sums)
        if df is not None:
            product(scales, weights, packed)
            gram_gradient(packed, rows, slopes, True)
        del packed
    if sums is not None and dtheta is not None:
        total = sums.new_empty((units, width))
        add_parts(sums, total)
        gram_gradient(total, theta, dtheta, True)
