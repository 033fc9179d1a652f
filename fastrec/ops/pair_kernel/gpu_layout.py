"""Copies `pair_kernel`'s weights to the tiles that its Triton kernels multiply by.

The weights are W [M, P, M], or the diagonals [P, M]. Field i is mapped through its matrices with a
whole block of fields j by one product on the tensor cores, [rows, c] @ [c, (a, j)]. With j
innermost, the later sum over a stays within a thread.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastrec.backend import gpu
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.pairs import pair_index
from fastrec.ops._triton.tiles import block_range, block_size, cdiv
from fastrec.ops.pair_kernel.scalars import as_diagonal

MAX_COLUMNS = 128  # of a tile, BLOCK_A * BLOCK_J


class Blocks(NamedTuple):
    j: int  # fields
    a: int  # dimensions of field j
    c: int  # dimensions of field i, which a product sums over


def choose_blocks(f: Tensor) -> Blocks:
    _, fields, dim = f.shape
    columns = MAX_COLUMNS // 2 if gpu.needs_narrow_products(f) else MAX_COLUMNS
    block_a = block_size(dim, columns // 4, at_least=4)
    block_j = block_size(fields, min(16, columns // block_a), at_least=4)
    return Blocks(j=block_j, a=block_a, c=block_size(dim, 32))


@triton.jit
def pair_kernel_pack_kernel(
    weights, tiles, W_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    BLOCK_J: tl.constexpr, BLOCK_A: tl.constexpr, BLOCK_C: tl.constexpr, DIAGONAL: tl.constexpr,
):  # fmt: skip
    """tiles[j block, a block, i, c, (a, j)] = W[a, (i, j), c], transposed where i > j.

    A program writes one tile, padded with zeros so that it is loaded without a mask. The tile of a
    DIAGONAL has no axis c.
    """
    program = tl.program_id(0).to(tl.int64)
    i, tile = program % N, program // N
    column = tl.arange(0, BLOCK_A * BLOCK_J)[None, :]
    a = tile % triton.cdiv(M, BLOCK_A) * BLOCK_A + column // BLOCK_J
    j = tile // triton.cdiv(M, BLOCK_A) * BLOCK_J + column % BLOCK_J
    pair_ptrs = weights + pair_index(i, j, N) * W_STRIDES[1]
    mask = (i != j) & (j < N) & (a < M)
    if DIAGONAL:
        tile_ptrs = tiles + program * BLOCK_A * BLOCK_J + column
        tl.store(tile_ptrs, tl.load(pair_ptrs + a * W_STRIDES[2], mask, other=0.0))
    else:
        for c_block in range(triton.cdiv(M, BLOCK_C)):
            c = block_range(c_block, BLOCK_C)[:, None]
            # The last axis of W belongs to the earlier field of the two.
            offsets = tl.where(
                i < j, a * W_STRIDES[0] + c * W_STRIDES[2], c * W_STRIDES[0] + a * W_STRIDES[2]
            )
            row = program * triton.cdiv(M, BLOCK_C) * BLOCK_C + c
            values = tl.load(pair_ptrs + offsets, mask & (c < M), other=0.0)
            tl.store(tiles + row * BLOCK_A * BLOCK_J + column, values)


def pack_weights(f: Tensor, weights: Tensor, blocks: Blocks) -> Tensor:
    """Returns the weights as tiles, in scratch memory."""
    _, fields, dim = f.shape
    diagonal = weights.dim() == 2
    count = cdiv(fields, blocks.j) * cdiv(dim, blocks.a) * fields
    if diagonal:
        height, strides = 1, (0, *as_diagonal(weights, f).stride())
    else:
        height, strides = cdiv(dim, blocks.c) * blocks.c, weights.stride()
    tiles = f.new_empty(count, height, blocks.a * blocks.j)
    launch(
        pair_kernel_pack_kernel, count, weights, tiles, W_STRIDES=strides, N=fields, M=dim,
        BLOCK_J=blocks.j, BLOCK_A=blocks.a, BLOCK_C=blocks.c, DIAGONAL=diagonal,
    )  # fmt: skip
    return tiles
