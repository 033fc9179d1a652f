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
    window, mask = weight.shape[2], token_mask(tokens, lengths)
    if table.shape[0] == 0:  # Positions outside the texts need a row to point at.
        table = functional.pad(table, (0, 0, 0, 1))
    vectors = functional.embedding(tokens.where(mask, 0), table, padding_idx)
    vectors = vectors.to(weight.dtype).where(mask[:, :, None], 0)
    # The further zeros on the right give even the shortest text one whole window.
    padded = functional.pad(vectors, (0, 0, pad_left, pad_right + window + 1))
    windows = torch.stack([padded[:, tap : tap - window] for tap in range(window)], 3)
    scores = windows.flatten(2) @ weight.flatten(1).T
    return max_pool(scores, bias, mask, pad_left + pad_right, window)


def max_pool(
    scores: Tensor, bias: Tensor | None, mask: Tensor, padding: int, window: int
) -> Tensor:
    """Returns ReLU of the best of `scores` `[B, positions, F]`, among the windows in each text.

    `mask` is the `token_mask`, and `padding` counts the zero vectors on both sides together.
    """
    lengths = mask.sum(1, keepdim=True)
    positions = torch.arange(scores.shape[1], device=scores.device)
    in_text = positions <= (lengths + (padding - window)).clamp(min=0)
    best = scores.where(in_text[:, :, None], -torch.inf).max(1).values  # A tie goes to the first.
    return (best if bias is None else best + bias).relu().where(lengths > 0, 0)
