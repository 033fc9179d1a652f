"""Launchers of csrc/kernels/lookup_ffm.cpp."""

from typing import Any

from torch import Tensor

from fastrec.backend import current
from fastrec.ops._fields import layout
from fastrec.ops._tables import RowGradients, distinct_rows


def forward(*args: Any) -> None:
    ids, table, linear, values, sizes, widths, mean, _, out = args
    fields = layout(sizes, widths, ids.device)
    current.kernels.lookup_ffm_forward(ids, table, linear, values, fields, mean, out)


def row_gradients(grad: Tensor, *args: Any) -> RowGradients:
    ids, table, linear, values, *rest = args
    given = grad, ids, table, values
    return distinct_rows(current.kernels.lookup_ffm_backward, given, ids, [table, linear], *rest)
