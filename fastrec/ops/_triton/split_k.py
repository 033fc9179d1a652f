"""Split-K sums over the batch, for the gradients of parameters.

Each split of the batch writes a partial sum, and a second kernel reduces the partials. Unlike
atomics, this gives the same bits on every run.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.tiles import block_range, cdiv, load_tile

TARGET_PROGRAMS = 264  # two for each multiprocessor of an H100
REDUCE_TILE_SIZE = 1024  # values that a program of the reduction loads in one step
SMALL_RESULT = 2**15  # A result with fewer values has many partials, so it gets a narrow tile.


def count_splits(tiles: int, max_splits: int, programs: int = TARGET_PROGRAMS) -> int:
    """Returns the number of splits that gives about `programs` programs for a result of `tiles`."""
    return max(1, min(max_splits, programs // max(tiles, 1)))


def allocate_partials(result: Tensor, splits: int) -> Tensor:
    """Returns uninitialised float32 scratch of the shape `[splits, *result.shape]`."""
    return result.new_empty(splits, *result.shape, dtype=torch.float32)


@triton.jit(do_not_specialize=["splits"])
def reduce_partials_kernel(
    partials, result, splits, SIZE: tl.constexpr, BLOCK_SPLITS: tl.constexpr, BLOCK: tl.constexpr
):
    """result[k] = Σₛ partials[s, k], for `partials` of the shape [splits, SIZE].

    A program sums BLOCK neighbouring values over all splits, always in the same order.
    """
    k = block_range(tl.program_id(0), BLOCK)
    acc = tl.zeros((BLOCK_SPLITS, BLOCK), tl.float32)
    for step in range(tl.cdiv(splits, BLOCK_SPLITS)):
        acc += load_tile(partials, block_range(step, BLOCK_SPLITS), k, splits, SIZE, (SIZE, 1))
    tl.store(result + k, tl.sum(acc, 0), k < SIZE)


def reduce_partials(partials: Tensor, result: Tensor) -> None:
    """Sums `partials` over its first axis, into the contiguous `result`."""
    size = result.numel()
    block = 32 if size < SMALL_RESULT else 256
    launch(
        reduce_partials_kernel, cdiv(size, block), partials, result, partials.shape[0],
        SIZE=size, BLOCK_SPLITS=REDUCE_TILE_SIZE // block, BLOCK=block,
    )  # fmt: skip
