"""Launchers of csrc/kernels/opnn.cpp."""

import torch
from torch import Tensor

from fastrec.backend import current

MIN_PACKED_ROWS = 48  # from here on, halving the products pays for packing the weights


def prefers_packed(f: Tensor) -> bool:
    batch, _, dim = f.shape
    halved = f.dtype is torch.bfloat16 and current.kernels.has_bfloat16_products
    short = dim * dim < 2 * batch  # the direct route would leave its lanes empty
    return short or batch >= (MIN_PACKED_ROWS // 2 if halved else MIN_PACKED_ROWS)


def forward(f: Tensor, weight: Tensor, out: Tensor, field_sum: Tensor) -> None:
    current.kernels.opnn_forward(prefers_packed(f), f, weight, out, field_sum)


def backward(
    grad_out: Tensor,
    f: Tensor,
    weight: Tensor,
    field_sum: Tensor,
    grad_f: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    current.kernels.opnn_backward(
        prefers_packed(f), grad_out, weight, field_sum, grad_f, grad_weight
    )
