"""Launchers of csrc/kernels/relu_dropout.cpp."""

from typing import Any

from torch import Tensor

from fastrec.backend import current
from fastrec.ops.relu_dropout.reference import gain, threshold


def forward(*args: Any) -> None:
    x, bias, other, seed, p, out = args
    current.kernels.relu_dropout_forward(x, other, bias, seed, threshold(p), gain(p), out)


def backward(grad: Tensor, out: Tensor, *rest: Any) -> None:
    *_, p, dx, dbias, _, _ = rest
    current.kernels.relu_dropout_backward(grad, out, gain(p), dx, dbias)
