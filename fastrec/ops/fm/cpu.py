"""Launchers of csrc/kernels/fm.cpp."""

from torch import Tensor

from fastrec.backend import current


def forward(f: Tensor, reduce: bool, out: Tensor) -> None:
    current.kernels.fm_forward("automatic", f, reduce, out)


def backward(grad_out: Tensor, f: Tensor, reduce: bool, grad_f: Tensor) -> None:
    current.kernels.fm_backward("automatic", grad_out, f, reduce, grad_f)
