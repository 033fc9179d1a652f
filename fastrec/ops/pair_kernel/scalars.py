"""Presents a kernel of one scalar for each pair, `[P, 1]`, as the diagonal one `[P, M]`."""

import contextlib
from collections.abc import Iterator

from torch import Tensor

from fastrec.ops._core.checks import accumulation_dtype


def as_diagonal(kernel: Tensor, f: Tensor) -> Tensor:
    """Expands a scalar kernel without a copy, and returns any other as it is."""
    return kernel.expand(-1, f.shape[2]) if kernel.shape[1:] == (1,) else kernel


@contextlib.contextmanager
def diagonal_gradient(grad_kernel: Tensor | None, f: Tensor) -> Iterator[Tensor | None]:
    """Yields the tensor that a launcher should write the kernel's gradient to.

    For a scalar kernel that is an unrounded diagonal, which is then summed into `grad_kernel`.
    """
    if grad_kernel is None or grad_kernel.shape[-1] == f.shape[2]:
        yield grad_kernel
        return
    diagonal = grad_kernel.new_empty(len(grad_kernel), f.shape[2], dtype=accumulation_dtype(f))
    yield diagonal
    grad_kernel.copy_(diagonal.sum(1, keepdim=True))
