"""`opnn` in Triton, as a GEMM of packed products [B, P] and folded weights [D, P].

With s = Σᵢ fᵢ, the products are the P = M (M + 1) / 2 distinct s[a] s[c], and a folded weight is
weight[d, a, c] + weight[d, c, a]. Pair p has a = p % M and c = (a + p // M) % M. These are the
wrapped diagonals of the square, which need no index array and keep neighbouring loads together.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.chunks import packed_chunks, packed_width, take
from fastrec.ops._triton.gemm import gemm, gemm_split_k
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.strides import batch_outermost
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile

TILE_SIZE = 256  # values of s for each program
BLOCK_WEIGHTS = tl.constexpr(256)  # weights for each program that folds or unfolds them
UNROLL = 13  # fields whose loads are in flight together
NUM_WARPS = 4


@triton.jit
def _dims_of_pair(p, M):
    return p % M, (p % M + p // M) % M


@triton.jit
def _pair_of_dims(a, c, M):
    return tl.minimum((c - a + M) % M * M + a, (a - c + M) % M * M + c)


@triton.jit
def _fold_weights(
    weight, folded, index, W_STRIDES, M: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr
):
    """Computes the folded weights at these flat indices of [D, WIDTH]. The padding becomes zero."""
    a, c = _dims_of_pair(index % WIDTH, M)
    mask = (index // WIDTH < D) & (index % WIDTH < M * (M + 1) // 2)
    unit = weight + index // WIDTH * W_STRIDES[0]
    upper = tl.load(unit + a * W_STRIDES[1] + c * W_STRIDES[2], mask, other=0.0)
    lower = tl.load(unit + c * W_STRIDES[1] + a * W_STRIDES[2], mask & (a != c), other=0.0)
    tl.store(folded + index, upper.to(tl.float32) + lower.to(tl.float32), index // WIDTH < D)


@triton.jit(do_not_specialize=["batch", "weight_programs"])
def opnn_pack_kernel(
    f, s, packed, weight, folded, batch, weight_programs,
    F_STRIDES: tl.constexpr, W_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """packed[b, (a, c)] = s[b, a] s[b, c], with s [B, M] and packed [B, WIDTH].

    A program packs a block of rows, and first sums `s` from f [B, N, M] if that is given. To save a
    launch, the first `weight_programs` programs fold `weight` into `folded` [D, WIDTH] instead.
    """
    if tl.program_id(0) < weight_programs:
        index = block_range(tl.program_id(0), BLOCK_WEIGHTS)
        _fold_weights(weight, folded, index, W_STRIDES, M, D, WIDTH)
    else:
        b = block_range(tl.program_id(0) - weight_programs, BLOCK_B)
        if f is not None:
            for m_block in range(triton.cdiv(M, BLOCK_M)):
                m = block_range(m_block, BLOCK_M)
                acc = tl.zeros((BLOCK_B, BLOCK_M), tl.float32)
                for i in tl.range(N, loop_unroll_factor=UNROLL):
                    field = f + tl.cast(i, tl.int64) * F_STRIDES[1]
                    f_tile = load_tile(field, b, m, batch, M, (F_STRIDES[0], F_STRIDES[2]))
                    acc += f_tile.to(tl.float32)
                store_tile(s, b, m, batch, M, acc)
            tl.debug_barrier()  # The threads read each other's sums below.
        for p_block in range(triton.cdiv(WIDTH, 2 * BLOCK_M)):
            p = p_block * 2 * BLOCK_M + tl.arange(0, 2 * BLOCK_M)
            a, c = _dims_of_pair(p, M)
            mask = (b < batch)[:, None] & (p < M * (M + 1) // 2)[None, :]
            s_a = tl.load(s + b[:, None] * M + a[None, :], mask, other=0.0)
            s_c = tl.load(s + b[:, None] * M + c[None, :], mask, other=0.0)
            store_tile(packed, b, p, batch, WIDTH, s_a * s_c)


@triton.jit(do_not_specialize=["batch", "splits", "weight_programs"])
def opnn_unpack_kernel(
    grad_packed, s, grad_s, partials, grad_weight, batch, splits, weight_programs,
    M: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """grad_s[b, a] = Σ_c grad_packed[b, (a, c)] s[b, c], where the term c = a counts twice.

    A program computes one tile of `grad_s` [B, M]. To save a launch, the first `weight_programs`
    programs instead reduce `partials` [splits, D, WIDTH] and unfold them to `grad_weight`.
    """
    if tl.program_id(0) < weight_programs:
        if grad_weight is not None:
            index = block_range(tl.program_id(0), BLOCK_WEIGHTS)  # in [D, M, M]
            weight_mask = index // (M * M) < D
            ptrs = partials + index // (M * M) * WIDTH + _pair_of_dims(index // M % M, index % M, M)
            acc_weight = tl.zeros((BLOCK_WEIGHTS,), tl.float32)
            for split in tl.range(splits, loop_unroll_factor=8):
                offset = tl.cast(split, tl.int64) * D * WIDTH
                acc_weight += tl.load(ptrs + offset, weight_mask, other=0.0)
            tl.store(grad_weight + index, acc_weight, weight_mask)
    elif grad_s is not None:
        tile = tl.program_id(0) - weight_programs
        b = block_range(tile // triton.cdiv(M, BLOCK_M), BLOCK_B)
        a = tile % triton.cdiv(M, BLOCK_M) * BLOCK_M + tl.arange(0, BLOCK_M)
        acc = tl.zeros((BLOCK_B, BLOCK_M), tl.float32)
        for shift in tl.range(M, loop_unroll_factor=8):
            c = (a + shift) % M
            mask = (b < batch)[:, None] & (a < M)[None, :]
            grad = tl.load(grad_packed + b[:, None] * WIDTH + _pair_of_dims(a, c, M)[None, :], mask)
            s_c = tl.load(s + b[:, None] * M + c[None, :], mask)
            acc += grad.to(tl.float32) * s_c * tl.where(shift == 0, 2.0, 1.0)
        store_tile(grad_s, b, a, batch, M, acc)


def _choose_blocks(dim: int) -> tuple[int, int]:
    """Returns BLOCK_B and BLOCK_M."""
    block_m = block_size(dim, 64, at_least=2)
    return TILE_SIZE // block_m, block_m


def _pack(
    f: Tensor | None, s: Tensor, packed: Tensor, weight: Tensor, folded: Tensor, *, fold: bool
) -> None:
    """Packs the products of `s`, which is first summed from `f` if that is given."""
    (batch, dim), (units, width) = s.shape, folded.shape
    block_b, block_m = _choose_blocks(dim)
    weight_programs = cdiv(units * width, BLOCK_WEIGHTS.value) if fold else 0
    f_strides, fields = (None, 0) if f is None else (f.stride(), f.shape[1])
    launch(
        opnn_pack_kernel, weight_programs + cdiv(batch, block_b),
        f, s, packed, weight, folded, batch, weight_programs,
        F_STRIDES=f_strides, W_STRIDES=weight.stride(), N=fields, M=dim, D=units, WIDTH=width,
        BLOCK_B=block_b, BLOCK_M=block_m, UNROLL=UNROLL, num_warps=NUM_WARPS,
    )  # fmt: skip


def forward(f: Tensor, weight: Tensor, out: Tensor, field_sum: Tensor) -> None:
    (_, fields, dim), units = f.shape, weight.shape[0]
    if dim == 0:
        out.zero_()
        return
    f, width = batch_outermost(f), packed_width(dim)
    folded = weight.new_empty(units, width)
    chunks = packed_chunks(f, width, f.dtype, values_per_row=fields * dim + units)
    for index, (rows, packed) in enumerate(chunks):
        _pack(take(f, rows), take(field_sum, rows), packed, weight, folded, fold=index == 0)
        gemm(packed, folded, take(out, rows), transpose_b=True)


def backward(
    grad_out: Tensor,
    f: Tensor,
    weight: Tensor,
    field_sum: Tensor,
    grad_f: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    """Writes the gradients. `grad_f` is `[B, 1, M]`, since all fields have the gradient of s."""
    (_, fields, dim), units = f.shape, weight.shape[0]
    if dim == 0:
        return
    grad_out, field_sum = batch_outermost(grad_out), field_sum.contiguous()
    width, (block_b, block_m) = packed_width(dim), _choose_blocks(dim)
    folded, partials = weight.new_empty(units, width), None
    chunks = packed_chunks(grad_out, width, f.dtype, values_per_row=fields * dim + units)
    for index, (rows, packed) in enumerate(chunks):
        grad, s, batch = take(grad_out, rows), take(field_sum, rows), packed.shape[0]
        _pack(None, s, packed, weight, folded, fold=grad_f is not None and index == 0)
        splits, weight_programs = 0, 0
        if grad_weight is not None:
            partials = gemm_split_k(grad, packed, partials)
            splits = partials.shape[0]
            if index == len(chunks) - 1:
                weight_programs = cdiv(grad_weight.numel(), BLOCK_WEIGHTS.value)
        grad_s, row_programs = None, 0
        if grad_f is not None:
            gemm(grad, folded, packed)  # The products are overwritten by their gradient.
            grad_s, row_programs = take(grad_f, rows), cdiv(batch, block_b) * cdiv(dim, block_m)
        launch(
            opnn_unpack_kernel, weight_programs + row_programs,
            packed, s, grad_s, partials, grad_weight, batch, splits, weight_programs,
            M=dim, D=units, WIDTH=width, BLOCK_B=block_b, BLOCK_M=block_m, num_warps=NUM_WARPS,
        )  # fmt: skip
