"""Launchers of csrc/kernels/update_rows."""

import torch
from torch import Tensor

from fastrec.backend import current
from fastrec.ops._core.checks import accumulation_dtype
from fastrec.ops._embedding import row_gradients
from fastrec.ops._embedding.fields import layout
from fastrec.ops.update_rows.rule import Rule, States


def as_one_field(table_rows: int) -> Tensor:
    """Returns the field layout in which an id is a row of the table."""
    return layout((table_rows,), (1,), torch.device("cpu"))


def sum_rows(rows: Tensor, grad: Tensor, table_rows: int) -> tuple[Tensor, Tensor]:
    """Sums by row with the backward kernel of a look-up whose one field is the whole table."""
    one_field = as_one_field(table_rows)
    most = min(len(rows), table_rows)
    unique_rows, [sums] = row_gradients.allocate(most, [grad], [True], accumulation_dtype(grad))
    assert sums is not None
    values, mean = None, False
    count = current.kernels.lookup_backward(
        grad[:, None], rows[:, None], table_rows, values, one_field, mean, unique_rows, sums
    )
    return unique_rows[:count], sums[:count]


def update_rows(
    weight: Tensor, rows: Tensor, grad: Tensor, rule: Rule, states: States, all_rows: bool = False
) -> None:
    # Autograd drops a gradient's `is_coalesced` flag, so the kernel itself checks whether the rows
    # are sorted and unique. If they are not, it changes nothing and returns False.
    if not current.kernels.update_rows(rows, grad, weight, *states, rule, all_rows):
        rows, grad = sum_rows(rows, grad, len(weight))
        current.kernels.update_rows(rows, grad, weight, *states, rule, all_rows)
