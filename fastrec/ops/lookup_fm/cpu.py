"""Launchers of csrc/kernels/lookup_fm.cpp."""

from typing import Any

from torch import Tensor

from fastrec.backend import current
from fastrec.ops._fields import layout
from fastrec.ops._tables import RowGradients, distinct_rows


def forward(*args: Any) -> None:
    ids, table, linear, values, sizes, widths, mean, _, out, parts = args
    fields = layout(sizes, widths, ids.device)
    current.kernels.lookup_fm_forward(ids, table, linear, values, fields, mean, out, parts)


def row_gradients(grad: Tensor, *args: Any) -> RowGradients:
    ids, table, linear, values, parts, *rest = args
    given = grad, ids, table, values, parts
    return distinct_rows(current.kernels.lookup_fm_backward, given, ids, [table, linear], *rest)
