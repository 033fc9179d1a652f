"""An optimizer's step with a sparse gradient. It has no gradient of its own."""

from types import ModuleType

import torch
from torch import Tensor

from fastrec.ops._core.backends import Backends, launch_on, uses_cpp
from fastrec.ops._core.fast_path import can_skip_dispatcher
from fastrec.ops.update_rows import reference
from fastrec.ops.update_rows.rule import Rule, States
from fastrec.ops.update_rows.self_check import CheckedLaunchers
from fastrec.ops.update_rows.sorting import sharing_sorts

__all__ = ["Rule", "States", "add_rows", "has_kernel", "sharing_sorts", "sum_rows", "update_rows"]

_BACKENDS = Backends(__name__)
_CHECKED = CheckedLaunchers(_BACKENDS)


def has_kernel(*tensors: Tensor) -> bool:
    """The update has no registered operator, so a call that needs one takes the formula."""
    return _BACKENDS.has_kernel(tensors[0]) and can_skip_dispatcher(tensors)


def update_rows(
    weight: Tensor, rows: Tensor, grad: Tensor, rule: Rule, states: States, all_rows: bool = False
) -> None:
    """Updates each row of `weight` `[R, M]` and `states` that `rows` `[K]` names, once.

    `grad` is `[K, M]`. Where a row is named several times, its gradients are summed in their order.
    With `all_rows`, every other row is updated too, with a gradient of zero.
    """
    changed = [x for x in (weight, *states) if x is not None]
    for state in changed[1:]:
        if (state.shape, state.device) != (weight.shape, weight.device):
            raise ValueError(
                f"the optimizer has a state of shape {list(state.shape)} on {state.device} for a "
                f"parameter of shape {list(weight.shape)} on {weight.device}; expected the same"
            )
    arguments = (weight, rows.contiguous(), grad, rule, states, all_rows)
    if not has_kernel(weight, grad):
        reference.update_rows(*arguments)
    elif uses_cpp(weight):
        _BACKENDS.cpu.update_rows(*arguments)
    else:
        launchers = _CHECKED.for_update(weight, grad, rule, states, all_rows)
        launch_on(weight, launchers.update_rows, *arguments)
    torch.autograd.graph.increment_version(changed)


def add_rows(table: Tensor, rows: Tensor, sums: Tensor) -> None:
    """Adds `sums` to the table's `rows` as `index_add_` does, with the same bits on every run.

    It is for the rows that a look-up's Triton kernel lists, which are all in range.
    """
    launchers = _CHECKED.for_adding(table, sums) if has_kernel(table, sums) else reference
    launch_on(table, launchers.add_rows, table, rows, sums)


def sum_rows(rows: Tensor, grad: Tensor, table_rows: int) -> Tensor:
    """Returns the sum of `grad` for each distinct row. A GPU adds rows of zeros among them."""
    launchers: ModuleType = reference
    if has_kernel(grad):
        launchers = _BACKENDS.cpu if uses_cpp(grad) else _CHECKED.for_summing(grad, table_rows)
    _, sums = launch_on(grad, launchers.sum_rows, rows.contiguous(), grad, table_rows)
    return sums
