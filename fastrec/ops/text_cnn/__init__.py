"""DeepCoNN's text encoder: look-up, convolution, ReLU and max-pool in one kernel."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastrec.ops._core.checks import (
    expect_alike,
    expect_alike_or_mixed,
    expect_device,
    expect_ids,
    expect_shape,
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops._core.torch_compat import transform_active
from fastrec.ops._core.trial import Trial, count_rows
from fastrec.ops.text_cnn import reference

TRIAL_WORDS = 150
TRIAL_LENGTH = 140  # more than one tile of positions


class Arguments(NamedTuple):
    tokens: Tensor  # [B, L]
    table: Tensor  # [V, C]
    weight: Tensor  # [F, C, T]
    bias: Tensor | None  # [F]
    lengths: Tensor | None  # [B]
    pad_left: int
    pad_right: int
    padding_idx: int | None


class Saved(NamedTuple):
    tokens: Tensor
    table: Tensor
    weight: Tensor
    bias: Tensor | None
    lengths: Tensor | None
    argmax: Tensor  # [B, F], the position of each maximum, or -1 where ReLU gave zero
    pad_left: int
    pad_right: int
    padding_idx: int | None


class _TextCnn(Operation):
    name = "text_cnn"
    arguments_type = Arguments
    saved_type = Saved
    differentiable = ("table", "weight", "bias")
    intermediates = ("argmax",)
    autocast = ("weight", "bias")  # The table is far too large to cast.
    dtype_from = "weight"
    reads_ids = True
    reference = staticmethod(reference.text_cnn)

    def check(self, args: Arguments) -> None:
        name, tokens, table, weight = self.name, args.tokens, args.table, args.weight
        expect_ids(name, "tokens", tokens, "batch", "length")
        expect_tensor(name, "table", table, "words", "channels")
        expect_tensor(name, "weight", weight, "filters", "channels", "window")
        words, channels = table.shape
        if weight.shape[1] != channels or weight.shape[2] < 1:
            raise ValueError(
                f"text_cnn: weight has shape {list(weight.shape)}, but table has {channels} "
                f"channels; expected [filters, {channels}, window of at least 1]"
            )
        expect_device(name, "tokens", tokens, "table", table)
        expect_alike_or_mixed(name, "weight", weight, "table", table, float32=table)
        if args.bias is not None:
            expect_tensor(name, "bias", args.bias, "filters")
            expect_alike(name, "bias", args.bias, "weight", weight)
            expect_shape(name, "bias", args.bias, weight.shape[0])
        if args.lengths is not None:
            expect_ids(name, "lengths", args.lengths, "batch")
            expect_device(name, "lengths", args.lengths, "table", table)
            expect_shape(name, "lengths", args.lengths, tokens.shape[0])
        padding = (args.pad_left, args.pad_right)
        if not all(isinstance(side, int) and side >= 0 for side in padding):
            raise ValueError(f"text_cnn: padding is {padding}; expected whole numbers from 0")
        if args.padding_idx is not None and not -words <= args.padding_idx < words:
            raise ValueError(
                f"text_cnn: padding_idx is {args.padding_idx}, but table has {words} rows"
            )

    def allocate(self, args: Arguments) -> Tensor:
        return args.weight.new_empty(args.tokens.shape[0], args.weight.shape[0])

    def allocate_intermediates(self, args: Arguments) -> tuple[Tensor]:
        batch, filters = args.tokens.shape[0], args.weight.shape[0]
        return (args.weight.new_empty(batch, filters, dtype=torch.int32),)

    def start_trial(self, args: Arguments, *more_batches: Tensor) -> Trial:
        per_row = TRIAL_LENGTH * (args.weight.shape[0] + math.prod(args.weight.shape[1:]))
        rows = count_rows([args.tokens, *more_batches], 4 * per_row)  # The formula makes copies.
        return Trial(rows, args, whole_numbers=True)

    def trial_arguments(self, args: Arguments, trial: Trial) -> Arguments:
        """Draws short texts of a few words. The kernels read both sizes at run time."""
        words, rows = max(1, min(len(args.table), TRIAL_WORDS)), trial.rows
        bias, lengths = args.bias, args.lengths
        return args._replace(
            tokens=trial.ints_like(args.tokens, (rows, TRIAL_LENGTH), words),
            table=trial.floats_like(args.table, words),
            weight=trial.floats_like(args.weight),
            bias=None if bias is None else trial.floats_like(bias),
            lengths=None if lengths is None else trial.ints_like(lengths, (rows,), TRIAL_LENGTH),
            padding_idx=None if args.padding_idx is None else 0,
        )

    def expected_intermediates(self, args: Arguments) -> dict[str, Tensor]:
        return {"argmax": reference.argmax(*args)}

    def save(self, args: Arguments, out: Tensor, argmax: Tensor) -> Saved:
        tensors = (args.tokens, args.table, args.weight, args.bias, args.lengths, argmax)
        return Saved(*tensors, args.pad_left, args.pad_right, args.padding_idx)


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
    args = Arguments(
        tokens, table, weight, bias, lengths, _as_int(left), _as_int(right), padding_idx
    )
    trained = sparse and torch.is_grad_enabled() and getattr(table, "requires_grad", False)
    if trained and not (table.is_meta or transform_active()):
        _TEXT_CNN.check(_TEXT_CNN.cast_for_autocast(args))
        args = _on_used_words(args)
    return _TEXT_CNN(args)


def _as_int(number: int) -> int:
    return int(number) if isinstance(number, np.integer) else number


def _on_used_words(args: Arguments) -> Arguments:
    """Swaps the table for a gather of the words that the texts use, and renumbers the tokens.

    The kernel gives that small table a dense gradient, which the gather turns into a sparse one.
    """
    tokens, word_count = args.tokens, args.table.shape[0]
    mask = reference.token_mask(tokens, args.lengths)
    words, indices = tokens[mask].unique(return_inverse=True)
    if len(words) and (words[0] < 0 or words[-1] >= word_count):
        row, column = (mask & ((tokens < 0) | (tokens >= word_count))).nonzero()[0].tolist()
        found = f"got the token {int(tokens[row, column])} in row {row}"
        raise IndexError(f"text_cnn: table has {word_count} rows, {found}")
    return args._replace(
        tokens=indices.new_zeros(tokens.shape).masked_scatter_(mask, indices),
        table=torch.nn.functional.embedding(words, args.table, args.padding_idx, sparse=True),
        padding_idx=None,
    )
