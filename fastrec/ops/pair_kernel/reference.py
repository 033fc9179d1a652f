"""`pair_kernel` in plain PyTorch."""

from torch import Tensor

from fastrec.ops import _pairs


def pair_kernel(f: Tensor, kernel: Tensor) -> Tensor:
    first, second = (f.index_select(1, index) for index in _pairs.indices(f))
    if kernel.dim() == 2:
        return (first * kernel * second).sum(2)
    return ((first.transpose(0, 1) @ kernel.permute(1, 2, 0)).transpose(0, 1) * second).sum(2)
