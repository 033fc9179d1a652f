"""Launchers of `pair_product` in csrc/kernels/ffm.cpp."""

from torch import Tensor

from fastrec.backend import current


def forward(f: Tensor, out: Tensor) -> None:
    current.kernels.pair_product_forward(f, out)


def backward(grad_out: Tensor, f: Tensor, grad_f: Tensor) -> None:
    current.kernels.pair_product_backward(grad_out, f, grad_f)
