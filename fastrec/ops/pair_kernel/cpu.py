"""Launchers of csrc/kernels/pair_kernel.cpp, which takes a diagonal kernel as `[1, P, M]`."""

from torch import Tensor

from fastrec.backend import current
from fastrec.ops.pair_kernel.scalars import as_diagonal, diagonal_gradient


def _stacked(kernel: Tensor | None) -> Tensor | None:
    return kernel.unsqueeze(0) if kernel is not None and kernel.dim() == 2 else kernel


def forward(f: Tensor, kernel: Tensor, out: Tensor) -> None:
    current.kernels.pair_kernel_forward(f, _stacked(as_diagonal(kernel, f)), out)


def backward(
    grad_out: Tensor, f: Tensor, kernel: Tensor, grad_f: Tensor | None, grad_kernel: Tensor | None
) -> None:
    with diagonal_gradient(grad_kernel, f) as result:
        current.kernels.pair_kernel_backward(
            grad_out, f, _stacked(as_diagonal(kernel, f)), grad_f, _stacked(result)
        )
