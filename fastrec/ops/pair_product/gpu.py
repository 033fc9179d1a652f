"""`pair_product` in Triton. It is `ffm` with one embedding for all of a field's partners."""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.pairs import pair_index
from fastrec.ops._triton.strides import batch_outermost
from fastrec.ops._triton.tiles import block_range, cdiv
from fastrec.ops.ffm import gpu as ffm


@triton.jit(do_not_specialize=["batch"])
def pair_product_backward_kernel(
    grad_out, f, grad_f, batch, GRAD_STRIDES: tl.constexpr, F_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """grad_f[b, i, m] = Σ over j ≠ i of grad_out[b, (i, j), m] f[b, j, m], with f [B, N, M].

    A program computes one tile of `grad_f` and loops over the partners, so it needs no atomics.
    """
    tile = tl.program_id(0) // triton.cdiv(N, BLOCK_N)
    i = block_range(tl.program_id(0) % triton.cdiv(N, BLOCK_N), BLOCK_N)[None, :, None]
    m = block_range(tile % triton.cdiv(M, BLOCK_M), BLOCK_M)[None, None, :]
    b = block_range(tile // triton.cdiv(M, BLOCK_M), BLOCK_B)[:, None, None]
    mask = (b < batch) & (i < N) & (m < M)
    narrow_i = i.to(tl.int32) if N < 2**15 else i  # `pair_index` is cheaper in int32.
    acc = tl.zeros((BLOCK_B, BLOCK_N, BLOCK_M), tl.float32)
    for step in tl.range(N - 1, loop_unroll_factor=4):
        j = step + (step >= narrow_i).to(narrow_i.dtype)  # This skips j = i.
        p = pair_index(narrow_i, j, N).to(tl.int64)
        grad_ptrs = grad_out + b * GRAD_STRIDES[0] + p * GRAD_STRIDES[1] + m * GRAD_STRIDES[2]
        grad = tl.load(grad_ptrs, mask, other=0.0)
        f_ptrs = f + b * F_STRIDES[0] + j.to(tl.int64) * F_STRIDES[1] + m * F_STRIDES[2]
        f_j = tl.load(f_ptrs, mask, other=0.0)
        acc += grad.to(tl.float32) * f_j.to(tl.float32)
    tl.store(grad_f + (b * N + i) * M + m, acc, mask)


def forward(f: Tensor, out: Tensor) -> None:
    f = batch_outermost(f)
    b_stride, i_stride, m_stride = f.stride()
    ffm.multiply_pairs(f, (b_stride, i_stride, 0, m_stride), out)


def backward(grad_out: Tensor, f: Tensor, grad_f: Tensor) -> None:
    grad_out, f = batch_outermost(grad_out), batch_outermost(f)
    batch, fields, dim = f.shape
    blocks = ffm.choose_blocks(fields, dim)
    programs = cdiv(batch, blocks.b) * cdiv(fields, blocks.p) * cdiv(dim, blocks.m)
    launch(
        pair_product_backward_kernel, programs, grad_out, f, grad_f, batch,
        GRAD_STRIDES=grad_out.stride(), F_STRIDES=f.stride(), N=fields, M=dim,
        BLOCK_B=blocks.b, BLOCK_N=blocks.p, BLOCK_M=blocks.m, num_warps=ffm.NUM_WARPS,
    )  # fmt: skip
