"""`linear` in plain PyTorch."""

from torch import Tensor


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.T
