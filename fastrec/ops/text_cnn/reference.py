"""`text_cnn` in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

from fastrec.ops._operation import needs_plain_torch


def inside(tokens: Tensor, lengths: Tensor | None) -> Tensor:
    """Which tokens belong to their row's text."""
    if lengths is None:
        return torch.ones_like(tokens, dtype=torch.bool)
    columns = tokens.shape[1]
    if lengths.is_cpu and not (torch.compiler.is_compiling() or needs_plain_torch()):
        for row in ((lengths < 0) | (lengths > columns)).nonzero()[:1, 0].tolist():
            found = f"got the length {int(lengths[row])} in row {row}"
            raise IndexError(f"text_cnn: tokens has {columns} columns, {found}")
    return torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]


def padded_text_cnn(
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    left: int,
    right: int,
    padding_idx: int | None,
) -> Tensor:
    window, real = weight.shape[2], inside(tokens, lengths)
    if table.shape[0] == 0:  # so that positions outside the texts have a row to point at
        table = functional.pad(table, (0, 0, 0, 1))
    vectors = functional.embedding(tokens.where(real, 0), table, padding_idx)
    vectors = vectors.to(weight.dtype).where(real[:, :, None], 0)
    padded = functional.pad(vectors, (0, 0, left, right + window + 1))
    windows = torch.stack([padded[:, tap : tap - window] for tap in range(window)], 3)
    scores = windows.flatten(2) @ weight.flatten(1).T
    return max_pool(scores, bias, real, left + right - window)


def max_pool(scores: Tensor, bias: Tensor | None, real: Tensor, slack: int) -> Tensor:
    """ReLU of the best of `scores` `[B, positions, F]` among the windows that lie in each text.

    `real` marks the texts' tokens, and `slack` is the padding on both sides less the window.
    """
    counts = real.sum(1, keepdim=True)
    positions = torch.arange(scores.shape[1], device=scores.device)
    whole = positions <= (counts + slack).clamp(min=0)
    best = scores.where(whole[:, :, None], -torch.inf).max(1).values  # the first, in a tie
    return (best if bias is None else best + bias).relu().where(counts > 0, 0)
