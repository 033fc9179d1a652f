"""Launchers of csrc/kernels/lookup.cpp."""

from collections.abc import Sequence

from torch import Tensor

from fastrec.backend import current
from fastrec.ops._embedding.fields import layout


def forward(
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    out: Tensor,
) -> None:
    fields = layout(sizes, widths, ids.device)
    current.kernels.lookup_forward("automatic", ids, table, values, fields, mean, out)


def backward(
    grad_out: Tensor,
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
    grad_table: Tensor | None,
    rows: Tensor | None = None,
) -> int:
    fields = layout(sizes, widths, ids.device)
    return current.kernels.lookup_backward(
        grad_out, ids, table.shape[0], values, fields, mean, rows, grad_table
    )
