"""Launchers of csrc/kernels/ipnn, and the choice of its route."""

import torch
from torch import Tensor

from fastrec.backend import current

PACKING_ROWS = 16  # packing the weights takes as long as this many rows do
MIN_PACKED_DIM = 8  # in fewer dimensions the fields often cancel, and packed sums are recomputed
MAX_FEW_UNITS = 48  # up to here, the few_units route was measured to beat the direct one
MAX_FEW_UNITS_OF_SCALARS = 8  # the same, where each field is a single number


def prefers_packed(f: Tensor, units: int, backward: bool) -> bool:
    """Compares the routes' multiply-adds. The small constants stand for moving data."""
    batch, fields, dim = f.shape
    pairs = fields * (fields + 1) // 2
    direct = batch * dim * (fields + 2) * units
    if f.dtype is torch.bfloat16 and current.kernels.has_bfloat16_products and fields >= 16:
        direct = direct * 3 // 5  # only the direct route uses bf16 dot products
    if backward:
        gemms = 2 * (batch + 2 * PACKING_ROWS) * pairs * units
        gram = (batch + 8) * (4 * pairs + 16 * fields) * dim
        return gemms + gram < 3 * direct
    gemm = (batch + PACKING_ROWS) * (pairs + 8) * units
    gram = (batch + 8) * (pairs + 8 * fields) * dim
    return dim >= MIN_PACKED_DIM and gemm + gram < direct


def choose_route(f: Tensor, units: int, backward: bool) -> str:
    if prefers_packed(f, units, backward):
        return "packed"
    if units > MAX_FEW_UNITS:
        return "direct"
    batch, _, dim = f.shape
    few_units = units <= batch and (dim > 1 or units <= MAX_FEW_UNITS_OF_SCALARS)
    return "few_units" if few_units else "direct"


def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    route = choose_route(f, theta.shape[0], backward=False)
    current.kernels.ipnn_forward(route, f, theta, squared, out)


def backward(
    grad_out: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    squared: bool,
    grad_f: Tensor | None,
    grad_theta: Tensor | None,
) -> None:
    route = choose_route(f, theta.shape[0], backward=True)
    inputs, gradients = (grad_out, f, theta, norm), (grad_f, grad_theta)
    cancelled = current.kernels.ipnn_backward(route, *inputs, *gradients)
    if cancelled:  # the packed route lost digits of grad_theta, so it is repeated in float64
        exact_gradients = _in_float64(gradients)
        current.kernels.ipnn_backward(route, *_in_float64(inputs), *exact_gradients)
        for gradient, exact in zip(gradients, exact_gradients, strict=True):
            if gradient is not None and exact is not None:
                gradient.copy_(exact)


def _in_float64(tensors: tuple[Tensor | None, ...]) -> list[Tensor | None]:
    return [None if x is None else x.double() for x in tensors]
