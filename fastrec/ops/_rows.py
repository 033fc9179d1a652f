"""The buffers of a gradient by rows: which rows of a table it names, and a sum for each."""

from collections.abc import Sequence

import torch
from torch import Tensor

RowGradients = tuple[Tensor, list[Tensor | None]]


def allocate(
    count: int, tables: Sequence[Tensor], wanted: Sequence[bool], dtype: torch.dtype | None = None
) -> RowGradients:
    """Room for `count` rows, and for their sums in each table that is `wanted`."""
    sums = [
        table.new_empty(count, table.shape[1], dtype=dtype) if on else None
        for table, on in zip(tables, wanted, strict=True)
    ]
    return tables[0].new_empty(count, dtype=torch.int64), sums
