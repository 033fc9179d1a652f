"""`pair_kernel` in Triton. The argument `kernel` is called W here, as kernel means Triton's.

A program holds a block of rows and of fields j, and loops over their partners i. gpu_layout.py
gives the layout of the weights' tiles.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.dot import dot, dot_precision
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.pairs import pair_index
from fastrec.ops._triton.strides import batch_outermost
from fastrec.ops._triton.tiles import block_range, cdiv, load_tile
from fastrec.ops.pair_kernel import gpu_grad_kernel
from fastrec.ops.pair_kernel.gpu_layout import choose_blocks, pack_weights

BLOCK_B = 64
NUM_WARPS = 4
NUM_STAGES = {2: 3, 4: 2}  # by the bytes of a value, as a float32 stage takes twice the memory


@triton.jit
def _map_field(
    f, tiles, rows, i, j_block, a_block, batch, F_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, BLOCK_J: tl.constexpr, BLOCK_A: tl.constexpr,
    BLOCK_C: tl.constexpr, DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Returns Σ_c W[a, (i, j), c] f[b, i, c] as a tile [b, a, j]."""
    field = f + tl.cast(i, tl.int64) * F_STRIDES[1]
    tile = (tl.cast(j_block, tl.int64) * triton.cdiv(M, BLOCK_A) + a_block) * N + i
    column = tl.arange(0, BLOCK_A * BLOCK_J)
    if DIAGONAL:
        a = block_range(a_block, BLOCK_A)
        f_i = load_tile(field, rows, a, batch, M, (F_STRIDES[0], F_STRIDES[2]))
        w = tl.reshape(tl.load(tiles + tile * BLOCK_A * BLOCK_J + column), (1, BLOCK_A, BLOCK_J))
        mapped = f_i.to(tl.float32)[:, :, None] * w.to(tl.float32)
    else:
        acc = tl.zeros((rows.shape[0], BLOCK_A * BLOCK_J), tl.float32)
        for c_block in range(triton.cdiv(M, BLOCK_C)):
            c = block_range(c_block, BLOCK_C)
            tile_row = tile * triton.cdiv(M, BLOCK_C) * BLOCK_C + c
            w = tl.load(tiles + tile_row[:, None] * BLOCK_A * BLOCK_J + column[None, :])
            f_i = load_tile(field, rows, c, batch, M, (F_STRIDES[0], F_STRIDES[2]))
            acc = dot(f_i, w, acc if M > BLOCK_C else None, f, PRECISION)
        mapped = tl.reshape(acc, (rows.shape[0], BLOCK_A, BLOCK_J))
    return mapped


@triton.jit
def _load_fields(f, b, j, a, batch, F_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr):
    mask = (b < batch) & (j < N) & (a < M)
    ptrs = f + b * F_STRIDES[0] + j * F_STRIDES[1] + a * F_STRIDES[2]
    return tl.load(ptrs, mask, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["batch"])
def pair_kernel_forward_kernel(
    f, tiles, out, batch, F_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_J: tl.constexpr, BLOCK_A: tl.constexpr, BLOCK_C: tl.constexpr,
    DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """out[b, (i, j)] = Σ f[b, j, a] W[a, (i, j), c] f[b, i, c], with f [B, N, M] and out [B, P].

    A program computes the pairs i < j of a block of j, which lie side by side for each i. The last
    blocks have the most partners, so they are started first.
    """
    j_block = triton.cdiv(N, BLOCK_J) - 1 - tl.program_id(0) % triton.cdiv(N, BLOCK_J)
    rows = block_range(tl.program_id(0) // triton.cdiv(N, BLOCK_J), BLOCK_B)
    j = block_range(j_block, BLOCK_J)
    b = rows[:, None, None]
    cached_f_j = _load_fields(
        f, b, j[None, None, :], block_range(0, BLOCK_A)[None, :, None], batch, F_STRIDES, N, M
    )
    out += rows[:, None] * (N * (N - 1) // 2) + j[None, :]
    for i in range(tl.minimum((j_block + 1) * BLOCK_J, N) - 1):
        acc = tl.zeros((BLOCK_B, BLOCK_J), tl.float32)
        for a_block in range(triton.cdiv(M, BLOCK_A)):
            a = block_range(a_block, BLOCK_A)[None, :, None]
            if M <= BLOCK_A:
                f_j = cached_f_j
            else:
                f_j = _load_fields(f, b, j[None, None, :], a, batch, F_STRIDES, N, M)
            mapped = _map_field(
                f, tiles, rows, i, j_block, a_block, batch,
                F_STRIDES, N, M, BLOCK_J, BLOCK_A, BLOCK_C, DIAGONAL, PRECISION,
            )  # fmt: skip
            # Padding times an infinity is NaN, so it is masked.
            acc += tl.sum(tl.where(a < M, f_j * mapped, 0.0), 1)
        i_offset = pair_index(tl.cast(i, tl.int64), i + 1, N) - i - 1
        tl.store(out + i_offset, acc, (rows < batch)[:, None] & ((j > i) & (j < N))[None, :])


@triton.jit(do_not_specialize=["batch"])
def pair_kernel_grad_f_kernel(
    grad_out, f, tiles, grad_f, batch, GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_J: tl.constexpr, BLOCK_A: tl.constexpr, BLOCK_C: tl.constexpr,
    DIAGONAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """grad_f[b, j, a] = Σ over i ≠ j of grad_out[b, (i, j)] Σ_c W[a, (i, j), c] f[b, i, c].

    A program computes one tile of `grad_f` [B, N, M] over all partners, so it needs no atomics.
    """
    a_block = tl.program_id(0) % triton.cdiv(M, BLOCK_A)
    tile = tl.program_id(0) // triton.cdiv(M, BLOCK_A)
    j_block = tile % triton.cdiv(N, BLOCK_J)
    rows = block_range(tile // triton.cdiv(N, BLOCK_J), BLOCK_B)
    j = block_range(j_block, BLOCK_J)
    acc = tl.zeros((BLOCK_B, BLOCK_A, BLOCK_J), tl.float32)
    for i in range(N):
        j_mask = (j != i) & (j < N)
        grad_ptrs = grad_out + rows[:, None] * GRAD_STRIDES[0]
        grad_ptrs += pair_index(i, j, N)[None, :] * GRAD_STRIDES[1]
        grad = tl.load(grad_ptrs, (rows < batch)[:, None] & j_mask[None, :], other=0.0)
        mapped = _map_field(
            f, tiles, rows, i, j_block, a_block, batch,
            F_STRIDES, N, M, BLOCK_J, BLOCK_A, BLOCK_C, DIAGONAL, PRECISION,
        )  # fmt: skip
        acc = tl.where(j_mask[None, None, :], acc + grad.to(tl.float32)[:, None, :] * mapped, acc)
    b, a = rows[:, None, None], block_range(a_block, BLOCK_A)[None, None, :]
    mask = (b < batch) & (j < N)[None, :, None] & (a < M)
    tl.store(grad_f + (b * N + j[None, :, None]) * M + a, tl.permute(acc, (0, 2, 1)), mask)


def forward(f: Tensor, kernel: Tensor, out: Tensor) -> None:
    f = batch_outermost(f)
    batch, fields, dim = f.shape
    blocks = choose_blocks(f)
    tiles = pack_weights(f, kernel, blocks)
    launch(
        pair_kernel_forward_kernel, cdiv(batch, BLOCK_B) * cdiv(fields, blocks.j),
        f, tiles, out, batch, F_STRIDES=f.stride(), N=fields, M=dim, BLOCK_B=BLOCK_B,
        BLOCK_J=blocks.j, BLOCK_A=blocks.a, BLOCK_C=blocks.c, DIAGONAL=kernel.dim() == 2,
        PRECISION=dot_precision(), num_warps=NUM_WARPS, num_stages=NUM_STAGES[f.element_size()],
    )  # fmt: skip


def backward(
    grad_out: Tensor, f: Tensor, kernel: Tensor, grad_f: Tensor | None, grad_kernel: Tensor | None
) -> None:
    grad_out, f = batch_outermost(grad_out), batch_outermost(f)
    if grad_kernel is not None:
        gpu_grad_kernel.backward(grad_out, f, grad_kernel)
    if grad_f is not None:
        batch, fields, dim = f.shape
        blocks = choose_blocks(f)
        tiles = pack_weights(f, kernel, blocks)
        programs = cdiv(batch, BLOCK_B) * cdiv(fields, blocks.j) * cdiv(dim, blocks.a)
        launch(
            pair_kernel_grad_f_kernel, programs, grad_out, f, tiles, grad_f, batch,
            GRAD_STRIDES=grad_out.stride(), F_STRIDES=f.stride(), N=fields, M=dim, BLOCK_B=BLOCK_B,
            BLOCK_J=blocks.j, BLOCK_A=blocks.a, BLOCK_C=blocks.c, DIAGONAL=kernel.dim() == 2,
            PRECISION=dot_precision(), num_warps=NUM_WARPS, num_stages=NUM_STAGES[f.element_size()],
        )  # fmt: skip
