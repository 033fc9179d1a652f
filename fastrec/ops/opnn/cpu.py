"""Launchers of csrc/kernels/opnn, and the choice of its route."""

import torch
from torch import Tensor

from fastrec.backend import current

MIN_PACKED_ROWS = 48  # from here on, halving the multiplications pays for packing the weights


def prefers_packed(f: Tensor) -> bool:
    batch, _, dim = f.shape
    if dim * dim < 2 * batch:  # the direct route would leave its lanes empty
        return True
    bf16_dot = f.dtype is torch.bfloat16 and current.kernels.has_bfloat16_products
    return batch >= (MIN_PACKED_ROWS // 2 if bf16_dot else MIN_PACKED_ROWS)


def choose_route(f: Tensor) -> str:
    return "packed" if prefers_packed(f) else "direct"


def forward(f: Tensor, weight: Tensor, out: Tensor, field_sum: Tensor) -> None:
    current.kernels.opnn_forward(choose_route(f), f, weight, out, field_sum)


def backward(
    grad_out: Tensor,
    f: Tensor,
    weight: Tensor,
    field_sum: Tensor,
    grad_f: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    current.kernels.opnn_backward(choose_route(f), grad_out, weight, field_sum, grad_f, grad_weight)
