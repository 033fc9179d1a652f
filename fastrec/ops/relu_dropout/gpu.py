"""`relu_dropout` in Triton. It drops the values that the hash in reference.py drops."""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.split_k import allocate_partials, reduce_partials
from fastrec.ops._triton.strides import batch_outermost, contiguous_or_none
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile, store_tile
from fastrec.ops.relu_dropout.reference import dropout_scale, keep_threshold

BLOCK_B = 32
MAX_BLOCK_D = 64
BLOCKS_PER_SPLIT = tl.constexpr(4)  # blocks of rows in one partial of the bias's gradient


@triton.jit
def _mix(bits):
    """Applies MurmurHash3's finalizer."""
    bits = (bits ^ (bits >> 16)) * tl.cast(0x85EBCA6B, tl.uint32)
    bits = (bits ^ (bits >> 13)) * tl.cast(0xC2B2AE35, tl.uint32)
    return bits ^ (bits >> 16)


@triton.jit(do_not_specialize=["batch", "threshold"])
def relu_dropout_forward_kernel(
    x, other, bias, seed, threshold, scale, out, batch,
    X_STRIDES: tl.constexpr, OTHER_STRIDES: tl.constexpr,
    D: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """out = dropout(relu(x + bias + other)), with x, other and out [B, D] and bias [D].

    A program computes one tile. A value's hash depends on the seed, b and d alone, so the tiling
    does not change which values are dropped.
    """
    b = block_range(tl.program_id(0) // triton.cdiv(D, BLOCK_D), BLOCK_B)
    d = block_range(tl.program_id(0) % triton.cdiv(D, BLOCK_D), BLOCK_D)
    z = load_tile(x, b, d, batch, D, X_STRIDES).to(tl.float32)
    if bias is not None:
        z += tl.load(bias + d, d < D, other=0.0).to(tl.float32)[None, :]
    if other is not None:
        z += load_tile(other, b, d, batch, D, OTHER_STRIDES).to(tl.float32)
    z = tl.where(z < 0, 0.0, z)
    if seed is not None:
        key = tl.load(seed)
        row_keys = _mix(_mix((key + b).to(tl.uint32)) ^ (key >> 32).to(tl.uint32))
        hashes = _mix(row_keys[:, None] ^ (d * 0x9E3779B9).to(tl.uint32)[None, :])
        z *= tl.where((hashes >> 1).to(tl.int32) >= threshold, scale, 0.0)
    store_tile(out, b, d, batch, D, z)


@triton.jit(do_not_specialize=["batch"])
def relu_dropout_backward_kernel(
    grad_out, out, scale, grad_x, grad_bias_partials, batch, GRAD_STRIDES: tl.constexpr,
    D: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """grad_x = scale grad_out where out > 0, and grad_bias = Σ_b grad_x, with out [B, D].

    A program computes one split of the batch for a block of units. It writes its column sums to
    `grad_bias_partials` [splits, D], so that `grad_x` need not be read again.
    """
    split = tl.program_id(0).to(tl.int64) // triton.cdiv(D, BLOCK_D)
    d = block_range(tl.program_id(0) % triton.cdiv(D, BLOCK_D), BLOCK_D)
    acc = tl.zeros((BLOCK_B, BLOCK_D), tl.float32)
    for step in range(BLOCKS_PER_SPLIT):
        b = block_range(split * BLOCKS_PER_SPLIT + step, BLOCK_B)
        grad = scale * load_tile(grad_out, b, d, batch, D, GRAD_STRIDES).to(tl.float32)
        grad = tl.where(load_tile(out, b, d, batch, D, (D, 1)).to(tl.float32) <= 0, 0.0, grad)
        if grad_x is not None:
            store_tile(grad_x, b, d, batch, D, grad)
        acc += grad
    if grad_bias_partials is not None:
        tl.store(grad_bias_partials + split * D + d, tl.sum(acc, 0), d < D)


def forward(
    x: Tensor, bias: Tensor | None, other: Tensor | None, seed: Tensor | None, p: float, out: Tensor
) -> None:
    batch, units = x.shape
    block_d = block_size(units, MAX_BLOCK_D, at_least=1)
    x, other = batch_outermost(x), None if other is None else batch_outermost(other)
    launch(
        relu_dropout_forward_kernel, cdiv(batch, BLOCK_B) * cdiv(units, block_d),
        x, other, contiguous_or_none(bias), seed, keep_threshold(p), dropout_scale(p), out, batch,
        X_STRIDES=x.stride(), OTHER_STRIDES=None if other is None else other.stride(),
        D=units, BLOCK_B=BLOCK_B, BLOCK_D=block_d,
    )  # fmt: skip


def backward(
    grad_out: Tensor,
    out: Tensor,
    bias: Tensor | None,
    p: float,
    grad_x: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    grad_out = batch_outermost(grad_out)
    batch, units = out.shape
    block_d = block_size(units, MAX_BLOCK_D, at_least=1)
    splits = cdiv(batch, BLOCK_B * BLOCKS_PER_SPLIT.value)
    partials = None if grad_bias is None else allocate_partials(grad_bias, splits)
    launch(
        relu_dropout_backward_kernel, splits * cdiv(units, block_d),
        grad_out, out.contiguous(), dropout_scale(p), grad_x, partials, batch,
        GRAD_STRIDES=grad_out.stride(), D=units, BLOCK_B=BLOCK_B, BLOCK_D=block_d,
    )  # fmt: skip
    if partials is not None and grad_bias is not None:
        reduce_partials(partials, grad_bias)
