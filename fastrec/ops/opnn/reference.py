"""`opnn` in plain PyTorch."""

from torch import Tensor


def opnn(f: Tensor, weight: Tensor) -> Tensor:
    s = f.sum(1)
    return (s[:, :, None] * s[:, None, :]).flatten(1) @ weight.flatten(1).T
