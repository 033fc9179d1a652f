"""Launchers of csrc/kernels/pair_inner.cpp."""

from torch import Tensor

from fastrec.backend import current


def forward(f: Tensor, out: Tensor) -> None:
    current.kernels.pair_inner_forward("automatic", f, out)


def backward(grad_out: Tensor, f: Tensor, grad_f: Tensor) -> None:
    current.kernels.pair_inner_backward("automatic", grad_out, f, grad_f)
