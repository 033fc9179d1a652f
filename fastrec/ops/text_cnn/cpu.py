"""Launchers of csrc/kernels/text_cnn.cpp and text_cnn_backward.cpp."""

from typing import Any

from torch import Tensor

from fastrec.backend import current


def forward(*args: Any) -> None:
    *given, _padding_idx, out, where = args
    current.kernels.text_cnn_forward(*given, out, where)


def backward(grad: Tensor, tokens: Tensor, table: Tensor, weight: Tensor, *rest: Any) -> None:
    _bias, lengths, where, left, right, padding_idx, _, *gradients, _ = rest
    frozen = -1 if padding_idx is None else padding_idx % table.shape[0]
    current.kernels.text_cnn_backward(
        grad, tokens, table, weight, lengths, where, left, right, frozen, *gradients
    )
