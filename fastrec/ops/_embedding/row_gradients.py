"""The gradient of embedding tables as a list of rows, from which sparse tensors are made."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class RowGradients(NamedTuple):
    rows: Tensor  # [K], the rows of the tables that the batch touches
    values: list[Tensor | None]  # [K, M] for each table, or None if its gradient is not needed


def allocate(
    count: int, tables: Sequence[Tensor], needs: Sequence[bool], dtype: torch.dtype | None = None
) -> RowGradients:
    """Returns uninitialised buffers for `count` rows."""
    values = [
        table.new_empty(count, table.shape[1], dtype=dtype) if needed else None
        for table, needed in zip(tables, needs, strict=True)
    ]
    return RowGradients(tables[0].new_empty(count, dtype=torch.int64), values)


def pad_rows(padded: Tensor, rows: Tensor) -> None:
    """Copies `rows` and repeats the last, so that no other row counts as touched."""
    count = len(rows)
    padded[:count] = rows
    padded[count:] = rows[-1] if count else 0


def pad_values(padded: Tensor, values: Tensor) -> None:
    """Copies the gradients of some rows, and gives the padding zeros."""
    padded[: len(values)] = values
    padded[len(values) :] = 0
