"""Launchers of csrc/kernels/linear.cpp, which leaves a GEMM with few zeros to `torch.mm`."""

import torch
from torch import Tensor

from fastrec.backend import current

INSTRUCTION_SETS = ("avx512", "avx2")  # on the others, torch.mm may have wider vectors than we do
MIN_SIDE = 64  # with fewer rows or columns, too little is left to pay for the masks and copies
MIN_WORK = 2**22  # multiply-adds that pay for the Python of a call
MAX_K = 16384  # a longer running sum loses accuracy, so a longer batch is split along K


def _gemm(a: Tensor, b: Tensor, out: Tensor) -> None:
    """Writes a @ b. The kernel chooses the route by sampling `a`, unless `a` has few rows."""
    if a.shape[0] < MIN_SIDE or current.kernels.linear_gemm("automatic", a, b, out) == "torch_mm":
        torch.mm(a, b, out=out)


def forward(x: Tensor, weight: Tensor, out: Tensor) -> None:
    _gemm(x, weight.T, out)


def backward(
    grad_out: Tensor, x: Tensor, weight: Tensor, grad_x: Tensor | None, grad_weight: Tensor | None
) -> None:
    if grad_x is not None:
        _gemm(grad_out, weight, grad_x)
    if grad_weight is not None:
        _sum_over_batch(grad_out, x, grad_weight)


def _sum_over_batch(grad_out: Tensor, x: Tensor, grad_weight: Tensor) -> None:
    if x.shape[0] <= MAX_K:
        return _gemm(grad_out.T, x, grad_weight)
    grad_weight.zero_()
    partial = torch.empty_like(grad_weight)
    for grad_rows, x_rows in zip(grad_out.split(MAX_K), x.split(MAX_K), strict=True):
        _gemm(grad_rows.T, x_rows, partial)
        grad_weight += partial
