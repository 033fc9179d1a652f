"""Launchers of csrc/kernels/text_cnn."""

from torch import Tensor

from fastrec.backend import current


def forward(
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    pad_left: int,
    pad_right: int,
    padding_idx: int | None,
    out: Tensor,
    argmax: Tensor | None,
) -> None:
    current.kernels.text_cnn_forward(
        tokens, table, weight, bias, lengths, pad_left, pad_right, out, argmax
    )


def backward(
    grad_out: Tensor,
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    argmax: Tensor,
    pad_left: int,
    pad_right: int,
    padding_idx: int | None,
    grad_table: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    padding_row = -1 if padding_idx is None else padding_idx % table.shape[0]
    current.kernels.text_cnn_backward(
        grad_out, tokens, table, weight, lengths, argmax, pad_left, pad_right, padding_row,
        grad_table, grad_weight, grad_bias,
    )  # fmt: skip
