"""Block sizes for the launchers, and masked loads and stores of tiles for the kernels."""

import triton
import triton.language as tl

MIN_DOT_SIZE = 16  # the shortest side of a tile that `tl.dot` takes


def cdiv(size: int, step: int) -> int:
    """Divides and rounds up. Launchers use it because `triton.cdiv` takes microseconds there."""
    return -(-size // step)


def block_size(size: int, at_most: int, at_least: int = MIN_DOT_SIZE) -> int:
    """Returns the smallest power of two that covers `size`, clamped to the limits."""
    return max(at_least, min(at_most, 1 << max(size - 1, 0).bit_length()))


@triton.jit
def block_range(index, BLOCK: tl.constexpr):
    """Returns the indices of block number `index`, as int64 so that offsets cannot overflow."""
    return tl.cast(index, tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def load_tile(matrix, rows, columns, height, width, strides):
    """Loads a tile of a `[height, width]` matrix, with zeros outside of the matrix."""
    offsets = rows[:, None] * strides[0] + columns[None, :] * strides[1]
    mask = (rows < height)[:, None] & (columns < width)[None, :]
    return tl.load(matrix + offsets, mask, other=0.0)


@triton.jit
def store_tile(matrix, rows, columns, height, width, tile):
    """Stores the part of a tile that lies within a contiguous `[height, width]` matrix."""
    mask = (rows < height)[:, None] & (columns < width)[None, :]
    tl.store(matrix + rows[:, None] * width + columns[None, :], tile, mask)
