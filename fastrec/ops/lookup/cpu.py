"""Launchers of csrc/kernels/lookup.cpp."""

from typing import Any

from torch import Tensor

from fastrec.backend import current
from fastrec.ops._fields import layout
from fastrec.ops._tables import RowGradients, distinct_rows


def forward(ids: Tensor, table: Tensor, values: Tensor | None, *rest: Any) -> None:
    sizes, widths, mean, _, out = rest
    current.kernels.lookup_forward(ids, table, values, layout(sizes, widths, ids.device), mean, out)


def row_gradients(
    grad: Tensor, ids: Tensor, table: Tensor, values: Tensor | None, *rest: Any
) -> RowGradients:
    given = grad, ids, table.shape[0], values
    return distinct_rows(current.kernels.lookup_backward, given, ids, [table], *rest)
