"""The two ways in which plain PyTorch can multiply large matrices on the CPU."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

Linear = Callable[..., Tensor]  # takes the arguments of `torch.nn.functional.linear`


def conv_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` on a matrix, as a channels-last 1×1 convolution.

    That runs on oneDNN, forward and backward, which on some processors is twice as fast as the MKL
    behind `torch.mm`.
    """
    pixels = x.reshape(1, len(x), 1, x.shape[1]).permute(0, 3, 1, 2)
    out = functional.conv2d(pixels, weight[:, :, None, None], bias)
    return out.permute(0, 2, 3, 1).reshape(len(x), len(weight))


def on_onednn(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Returns the formula with `conv_linear` as its argument `linear`."""

    def through_convolution(*inputs: Tensor) -> Tensor:
        return formula(*inputs, linear=conv_linear)

    return through_convolution
