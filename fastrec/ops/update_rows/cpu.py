"""Launchers of csrc/kernels/update_rows.cpp."""

import torch
from torch import Tensor

from fastrec.backend import current
from fastrec.ops import _rows
from fastrec.ops._checks import accumulator
from fastrec.ops.update_rows.rule import Rule, States


def sum_rows(rows: Tensor, grad: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The gradient of a look-up with one field, which is the whole table."""
    most, layout = min(len(rows), limit), torch.tensor([[0, limit, 0, 0, 1]], device="cpu")
    distinct, [sums] = _rows.allocate(most, [grad], [True], accumulator(grad))
    assert sums is not None
    used = current.kernels.lookup_backward(
        grad[:, None], rows[:, None], limit, None, layout, False, distinct, sums
    )
    return distinct[:used], sums[:used]


def update_rows(weight: Tensor, rows: Tensor, grad: Tensor, rule: Rule, states: States) -> None:
    # Autograd drops a gradient's `is_coalesced` mark, so the kernel sees for itself.
    if not current.kernels.update_rows(rows, grad, weight, *states, rule):
        current.kernels.update_rows(*sum_rows(rows, grad, len(weight)), weight, *states, rule)
