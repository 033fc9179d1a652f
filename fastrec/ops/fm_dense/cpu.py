"""Launchers of csrc/kernels/fm_dense."""

from torch import Tensor

from fastrec.backend import current


def forward(
    z: Tensor, v: Tensor, out: Tensor, rest_sum: Tensor | None, largest_index: Tensor | None
) -> None:
    current.kernels.fm_dense_forward(z, v, out, rest_sum, largest_index)


def backward(
    grad_out: Tensor,
    z: Tensor,
    v: Tensor,
    rest_sum: Tensor,
    largest_index: Tensor,
    grad_z: Tensor | None,
    grad_v: Tensor | None,
) -> None:
    current.kernels.fm_dense_backward(
        "automatic", grad_out, z, v, rest_sum, largest_index, grad_z, grad_v
    )
