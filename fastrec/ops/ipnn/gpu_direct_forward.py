"""`ipnn`'s forward pass on the direct route.

Each (b, m) is a column of N values. A tile of projections, theta @ columns, is one product on the
tensor cores, and is squared and summed without leaving the registers.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastrec.backend import gpu
from fastrec.ops._triton.dot import dot, dot_precision
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.split_k import TARGET_PROGRAMS
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile


class Config(NamedTuple):
    block_columns: int  # BLOCK_B * BLOCK_M
    num_warps: int
    num_stages: int


# The keys are the bytes of a value. float32 has smaller tiles, as bf16x6 holds each three times.
CONFIGS = {
    2: Config(block_columns=128, num_warps=4, num_stages=3),
    4: Config(block_columns=64, num_warps=4, num_stages=2),
}
MAX_BLOCK_D = 64
BLOCK_N = 32
PROGRAMS = 4 * TARGET_PROGRAMS


@triton.jit
def _load_columns(f, i, b, m, batch, F_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr):
    """Returns a tile [fields, columns] of f."""
    offsets = i[:, None] * F_STRIDES[1] + (b * F_STRIDES[0] + m * F_STRIDES[2])[None, :]
    return tl.load(f + offsets, (i < N)[:, None] & ((b < batch) & (m < M))[None, :], other=0.0)


@triton.jit
def forward_blocks(
    f, theta, out, batch, d, first_block, end_block, block_step,
    F_STRIDES: tl.constexpr, THETA_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, SQUARED: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, TAIL_N: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """Computes and stores the results of the units `d`, for a range of blocks of rows."""
    # The fields come in blocks of BLOCK_N and a tail of TAIL_N, so 39 are padded to 48 and not 64.
    FULL_BLOCKS: tl.constexpr = max(N - 1, 0) // BLOCK_N
    i_head, i_tail = block_range(0, BLOCK_N), block_range(0, TAIL_N) + FULL_BLOCKS * BLOCK_N
    theta_head = load_tile(theta, d, i_head, D, N, THETA_STRIDES)
    theta_tail = load_tile(theta, d, i_tail, D, N, THETA_STRIDES)
    column = tl.arange(0, BLOCK_B * BLOCK_M)
    for b_block in range(first_block, end_block, block_step):
        b = tl.cast(b_block, tl.int64) * BLOCK_B + column // BLOCK_M
        acc = tl.zeros((d.shape[0], BLOCK_B), tl.float32)
        for m_block in range(triton.cdiv(M, BLOCK_M)):
            m = tl.cast(m_block, tl.int64) * BLOCK_M + column % BLOCK_M
            f_tail = _load_columns(f, i_tail, b, m, batch, F_STRIDES, N, M)
            projection = dot(theta_tail, f_tail, None, f, PRECISION)
            if FULL_BLOCKS > 0:
                f_tile = _load_columns(f, i_head, b, m, batch, F_STRIDES, N, M)
                projection = dot(theta_head, f_tile, projection, f, PRECISION)
            if FULL_BLOCKS > 1:
                for i_block in range(1, FULL_BLOCKS):
                    i = block_range(i_block, BLOCK_N)
                    theta_tile = load_tile(theta, d, i, D, N, THETA_STRIDES)
                    f_tile = _load_columns(f, i, b, m, batch, F_STRIDES, N, M)
                    projection = dot(theta_tile, f_tile, projection, f, PRECISION)
            if M % BLOCK_M != 0:  # Padding times an infinite weight is NaN, so it is masked.
                projection = tl.where((m < M)[None, :], projection, 0.0)
            acc += tl.sum(tl.reshape(projection * projection, (d.shape[0], BLOCK_B, BLOCK_M)), 2)
        if not SQUARED:
            acc = tl.sqrt_rn(acc)
        store_tile(out, block_range(b_block, BLOCK_B), d, batch, D, tl.trans(acc))


@triton.jit(do_not_specialize=["batch", "splits"])
def ipnn_forward_kernel(
    f, theta, out, batch, splits, F_STRIDES: tl.constexpr, THETA_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, SQUARED: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, TAIL_N: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """out[b, d] = ‖Σᵢ theta[d, i] f[b, i]‖², or its root, with f [B, N, M] and theta [D, N].

    A program is persistent: it loads one block of units once, and computes every `splits`-th block
    of rows with it.
    """
    d = block_range(tl.program_id(0) % triton.cdiv(D, BLOCK_D), BLOCK_D)
    split = tl.program_id(0) // triton.cdiv(D, BLOCK_D)
    forward_blocks(
        f, theta, out, batch, d, split, tl.cdiv(batch, BLOCK_B), splits,
        F_STRIDES, THETA_STRIDES, N, M, D, SQUARED, BLOCK_B, BLOCK_M, BLOCK_N, TAIL_N, PRECISION,
    )  # fmt: skip


class Blocks(NamedTuple):
    d: int
    b: int
    m: int
    n: int
    tail_n: int


def choose_blocks(f: Tensor, units: int) -> Blocks:
    _, fields, dim = f.shape
    columns = CONFIGS[f.element_size()].block_columns
    if fields > 2 * BLOCK_N and gpu.needs_narrow_products(f):  # There are then three sets of six.
        columns //= 2
    block_m = block_size(dim, min(64, columns), at_least=1)
    tail_fields = fields - max(fields - 1, 0) // BLOCK_N * BLOCK_N
    return Blocks(
        d=block_size(units, MAX_BLOCK_D),
        b=columns // block_m,
        m=block_m,
        n=BLOCK_N,
        tail_n=block_size(tail_fields, BLOCK_N),
    )


def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    (batch, fields, dim), units = f.shape, theta.shape[0]
    config, blocks = CONFIGS[f.element_size()], choose_blocks(f, units)
    d_blocks = cdiv(units, blocks.d)
    splits = min(cdiv(batch, blocks.b), cdiv(PROGRAMS, max(d_blocks, 1)))
    launch(
        ipnn_forward_kernel, d_blocks * splits, f, theta, out, batch, splits,
        F_STRIDES=f.stride(), THETA_STRIDES=theta.stride(),
        N=fields, M=dim, D=units, SQUARED=squared, BLOCK_D=blocks.d, BLOCK_B=blocks.b,
        BLOCK_M=blocks.m, BLOCK_N=blocks.n, TAIL_N=blocks.tail_n,
        PRECISION=dot_precision(), num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip
