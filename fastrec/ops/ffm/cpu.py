"""Launchers of csrc/kernels/ffm.cpp, which takes the two axes of fields as one."""

from torch import Tensor

from fastrec.backend import current


def forward(f: Tensor, reduce: str, out: Tensor) -> None:
    current.kernels.ffm_forward("automatic", f.flatten(1, 2), f.shape[1], out.dim(), out)


def backward(grad_out: Tensor, f: Tensor, reduce: str, grad_f: Tensor) -> None:
    current.kernels.ffm_backward(
        "automatic", grad_out, f.flatten(1, 2), f.shape[1], grad_out.dim(), grad_f.flatten(1, 2)
    )
