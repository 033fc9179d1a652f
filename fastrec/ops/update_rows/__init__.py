"""An optimizer's step on the rows that a sparse gradient touches. It has no gradient of its own."""

from types import ModuleType

import torch
from torch import Tensor

from fastrec.ops._core.backends import Backends, launch_on
from fastrec.ops._core.fast_path import can_skip_dispatcher
from fastrec.ops.update_rows import reference
from fastrec.ops.update_rows.rule import Rule, States

__all__ = ["Rule", "States", "add_rows", "sum_rows", "update_rows"]

_BACKENDS = Backends(__name__)


def _launchers(*tensors: Tensor) -> ModuleType:
    """The update has no registered operator, so a call that needs one takes the formula."""
    if _BACKENDS.has_kernel(tensors[0]) and can_skip_dispatcher(tensors):
        return _BACKENDS.launchers(tensors[0])
    return reference


def update_rows(weight: Tensor, rows: Tensor, grad: Tensor, rule: Rule, states: States) -> None:
    """Updates each row of `weight` `[R, M]` and `states` that `rows` `[K]` names, once.

    `grad` is `[K, M]`. Where a row is named several times, its gradients are summed in their order.
    """
    changed = [x for x in (weight, *states) if x is not None]
    for state in changed[1:]:
        if (state.shape, state.device) != (weight.shape, weight.device):
            raise ValueError(
                f"the optimizer has a state of shape {list(state.shape)} on {state.device} for a "
                f"parameter of shape {list(weight.shape)} on {weight.device}; expected the same"
            )
    launcher = _launchers(weight, grad).update_rows
    launch_on(weight, launcher, weight, rows.contiguous(), grad, rule, states)
    torch.autograd.graph.increment_version(changed)


def add_rows(table: Tensor, rows: Tensor, sums: Tensor) -> None:
    """Adds `sums` to the table's `rows` as `index_add_` does, with the same bits on every run."""
    update_rows(table, rows, sums, Rule(lr=-1.0), States())


def sum_rows(rows: Tensor, grad: Tensor, table_rows: int) -> Tensor:
    """Returns the sum of `grad` for each distinct row. A GPU adds rows of zeros among them."""
    _, sums = launch_on(grad, _launchers(grad).sum_rows, rows.contiguous(), grad, table_rows)
    return sums
