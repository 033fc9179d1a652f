"""Launchers of csrc/kernels/linear.cpp."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastrec.backend import current
from fastrec.ops.relu_dropout import cpu as relu_dropout
from fastrec.ops.relu_dropout.reference import dropout_scale, keep_threshold

INSTRUCTION_SETS = ("avx512", "avx2")  # on the others, torch.mm may have wider vectors than we do


class MinSizes(NamedTuple):
    """Below any of these, torch's GEMM and a further pass were measured to be faster."""

    rows: int  # that pay for packing the weight
    units: int  # that fill enough vector lanes
    work: int  # multiply-adds that pay for the Python of a call


MIN_FLOAT32 = MinSizes(rows=32, units=16, work=2**22)
MIN_HALF = MinSizes(rows=8, units=2, work=2**17)  # torch's own are slower in these types


def has_own_gemm(dtype: torch.dtype) -> bool:
    """Whether ours is the faster GEMM. torch's is the way to float64, and to AMX's matrix units."""
    return dtype != torch.float64 and not (dtype == torch.bfloat16 and current.kernels.has_amx)


def _takes_own_gemm(a: Tensor, b: Tensor) -> bool:
    return has_own_gemm(a.dtype) and a.numel() > 0 and b.numel() > 0


def _matmul(a: Tensor, b: Tensor, out: Tensor) -> None:
    if _takes_own_gemm(a, b):
        current.kernels.matmul("automatic", a, b, current.kernels.has_bfloat16_products, out)
    else:
        torch.mm(a, b, out=out)


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    other: Tensor | None,
    seed: Tensor | None,
    p: float,
    relu: bool,
    out: Tensor,
) -> None:
    if _takes_own_gemm(x, weight):
        dropout = seed, keep_threshold(p), dropout_scale(p)
        bf16_dot = current.kernels.has_bfloat16_products
        current.kernels.linear_forward(
            "automatic", x, weight, bias, other, relu, *dropout, bf16_dot, out
        )
        return
    if bias is None:
        torch.mm(x, weight.T, out=out)
    else:
        torch.addmm(bias.to(x.dtype), x, weight.T, out=out)
    if relu:
        relu_dropout.forward(out, None, other, seed, p, out)
    elif other is not None:
        out += other


def backward(
    grad_out: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    active: Tensor | None,
    p: float,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
    grad_other: Tensor | None,
) -> None:
    grad_sum = grad_out
    if active is not None:
        grad_sum = active.new_empty(active.shape) if grad_other is None else grad_other
        relu_dropout.backward(grad_out, active, bias, p, grad_sum, grad_bias)
    elif grad_bias is not None:
        torch.sum(grad_out, 0, dtype=grad_bias.dtype, out=grad_bias)
    if grad_x is not None:
        _matmul(grad_sum, weight, grad_x)
    if grad_weight is not None:
        _matmul(grad_sum.T, x, grad_weight)
