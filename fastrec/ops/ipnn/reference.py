"""`ipnn` in plain PyTorch."""

import torch
from torch import Tensor


def ipnn(f: Tensor, theta: Tensor, squared: bool = True) -> Tensor:
    squares = (f.transpose(1, 2) @ theta.T).square().sum(1)
    if squared:
        return squares
    zero = squares == 0  # Zeros are kept away from the root, whose gradient there is infinite.
    return torch.where(zero, 0, torch.where(zero, 1, squares).sqrt())
