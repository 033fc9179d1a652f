"""Launchers of csrc/kernels/relu_dropout.cpp."""

from torch import Tensor

from fastrec.backend import current
from fastrec.ops.relu_dropout.reference import dropout_scale, keep_threshold


def forward(
    x: Tensor, bias: Tensor | None, other: Tensor | None, seed: Tensor | None, p: float, out: Tensor
) -> None:
    threshold, scale = keep_threshold(p), dropout_scale(p)
    current.kernels.relu_dropout_forward(x, other, bias, seed, threshold, scale, out)


def backward(
    grad_out: Tensor,
    out: Tensor,
    bias: Tensor | None,
    p: float,
    grad_x: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    current.kernels.relu_dropout_backward(grad_out, out, dropout_scale(p), grad_x, grad_bias)
