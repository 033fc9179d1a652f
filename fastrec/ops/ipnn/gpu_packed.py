"""`ipnn` on the packed route, through the N (N + 1) / 2 inner products of the fields.

Let G [B, P] hold the triangle of each row's f fᵀ, and W [D, P] that of each unit's theta thetaᵀ.
The squared norms are G @ Wᵀ, the gradient of G is grad @ W, and that of W is gradᵀ @ G. These are
plain GEMMs, whose cost does not grow with M. The result and the gradients lose digits where
the fields cancel, so such tiles are found and recomputed as on the direct route.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.chunks import packed_chunks, packed_width, take
from fastrec.ops._triton.dot import dot_precision
from fastrec.ops._triton.gemm import gemm, gemm_split_k
from fastrec.ops._triton.gram import gram_backward, gram_forward
from fastrec.ops._triton.launcher import INTERPRETED, launch
from fastrec.ops._triton.split_k import reduce_partials
from fastrec.ops._triton.tiles import block_range, cdiv, load_tile, store_tile
from fastrec.ops.ipnn import gpu_cancellation
from fastrec.ops.ipnn.gpu_cancellation import MAX_CANCELLATION
from fastrec.ops.ipnn.gpu_direct_forward import choose_blocks, forward_blocks

CHECKED_ROWS = tl.constexpr(64)  # rows that are accepted or recomputed together
# The test for cancellation needs few digits. The interpreter gets bfloat16 arithmetic wrong.
CHECK_DTYPE = tl.constexpr(tl.float32 if INTERPRETED else tl.bfloat16)
GRAD_BLOCK_B = 16
GRAD_BLOCK_D = 64


@triton.jit(do_not_specialize=["batch"])
def ipnn_packed_epilogue_kernel(
    grams, f, theta, out, batch,
    WIDTH: tl.constexpr, F_STRIDES: tl.constexpr, THETA_STRIDES: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, SQUARED: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, TAIL_N: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Checks the squared norms in `out` [B, D], and takes their roots unless SQUARED.

    A program compares one tile with its diagonal part, Σᵢ theta[d, i]² ⟨fᵢ, fᵢ⟩. If a value has
    cancelled or is non-finite, it recomputes the tile directly, so the host need not be asked.
    """
    b_block = tl.program_id(0) // triton.cdiv(D, BLOCK_D)
    b = block_range(b_block, CHECKED_ROWS)
    d = block_range(tl.program_id(0) % triton.cdiv(D, BLOCK_D), BLOCK_D)
    diagonal_part = tl.zeros((CHECKED_ROWS, BLOCK_D), tl.float32)
    for i_block in range(triton.cdiv(N, 16)):
        i = block_range(i_block, 16)
        diagonal = tl.where(i < N, i * (2 * N + 1 - i) // 2, WIDTH)  # the index of the pair (i, i)
        f_squared = load_tile(grams, b, diagonal, batch, WIDTH, (WIDTH, 1))
        theta_tile = load_tile(theta, i, d, N, D, (THETA_STRIDES[1], THETA_STRIDES[0]))
        diagonal_part = tl.dot(
            f_squared.to(CHECK_DTYPE), (theta_tile * theta_tile).to(CHECK_DTYPE), diagonal_part
        )
    result = load_tile(out, b, d, batch, D, (D, 1))
    valid = (result * MAX_CANCELLATION >= diagonal_part) & (result < float("inf"))
    if tl.min(valid.to(tl.int32)) == 0:
        first_block = b_block * (CHECKED_ROWS // BLOCK_B)
        end_block = tl.minimum(first_block + CHECKED_ROWS // BLOCK_B, tl.cdiv(batch, BLOCK_B))
        forward_blocks(
            f, theta, out, batch, d, first_block, end_block, 1, F_STRIDES, THETA_STRIDES,
            N, M, D, SQUARED, BLOCK_B, BLOCK_M, BLOCK_N, TAIL_N, PRECISION,
        )  # fmt: skip
    elif not SQUARED:
        store_tile(out, b, d, batch, D, tl.sqrt_rn(result))


@triton.jit(do_not_specialize=["batch"])
def ipnn_grad_squared_kernel(
    grad_out, norm, grad_squared, batch,
    GRAD_STRIDES: tl.constexpr, D: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """grad_squared = grad_out / (2 norm), or 0 where the norm is 0, for one tile of [B, D]."""
    b = block_range(tl.program_id(0) // tl.cdiv(D, BLOCK_D), BLOCK_B)
    d = block_range(tl.program_id(0) % tl.cdiv(D, BLOCK_D), BLOCK_D)
    norm_tile = load_tile(norm, b, d, batch, D, (D, 1)).to(tl.float32)
    grad = load_tile(grad_out, b, d, batch, D, GRAD_STRIDES).to(tl.float32)
    store_tile(grad_squared, b, d, batch, D, tl.where(norm_tile == 0, 0.0, grad / (2 * norm_tile)))


def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    """Computes the result, in float32 only."""
    (_, fields, dim), units = f.shape, theta.shape[0]
    width, blocks = packed_width(fields), choose_blocks(f, units)
    weights = f.new_empty(units, width)
    gram_forward(theta, weights, diagonal=True, doubled=True)
    for rows, grams in packed_chunks(f, width, f.dtype, values_per_row=fields * dim + units):
        f_chunk, out_chunk, batch = take(f, rows), take(out, rows), grams.shape[0]
        gram_forward(f_chunk, grams, diagonal=True)
        gemm(grams, weights, out_chunk, transpose_b=True)
        launch(
            ipnn_packed_epilogue_kernel, cdiv(batch, CHECKED_ROWS.value) * cdiv(units, blocks.d),
            grams, f_chunk, theta, out_chunk, batch,
            WIDTH=width, F_STRIDES=f.stride(), THETA_STRIDES=theta.stride(),
            N=fields, M=dim, D=units, SQUARED=squared, BLOCK_D=blocks.d, BLOCK_B=blocks.b,
            BLOCK_M=blocks.m, BLOCK_N=blocks.n, TAIL_N=blocks.tail_n,
            PRECISION=dot_precision(), num_stages=1,
        )  # fmt: skip


def backward(
    grad_out: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    grad_f: Tensor | None,
    grad_theta: Tensor | None,
) -> None:
    (_, fields, dim), units = f.shape, theta.shape[0]
    width = packed_width(fields)
    dtype = torch.float32 if f.dtype == torch.float16 else f.dtype  # Squares need the range.
    # Scratch may take as many bytes as `f` and `grad_out` do, and `grad` counts towards that.
    if norm is None:
        grad, values_per_row = grad_out, fields * dim + units
    else:
        grad, values_per_row = _grad_squared(grad_out, norm, dtype), fields * dim
    chunks = packed_chunks(grad, width, dtype, values_per_row * f.element_size() // dtype.itemsize)

    # The test for cancellation needs the Gram matrices, even if theta's gradient is not wanted.
    _, first_grams = chunks[0]
    gram_partials = gpu_cancellation.allocate_gram_partials(len(chunks), first_grams)
    partials = None
    for index, (rows, grams) in enumerate(chunks):
        gram_forward(take(f, rows), grams, diagonal=True)
        gpu_cancellation.sum_grams(grams, fields, gram_partials[index])
        if grad_theta is not None:
            partials = gemm_split_k(take(grad, rows), grams, partials, spare=grad_f)

    if grad_theta is not None:
        assert partials is not None  # There is always a chunk.
        grad_weights = f.new_empty(units, width, dtype=torch.float32)
        reduce_partials(partials, grad_weights)
        gram_backward(grad_weights, theta, grad_theta, diagonal=True)

    if grad_f is not None:
        # W rounded to bfloat16 would make `grad_f` a little less accurate than PyTorch's, so it is
        # kept as a high and a low part.
        shape = (2, units, width) if dtype == torch.bfloat16 else (units, width)
        weights = f.new_empty(shape, dtype=dtype)
        gram_forward(theta, weights, diagonal=True)
        for rows, grad_grams in chunks:
            gemm(take(grad, rows), weights, grad_grams)
            gram_backward(grad_grams, take(f, rows), take(grad_f, rows), diagonal=True)

    gpu_cancellation.recompute_cancelled(
        gram_partials, grad_out, f, theta, norm, grad_f, grad_theta
    )


def _grad_squared(grad_out: Tensor, norm: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns the gradient of the squared norm, given that of the norm."""
    batch, units = norm.shape
    grad_squared = norm.new_empty(batch, units, dtype=dtype)
    launch(
        ipnn_grad_squared_kernel, cdiv(batch, GRAD_BLOCK_B) * cdiv(units, GRAD_BLOCK_D),
        grad_out, norm, grad_squared, batch,
        GRAD_STRIDES=grad_out.stride(), D=units, BLOCK_B=GRAD_BLOCK_B, BLOCK_D=GRAD_BLOCK_D,
    )  # fmt: skip
    return grad_squared
