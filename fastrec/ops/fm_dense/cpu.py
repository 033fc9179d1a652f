"""Launchers of csrc/kernels/fm_dense.cpp."""

from torch import Tensor

from fastrec.backend import current


def forward(*tensors: Tensor) -> None:
    current.kernels.fm_dense_forward(*tensors)


def backward(*tensors: Tensor | None) -> None:
    current.kernels.fm_dense_backward(*tensors)
