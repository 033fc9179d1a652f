"""An optimizer's step on the rows that a sparse gradient touches. It has no gradient of its own."""

import functools
import importlib
from types import ModuleType

import torch
from torch import Tensor

from fastrec.backend import current
from fastrec.ops._operation import has_kernel
from fastrec.ops._registry import run_on, unwatched
from fastrec.ops.update_rows import cpu, reference
from fastrec.ops.update_rows.rule import Rule, States

__all__ = ["Rule", "States", "add_rows", "sum_rows", "update_rows"]


@functools.cache
def _gpu() -> ModuleType:
    return importlib.import_module("fastrec.ops.update_rows.gpu")


def _route(*tensors: Tensor) -> ModuleType:
    if not (has_kernel(tensors[0]) and unwatched(tensors)):
        return reference
    return cpu if tensors[0].is_cpu and current.kernels else _gpu()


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
    run_on(weight, _route(weight, grad).update_rows, weight, rows.contiguous(), grad, rule, states)
    torch.autograd.graph.increment_version(changed)


def add_rows(table: Tensor, rows: Tensor, sums: Tensor) -> None:
    """`index_add_`, with the same bits on every run."""
    update_rows(table, rows, sums, Rule(rate=-1.0), States())


def sum_rows(rows: Tensor, grad: Tensor, limit: int) -> Tensor:
    """The sum of `grad` for each distinct row below `limit`, perhaps among rows of zeros."""
    return run_on(grad, _route(grad).sum_rows, rows.contiguous(), grad, limit)[1]
