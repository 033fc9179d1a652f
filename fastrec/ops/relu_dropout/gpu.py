"""`relu_dropout` in Triton, with the hash of reference.py."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import add_parts, block, cdiv, kernel, launch, load_tile, span, store_tile
from fastrec.ops._triton.replay import replayed, scratch
from fastrec.ops.relu_dropout.reference import dropout_scale, keep_threshold

ROWS, UNITS = 32, 64
STEPS = tl.constexpr(4)  # blocks of rows in one part of the bias's gradient


@triton.jit
def _mix(bits):
    bits = (bits ^ (bits >> 16)) * tl.cast(0x85EBCA6B, tl.uint32)
    bits = (bits ^ (bits >> 13)) * tl.cast(0xC2B2AE35, tl.uint32)
    return bits ^ (bits >> 16)


@triton.jit(do_not_specialize=["batch", "least"])
def _forward(
    x, strides, other, other_strides, bias, seed, least, scale, out, batch,
    D: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr,
):  # fmt: skip
    b = span(tl.program_id(0) // triton.cdiv(D, UNITS), ROWS)
    d = span(tl.program_id(0) % triton.cdiv(D, UNITS), UNITS)
    z = load_tile(x, b, d, batch, D, strides).to(tl.float32)
    if bias is not None:
        z += tl.load(bias + d, d < D, other=0.0).to(tl.float32)[None, :]
    if other is not None:
        z += load_tile(other, b, d, batch, D, other_strides).to(tl.float32)
    z = tl.where(z < 0, 0.0, z)
    if seed is not None:
        key = tl.load(seed)
        row_keys = _mix(_mix((key + b).to(tl.uint32)) ^ (key >> 32).to(tl.uint32))
        bits = _mix(row_keys[:, None] ^ (d * 0x9E3779B9).to(tl.uint32)[None, :])
        z *= tl.where((bits >> 1).to(tl.int32) >= least, scale, 0.0)
    store_tile(out, b, d, batch, D, z)


@kernel
def _backward(
    grad, grad_strides, out, strides, scale, dx, sums, batch,
    D: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr,
):  # fmt: skip
    part = tl.program_id(0).to(tl.int64) // triton.cdiv(D, UNITS)
    d = span(tl.program_id(0) % triton.cdiv(D, UNITS), UNITS)
    total = tl.zeros((ROWS, UNITS), tl.float32)
    for step in range(STEPS):
        b = span(part * STEPS + step, ROWS)
        slope = scale * load_tile(grad, b, d, batch, D, grad_strides).to(tl.float32)
        passed = tl.where(load_tile(out, b, d, batch, D, strides).to(tl.float32) <= 0, 0.0, slope)
        if dx is not None:
            store_tile(dx, b, d, batch, D, passed)
        total += passed
    if sums is not None:
        tl.store(sums + part * D + d, tl.sum(total, 0), d < D)


@replayed
def forward(
    x: Tensor, bias: Tensor | None, other: Tensor | None, seed: Tensor | None, p: float, out: Tensor
) -> None:
    (batch, units), tile = x.shape, block(x.shape[1], UNITS, least=1)
    launch(
        _forward, cdiv(batch, ROWS) * cdiv(units, tile),
        x, x.stride(), other, (0, 0) if other is None else other.stride(),
        bias if bias is None else bias.contiguous(), seed, keep_threshold(p), dropout_scale(p), out,
        batch, units, ROWS, tile,
    )  # fmt: skip


@replayed
def backward(
    grad_out: Tensor,
    out: Tensor,
    bias: Tensor | None,
    p: float,
    grad_x: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    (batch, units), tile = out.shape, block(out.shape[1], UNITS, least=1)
    parts = cdiv(batch, ROWS * STEPS.value)
    sums = None if grad_bias is None else scratch(out, (parts, units), torch.float32)
    launch(
        _backward, parts * cdiv(units, tile),
        grad_out, grad_out.stride(), out, out.stride(), dropout_scale(p), grad_x, sums,
        batch, units, ROWS, tile,
    )  # fmt: skip
    if sums is not None and grad_bias is not None:
        add_parts(sums, grad_bias)
