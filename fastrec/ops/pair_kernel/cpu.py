"""Launchers of csrc/kernels/pair_kernel.cpp, which takes a diagonal kernel as `[1, P, M]`."""

from torch import Tensor

from fastrec.backend import current
from fastrec.ops.pair_kernel.scalars import as_diagonal, diagonal_gradient


def _stacked(kernel: Tensor | None) -> Tensor | None:
    return kernel.unsqueeze(0) if kernel is not None and kernel.dim() == 2 else kernel


def forward(f: Tensor, kernel: Tensor, out: Tensor) -> None:
    current.kernels.pair_kernel_forward(f, _stacked(as_diagonal(kernel, f)), out)


def backward(
    grad: Tensor, f: Tensor, kernel: Tensor, df: Tensor | None, dkernel: Tensor | None
) -> None:
    with diagonal_gradient(dkernel, f) as result:
        current.kernels.pair_kernel_backward(
            grad, f, _stacked(as_diagonal(kernel, f)), df, _stacked(result)
        )
