"""Launchers of csrc/kernels/ipnn, and the choice of its route."""

import torch
from torch import Tensor

from fastrec.backend import current

# The cost model counts multiply-adds. These constants stand for the time spent moving data.
PACKING_ROWS = 16  # Packing the weights takes as long as this many rows do.
GRAM_SETUP_ROWS = 8  # The Gram matrices have a fixed cost of about this many rows.
MOVE_COST = 8  # This is the cost of transposing a field's value, or of finishing a packed sum.
# Only the direct route uses bf16 dot products. They pay from this many fields on.
MIN_BF16_FIELDS = 16
# In fewer dimensions the fields often cancel, and the forward pass then recomputes its packed sums.
MIN_PACKED_DIM = 8
MAX_FEW_UNITS = 48  # Up to here, the few_units route was measured to beat the direct one.
MAX_FEW_UNITS_OF_SCALARS = 8  # The same, where each field is a single number.


def prefers_packed(f: Tensor, units: int, backward: bool) -> bool:
    """Compares the costs of the packed and the direct route. The two passes may differ."""
    batch, fields, dim = f.shape
    pairs = fields * (fields + 1) // 2
    direct = batch * dim * (fields + 2) * units  # a projection, and its square
    if (
        f.dtype is torch.bfloat16
        and current.kernels.has_bfloat16_products
        and fields >= MIN_BF16_FIELDS
    ):
        direct = direct * 3 // 5
    if backward:  # The direct route has three GEMMs here, and the packed one two.
        gemms = 2 * (batch + 2 * PACKING_ROWS) * pairs * units
        gram = (batch + GRAM_SETUP_ROWS) * (4 * pairs + 2 * MOVE_COST * fields) * dim
        return gemms + gram < 3 * direct
    gemm = (batch + PACKING_ROWS) * (pairs + MOVE_COST) * units
    gram = (batch + GRAM_SETUP_ROWS) * (pairs + MOVE_COST * fields) * dim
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
