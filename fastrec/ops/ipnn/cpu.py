"""Launchers of csrc/kernels/ipnn.cpp, which choose its route by counting multiply-adds."""

import torch
from torch import Tensor

from fastrec.backend import current

PACKING_ROWS = 16  # packing the weights takes as long as this many rows do
MIN_PACKED_DIM = 8  # in fewer dimensions fields often cancel, and packed results are redone


def prefers_packed(f: Tensor, units: int, backward: bool) -> bool:
    batch, fields, dim = f.shape
    pairs = fields * (fields + 1) // 2
    direct = batch * dim * (fields + 2) * units
    if f.dtype is torch.bfloat16 and current.kernels.has_bfloat16_products and fields >= 16:
        direct = direct * 3 // 5
    if backward:
        packed = 2 * (batch + 2 * PACKING_ROWS) * pairs * units
        return packed + (batch + 8) * (4 * pairs + 16 * fields) * dim < 3 * direct
    packed = (batch + PACKING_ROWS) * (pairs + 8) * units
    return dim >= MIN_PACKED_DIM and packed + (batch + 8) * (pairs + 8 * fields) * dim < direct


def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    current.kernels.ipnn_forward(prefers_packed(f, theta.shape[0], False), f, theta, squared, out)


def backward(
    grad_out: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    squared: bool,
    grad_f: Tensor | None,
    grad_theta: Tensor | None,
) -> None:
    packed = prefers_packed(f, theta.shape[0], True)
    inputs, gradients = (grad_out, f, theta, norm), (grad_f, grad_theta)
    cancelled = current.kernels.ipnn_backward(packed, *inputs, *gradients)
    if cancelled:
        wide_gradients = _in_float64(gradients)
        current.kernels.ipnn_backward(packed, *_in_float64(inputs), *wide_gradients)
        for gradient, wide in zip(gradients, wide_gradients, strict=True):
            if gradient is not None and wide is not None:
                gradient.copy_(wide)


def _in_float64(tensors: tuple[Tensor | None, ...]) -> list[Tensor | None]:
    return [None if x is None else x.double() for x in tensors]
