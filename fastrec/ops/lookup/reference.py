"""`lookup` in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastrec.ops._embedding.reference import gather_entries


def lookup(
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
) -> Tensor:
    entries = gather_entries(ids, table, values, sizes, widths, mean, sparse)
    if len(sizes) == ids.shape[1]:
        return entries
    return torch.stack([field.sum(1) for field in entries.split(list(widths), 1)], 1)
