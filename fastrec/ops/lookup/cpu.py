"""Launchers of csrc/kernels/lookup.cpp."""

from typing import Any

from torch import Tensor

from fastrec.backend import current
from fastrec.ops._fields import layout


def forward(ids: Tensor, table: Tensor, values: Tensor | None, *rest: Any) -> None:
    sizes, widths, mean, _, out = rest
    current.kernels.lookup_forward(ids, table, values, layout(sizes, widths, ids.device), mean, out)


def sum_gradients(grad: Tensor, *args: Any) -> int:
    ids, table, values, sizes, widths, *rest = args
    fields = layout(sizes, widths, ids.device)
    return current.kernels.lookup_backward(grad, ids, table.shape[0], values, fields, *rest)
