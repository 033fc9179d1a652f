"""Plain matrix products with one side as long as the batch, for operations that pack their terms.

Unlike `torch.mm`, they use the tensor cores in full float32, mix dtypes, and sum parts in float32.
"""

# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import PROGRAMS, block, cdiv, launch, multiply_add, span, store_tile
from fastrec.ops._triton.replay import scratch

# Rows, columns and depth of a tile, warps and stages, by the operands' bytes.
TILES = {2: (128, 128, 64, 8, 3), 4: (128, 64, 32, 4, 3)}
BATCH_TILES = {2: (128, 128, 64, 8, 3), 4: (128, 64, 32, 8, 3)}
FREE_SCRATCH = 2**23  # values; below this a packed batch is never cut into chunks


@triton.jit(do_not_specialize=["batch", "parts", "add"])
def _product(
    a, b, out, batch, parts, add, A: tl.constexpr, B: tl.constexpr,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, LENGTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    # [height, length] @ [length, WIDTH], where the size given as None is the batch.
    height = batch if HEIGHT is None else HEIGHT
    length = batch if LENGTH is None else LENGTH
    columns = span(tl.program_id(0) % tl.cdiv(WIDTH, COLUMNS), COLUMNS)
    tile = tl.program_id(0) // tl.cdiv(WIDTH, COLUMNS)
    if HEIGHT is None:
        rows, first, last = span(tile, ROWS), 0, tl.cdiv(LENGTH, DEPTH)
    else:
        rows = span(tile % tl.cdiv(HEIGHT, ROWS), ROWS)
        part = (tile // tl.cdiv(HEIGHT, ROWS)).to(tl.int64)
        first = part * tl.cdiv(batch, DEPTH) // parts
        last = (part + 1) * tl.cdiv(batch, DEPTH) // parts
        out += part * HEIGHT * WIDTH
    k = span(first, DEPTH)
    left = a + rows[:, None] * A[0] + k[None, :] * A[1]
    right = b + k[:, None] * B[0] + columns[None, :] * B[1]
    if HEIGHT is None:
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
    else:
        total = _triton.load_tile(out, rows, columns, add * HEIGHT, WIDTH, (WIDTH, 1))
    for step in range(first, last):
        inside = tl.arange(0, DEPTH) < length - step * DEPTH
        x = tl.load(left, (rows < height)[:, None] & inside[None, :], other=0.0)
        y = tl.load(right, inside[:, None] & (columns < WIDTH)[None, :], other=0.0)
        total = multiply_add(x, y, total, b, PRECISION)
        if len(B) == 3:
            y = tl.load(right + B[2], inside[:, None] & (columns < WIDTH)[None, :], other=0.0)
            total = multiply_add(x, y, total, b, PRECISION)
        left += DEPTH * A[1]
        right += DEPTH * B[0]
    store_tile(out, rows, columns, height, WIDTH, total)


def product(a: Tensor, b: Tensor, out: Tensor, transposed: bool = False) -> None:
    """`a` `[batch, K]` times `b` or its transpose, in `b`'s dtype, into a contiguous `out`.

    A `b` of three axes stands for the sum of its two matrices.
    """
    (batch, length), width = a.shape, out.shape[1]
    rows, columns, depth, warps, stages = TILES[b.element_size()]
    columns, strides = block(width, columns), b.stride()[-2:][:: -1 if transposed else 1]
    if b.dim() == 3:
        strides, depth = (*strides, b.stride(0)), depth // 2
    launch(
        _product, cdiv(batch, rows) * cdiv(width, columns),
        a, b, out, batch, 1, 0, a.stride(), strides,
        None, width, length, rows, columns, block(length, depth), _triton.precision(),
        num_warps=warps, num_stages=stages,
    )  # fmt: skip


def product_over_batch(a: Tensor, b: Tensor, sums: Tensor | None, spare: Tensor | None) -> Tensor:
    """`a.T @ b` in `b`'s dtype, as float32 `[parts, height, width]`; added to `sums` if any.

    New parts lie in the memory of the contiguous tensor `spare`, if that has room for more.
    """
    (batch, height), width = a.shape, b.shape[1]
    rows, columns, depth, warps, stages = BATCH_TILES[b.element_size()]
    rows, columns = block(height, rows), block(width, columns)
    tiles, add = cdiv(height, rows) * cdiv(width, columns), sums is not None
    if sums is None:
        part = 4 * max(height * width, 1)  # bytes; scratch is to be half as large as a
        own, lent = max(1, a.nbytes // (2 * part)), 0 if spare is None else spare.nbytes // part
        parts = max(1, min(PROGRAMS // max(tiles, 1), batch // (2 * depth), max(own, lent)))
        if spare is None or parts <= own:
            sums = scratch(a, (parts, height, width), torch.float32)
        else:
            room = spare.view(-1).view(torch.uint8)[: parts * part]
            sums = room.view(torch.float32).view(parts, height, width)
    parts = sums.shape[0]
    launch(
        _product, tiles * parts, a, b, sums, batch, parts, int(add), a.stride()[::-1], b.stride(),
        height, width, None, rows, columns, depth, _triton.precision(),
        num_warps=warps, num_stages=stages,
    )  # fmt: skip
    return sums


def chunks(
    width: int, dtype: torch.dtype, allowed: int, first: Tensor, *rest: Tensor | None
) -> list[tuple[Any, ...]]:
    """Runs of rows: of a scratch matrix of this `width`, and of the tensors.

    One run takes the whole batch, unless that needs more than `allowed` values for each row.
    """
    batch = first.shape[0]
    if width <= allowed or batch * width <= FREE_SCRATCH:
        return [(scratch(first, (batch, width), dtype), first, *rest)]
    rows = 16 * cdiv(max(batch * allowed, FREE_SCRATCH), 16 * width)
    room = scratch(first, (rows, width), dtype)
    return [
        (room[: batch - at], *(x if x is None else x[at : at + rows] for x in (first, *rest)))
        for at in range(0, batch, rows)
    ]
