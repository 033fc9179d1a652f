"""Splits the batch into chunks, so that a matrix of packed products needs little memory."""

import torch
from torch import Tensor

from fastrec.ops._triton.tiles import cdiv

SCRATCH_ALWAYS_ALLOWED = 2**23  # values; a packed matrix up to this size is never split
ALIGNMENT = 16  # Packed widths and chunks' lengths are multiples of this, for aligned loads.


def packed_width(size: int) -> int:
    """Returns the padded length of the packed triangle of a symmetric `[size, size]` matrix."""
    return ALIGNMENT * cdiv(size * (size + 1) // 2, ALIGNMENT)


def packed_chunks(
    like: Tensor, width: int, dtype: torch.dtype, values_per_row: int
) -> list[tuple[slice | None, Tensor]]:
    """Returns each chunk's rows of the batch `like`, and scratch `[rows, width]` for the chunk.

    The chunks share one scratch matrix, of about `values_per_row` values for each row of the whole
    batch. If the whole batch fits, there is one chunk, whose rows are given as None.
    """
    batch = like.shape[0]
    if width <= values_per_row or batch * width <= SCRATCH_ALWAYS_ALLOWED:
        return [(None, like.new_empty(batch, width, dtype=dtype))]
    allowed = max(batch * values_per_row, SCRATCH_ALWAYS_ALLOWED)
    length = ALIGNMENT * cdiv(allowed, ALIGNMENT * width)
    packed = like.new_empty(length, width, dtype=dtype)
    return [
        (slice(start, start + length), packed[: batch - start]) for start in range(0, batch, length)
    ]


def take(tensor: Tensor, rows: slice | None) -> Tensor:
    """Returns a chunk's rows. The whole batch is the tensor itself, which saves making a view."""
    return tensor if rows is None else tensor[rows]
