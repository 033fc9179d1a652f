"""Launchers of csrc/kernels/lookup_fm.cpp."""

from typing import Any

from torch import Tensor

from fastrec.backend import current
from fastrec.ops._fields import layout


def forward(*args: Any) -> None:
    ids, table, linear, values, sizes, widths, mean, _, out, parts = args
    fields = layout(sizes, widths, ids.device)
    current.kernels.lookup_fm_forward(ids, table, linear, values, fields, mean, out, parts)


def sum_gradients(grad: Tensor, *args: Any) -> int:
    ids, table, _, values, parts, sizes, widths, *rest = args
    fields = layout(sizes, widths, ids.device)
    return current.kernels.lookup_fm_backward(grad, ids, table, values, parts, fields, *rest)
