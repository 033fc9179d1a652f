"""`ipnn` in Triton: the choice of route, by the model's sizes.

A unit costs N M multiply-adds directly, and N (N + 1) / 2 from the fields' inner products.
"""

import torch
from torch import Tensor

from fastrec.ops._triton import by_rows
from fastrec.ops._triton.replay import replayed
from fastrec.ops.ipnn import gpu_backward, gpu_forward, gpu_packed


def prefers_packed(f: Tensor, squared: bool, backward: bool) -> bool:
    """In half types, only the square's gradients are as exact that way as PyTorch's."""
    (_, fields, dim), full = f.shape, f.dtype == torch.float32
    if backward:  # where the direct route has four products, and the packed one two
        return (full or squared) and fields <= 6 * dim
    return full and dim >= max(32, 2 * fields)


@replayed
def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    route = gpu_packed if prefers_packed(f, squared, False) else gpu_forward
    route.forward(by_rows(f), theta, squared, out)


@replayed
def backward(
    grad_out: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    squared: bool,
    grad_f: Tensor | None,
    grad_theta: Tensor | None,
) -> None:
    route = gpu_packed if prefers_packed(f, squared, True) else gpu_backward
    norm = None if norm is None else norm.contiguous()
    route.backward(by_rows(grad_out), by_rows(f), theta, norm, grad_f, grad_theta)
