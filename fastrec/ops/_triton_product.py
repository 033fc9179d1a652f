"""Plain matrix products with one side as long as the batch, for operations that pack their terms.

Unlike `torch.mm`, they use the tensor cores in full float32, mix dtypes, and sum parts in float32.
"""

# mypy: allow-untyped-defs

from collections.abc import Iterable

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import block, cdiv, launch, multiply_add, span, store_tile

# Rows, columns and depth of a tile, warps and stages, by the operands' bytes.
TILES = {2: (128, 128, 64, 8, 3), 4: (128, 64, 32, 4, 3)}
BATCH_TILES = {2: (128, 128, 64, 8, 3), 4: (128, 64, 32, 4, 3)}
PROGRAMS = 264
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
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(first, last):
        inside = tl.arange(0, DEPTH) < length - step * DEPTH
        x = tl.load(left, (rows < height)[:, None] & inside[None, :], other=0.0)
        y = tl.load(right, inside[:, None] & (columns < WIDTH)[None, :], other=0.0)
        total = multiply_add(x, y, total, b, PRECISION)
        left += DEPTH * A[1]
        right += DEPTH * B[0]
    if HEIGHT is not None:  # noqa: SIM102 (the first test is made when compiling)
        if add != 0:
            total += _triton.load_tile(out, rows, columns, height, WIDTH, (WIDTH, 1))
    store_tile(out, rows, columns, height, WIDTH, total)


def product(a: Tensor, b: Tensor, out: Tensor, transposed: bool = False) -> None:
    """`a` `[batch, K]` times `b` or its transpose, in `b`'s dtype, into a contiguous `out`."""
    (batch, length), width = a.shape, out.shape[1]
    rows, columns, depth, warps, stages = TILES[b.element_size()]
    columns = block(width, columns)
    launch(
        _product, cdiv(batch, rows) * cdiv(width, columns),
        a, b, out, batch, 1, 0, a.stride(), b.stride()[:: -1 if transposed else 1],
        None, width, length, rows, columns, block(length, depth), _triton.precision(),
        num_warps=warps, num_stages=stages,
    )  # fmt: skip


def product_over_batch(a: Tensor, b: Tensor, sums: Tensor | None) -> Tensor:
    """`a.T @ b` in `b`'s dtype, as float32 `[parts, height, width]`; added to `sums` if any."""
    (batch, height), width = a.shape, b.shape[1]
    rows, columns, depth, warps, stages = BATCH_TILES[b.element_size()]
    rows, columns = block(height, rows), block(width, columns)
    tiles, add = cdiv(height, rows) * cdiv(width, columns), sums is not None
    if sums is None:
        room = batch * a.element_size() // (8 * max(width, 1))  # parts that are half as large as a
        parts = max(1, min(PROGRAMS // max(tiles, 1), batch // depth, room))
        sums = a.new_empty((parts, height, width), dtype=torch.float32)
    parts = sums.shape[0]
    launch(
        _product, tiles * parts, a, b, sums, batch, parts, int(add), a.stride()[::-1], b.stride(),
        height, width, None, rows, columns, depth, _triton.precision(),
        num_warps=warps, num_stages=stages,
    )  # fmt: skip
    return sums


def chunks(width: int, allowed: int, *tensors: Tensor | None) -> Iterable[tuple[Tensor, ...]]:
    """`tensors` in runs of rows, so that `width` values of scratch for each row of one run come
    to no more than `allowed` for each row of the batch."""
    batch = tensors[0].shape[0]  # type: ignore[union-attr]
    if width <= allowed or batch * width <= FREE_SCRATCH:
        return (tensors,)  # type: ignore[return-value]
    rows = 16 * cdiv(max(batch * allowed, FREE_SCRATCH), 16 * width)
    return [
        tuple(x if x is None else x[start : start + rows] for x in tensors)  # type: ignore[misc]
        for start in range(0, batch, rows)
    ]
