"""Launchers of csrc/kernels/lookup_ffm.cpp."""

from typing import Any

from torch import Tensor

from fastrec.backend import current
from fastrec.ops._fields import layout


def forward(*args: Any) -> None:
    ids, table, linear, values, sizes, widths, mean, _, out = args
    fields = layout(sizes, widths, ids.device)
    current.kernels.lookup_ffm_forward(ids, table, linear, values, fields, mean, out)


def sum_gradients(grad: Tensor, *args: Any) -> int:
    ids, table, _, values, sizes, widths, *rest = args
    fields = layout(sizes, widths, ids.device)
    return current.kernels.lookup_ffm_backward(grad, ids, table, values, fields, *rest)
