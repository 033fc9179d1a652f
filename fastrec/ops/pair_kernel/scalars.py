"""A number for each pair, as the diagonal that the kernels take."""

import contextlib
from collections.abc import Iterator

from torch import Tensor

from fastrec.ops._checks import accumulator


def as_diagonal(kernel: Tensor, f: Tensor) -> Tensor:
    return kernel.expand(-1, f.shape[2]) if kernel.shape[1:] == (1,) else kernel


@contextlib.contextmanager
def diagonal_gradient(dkernel: Tensor | None, f: Tensor) -> Iterator[Tensor | None]:
    """Where a kernel writes `dkernel`. A number's is summed from the diagonal's, unrounded."""
    if dkernel is None or dkernel.shape[-1] == f.shape[2]:
        yield dkernel
        return
    wide = dkernel.new_empty(dkernel.shape[0], f.shape[2], dtype=accumulator(f))
    yield wide
    dkernel.copy_(wide.sum(1, keepdim=True))
