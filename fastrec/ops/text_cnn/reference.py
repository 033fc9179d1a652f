"""`text_cnn` in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

from fastrec.ops._core.fast_path import values_are_readable


def token_mask(tokens: Tensor, lengths: Tensor | None) -> Tensor:
    """Returns `[B, L]`, true for the tokens that belong to their row's text."""
    if lengths is None:
        return torch.ones_like(tokens, dtype=torch.bool)
    columns = tokens.shape[1]
    if values_are_readable(lengths):
        bad_rows = ((lengths < 0) | (lengths > columns)).nonzero()
        if len(bad_rows):
            row = int(bad_rows[0])
            found = f"got the length {int(lengths[row])} in row {row}"
            raise IndexError(f"text_cnn: tokens has {columns} columns, {found}")
    return torch.arange(columns, device=tokens.device) < lengths[:, None]


def text_cnn(
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    pad_left: int,
    pad_right: int,
    padding_idx: int | None,
) -> Tensor:
    mask = token_mask(tokens, lengths)
    scores = _scores(tokens, table, weight, mask, pad_left, pad_right, padding_idx)
    return max_pool(scores, bias, mask, pad_left + pad_right, weight.shape[2])


def argmax(
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    pad_left: int,
    pad_right: int,
    padding_idx: int | None,
) -> Tensor:
    """Returns the position of each maximum, or -1 where ReLU gives zero."""
    mask, padding, window = token_mask(tokens, lengths), pad_left + pad_right, weight.shape[2]
    scores = _scores(tokens, table, weight, mask, pad_left, pad_right, padding_idx)
    positions = _within_texts(scores, mask, padding, window).argmax(1)
    return positions.where(max_pool(scores, bias, mask, padding, window) > 0, -1)


def _scores(
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    mask: Tensor,
    pad_left: int,
    pad_right: int,
    padding_idx: int | None,
) -> Tensor:
    """Returns the convolution, `[B, positions, F]`."""
    window = weight.shape[2]
    if table.shape[0] == 0:  # Positions outside the texts need a row to point at.
        table = functional.pad(table, (0, 0, 0, 1))
    vectors = functional.embedding(tokens.where(mask, 0), table, padding_idx)
    vectors = vectors.to(weight.dtype).where(mask[:, :, None], 0)
    # The further zeros on the right give even the shortest text one whole window.
    padded = functional.pad(vectors, (0, 0, pad_left, pad_right + window + 1))
    windows = torch.stack([padded[:, tap : tap - window] for tap in range(window)], 3)
    return windows.flatten(2) @ weight.flatten(1).T


def _within_texts(scores: Tensor, mask: Tensor, padding: int, window: int) -> Tensor:
    """Gives -inf to the windows that lie past the end of their text."""
    positions = torch.arange(scores.shape[1], device=scores.device)
    in_text = positions <= (mask.sum(1, keepdim=True) + (padding - window)).clamp(min=0)
    return scores.where(in_text[:, :, None], -torch.inf)


def max_pool(
    scores: Tensor, bias: Tensor | None, mask: Tensor, padding: int, window: int
) -> Tensor:
    """Returns ReLU of the best of `scores` `[B, positions, F]`, among the windows in each text.

    `mask` is the `token_mask`, and `padding` counts the zero vectors on both sides together.
    """
    best = _within_texts(scores, mask, padding, window).max(1).values  # A tie goes to the first.
    has_text = mask.sum(1, keepdim=True) > 0
    return (best if bias is None else best + bias).relu().where(has_text, 0)
