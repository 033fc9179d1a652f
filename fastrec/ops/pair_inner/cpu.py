"""Launchers of `pair_inner` in csrc/kernels/pair_inner.cpp."""

from torch import Tensor

from fastrec.backend import current


def forward(f: Tensor, out: Tensor) -> None:
    current.kernels.pair_inner_forward(f, out)


def backward(grad_out: Tensor, f: Tensor, grad_f: Tensor) -> None:
    current.kernels.pair_inner_backward(grad_out, f, grad_f)
