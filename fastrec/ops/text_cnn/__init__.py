"""DeepCoNN's text encoder: look-up, convolution, ReLU and max-pool in one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrec.ops._checks import expect_alike, expect_device, expect_ids, expect_tensor
from fastrec.ops._operation import Operation, autocast_to, needs_plain_torch
from fastrec.ops.text_cnn import reference


class _TextCnn(Operation):
    name = "text_cnn"
    inputs = ("tokens", "table", "weight", "bias?", "lengths?")
    options = ("int left", "int right", "int? padding_idx")
    saved = ("where",)  # the winning position for each row and filter, or -1
    result_count = 2
    leader = 2
    reference = staticmethod(reference.padded_text_cnn)

    def autocast(self, tokens: Tensor, table: Tensor, *rest: Any) -> tuple[Any, ...]:
        return (tokens, table, *map(autocast_to, rest))  # the table is far too large to cast

    def check(
        self,
        tokens: Tensor,
        table: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
        left: int,
        right: int,
        padding_idx: int | None,
    ) -> None:
        expect_ids("text_cnn", "tokens", tokens, "batch", "length")
        expect_tensor("text_cnn", "table", table, "words", "channels")
        expect_tensor("text_cnn", "weight", weight, "filters", "channels", "window")
        (words, channels), shape = table.shape, weight.shape
        if shape[1] != channels or shape[2] < 1:
            raise ValueError(
                f"text_cnn: weight has shape {list(shape)}, but table has {channels} channels; "
                f"expected [filters, {channels}, window of at least 1]"
            )
        expect_device("text_cnn", "tokens", tokens, "table", table)
        mixed = table.dtype == torch.float32 and weight.element_size() == 2
        (expect_device if mixed else expect_alike)("text_cnn", "weight", weight, "table", table)
        if bias is not None:
            expect_tensor("text_cnn", "bias", bias, "filters")
            expect_alike("text_cnn", "bias", bias, "weight", weight)
        if lengths is not None:
            expect_ids("text_cnn", "lengths", lengths, "batch")
            expect_device("text_cnn", "lengths", lengths, "table", table)
        for name, vector, size in (("bias", bias, shape[0]), ("lengths", lengths, tokens.shape[0])):
            if vector is not None and vector.shape[0] != size:
                raise ValueError(
                    f"text_cnn: {name} has shape {list(vector.shape)}; expected [{size}]"
                )
        if not (isinstance(left, int) and isinstance(right, int) and left >= 0 and right >= 0):
            raise ValueError(f"text_cnn: padding is {(left, right)}; expected whole numbers from 0")
        if padding_idx is not None and not -words <= padding_idx < words:
            raise ValueError(f"text_cnn: padding_idx is {padding_idx}, but table has {words} rows")

    def allocate(self, tokens: Tensor, table: Tensor, weight: Tensor, *_: Any) -> Tensor:
        return weight.new_empty(tokens.shape[0], weight.shape[0])

    def allocate_saved(
        self, tokens: Tensor, table: Tensor, weight: Tensor, *_: Any
    ) -> tuple[Tensor]:
        return (weight.new_empty(tokens.shape[0], weight.shape[0], dtype=torch.int32),)


_TEXT_CNN = _TextCnn()


def text_cnn(
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    padding: int | tuple[int, int] = 0,
    padding_idx: int | None = None,
    sparse: bool = False,
) -> Tensor:
    """The maximum over positions of ReLU(conv1d(table[tokens])), as `[B, F]`.

    `tokens` is `[B, L]`, `table` `[V, C]`, `weight` `[F, C, T]` as in `nn.Conv1d`, `bias` `[F]`.
    With `lengths` `[B]`, each row gives what its text would alone, and what follows it is never
    read. A text shorter than T is filled with zero vectors, and an empty one gives zeros.
    `padding` zero vectors go on both sides of each text, or (before, after).
    `padding_idx` and `sparse` act on the table's gradient as they do in `nn.Embedding`.

    >>> table = torch.tensor([[1.0], [2.0], [3.0]])
    >>> text_cnn(torch.tensor([[0, 2, 1]]), table, torch.ones(1, 1, 2))
    tensor([[5.]])
    """
    left, right = padding if isinstance(padding, (tuple, list)) else (padding, padding)
    if type(left) is not int or type(right) is not int:
        left, right = (
            int(side) if isinstance(side, np.integer) else side for side in (left, right)
        )
    trained = sparse and torch.is_grad_enabled() and getattr(table, "requires_grad", False)
    if trained and not (table.is_meta or needs_plain_torch()):
        _TEXT_CNN.check(
            tokens, table, autocast_to(weight), autocast_to(bias), lengths, left, right, padding_idx
        )
        words, tokens = _distinct(tokens, lengths, table.shape[0])
        table = torch.nn.functional.embedding(words, table, padding_idx, sparse=True)
        padding_idx = None
    return _TEXT_CNN(tokens, table, weight, bias, lengths, left, right, padding_idx)


def _distinct(tokens: Tensor, lengths: Tensor | None, limit: int) -> tuple[Tensor, Tensor]:
    """The words that the texts hold, and the tokens as places among them."""
    inside = reference.inside(tokens, lengths)
    words, places = tokens[inside].unique(return_inverse=True)
    if len(words) and (words[0] < 0 or words[-1] >= limit):
        row, column = (inside & ((tokens < 0) | (tokens >= limit))).nonzero()[0].tolist()
        found = f"got the token {int(tokens[row, column])} in row {row}"
        raise IndexError(f"text_cnn: table has {limit} rows, {found}")
    return words, places.new_zeros(tokens.shape).masked_scatter_(inside, places)
