"""Launchers of csrc/kernels/pair_kernel, which takes a diagonal kernel as `[1, P, M]`."""

from torch import Tensor

from fastrec.backend import current
from fastrec.ops.pair_kernel.scalars import as_diagonal, diagonal_gradient


def _with_three_axes(kernel: Tensor | None) -> Tensor | None:
    return kernel.unsqueeze(0) if kernel is not None and kernel.dim() == 2 else kernel


def forward(f: Tensor, kernel: Tensor, out: Tensor) -> None:
    current.kernels.pair_kernel_forward(
        "automatic", f, _with_three_axes(as_diagonal(kernel, f)), out
    )


def backward(
    grad_out: Tensor, f: Tensor, kernel: Tensor, grad_f: Tensor | None, grad_kernel: Tensor | None
) -> None:
    with diagonal_gradient(grad_kernel, f) as result:
        current.kernels.pair_kernel_backward(
            "automatic",
            grad_out,
            f,
            _with_three_axes(as_diagonal(kernel, f)),
            grad_f,
            _with_three_axes(result),
        )
