"""Lets a kernel that has no gradient tensor take the optimizer's step on some tables itself."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fastrec.ops._core.torch_compat import may_have_gradient_hooks
from fastrec.ops.fm_step import TableUpdate
from fastrec.optim._sparse import Group, SparseOptimizer
from fastrec.optim.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop

OWN_OPTIMIZERS = (SGD, Adagrad, Adam, AdamW, RMSprop)


def groups_of(optimizer: torch.optim.Optimizer, tables: Sequence[Tensor]) -> list[Group] | None:
    """Returns each table's group, if a step on the touched rows is all that the optimizer does."""
    # A user's subclass may have a `step` that reads the gradients.
    if type(optimizer) not in OWN_OPTIMIZERS or may_have_gradient_hooks(optimizer, tables):
        return None
    groups = [
        group
        for table in tables
        for group in optimizer.param_groups
        if any(table is x for x in group["params"])
        and table.requires_grad
        and not (group["all_rows"] or group["differentiable"])
    ]
    return groups if len(groups) == len(tables) else None


@contextlib.contextmanager
def stepping(
    optimizer: SparseOptimizer, groups: Sequence[Group], tables: Sequence[Tensor]
) -> Iterator[list[TableUpdate]]:
    """Counts a step for each table, and gives its update. A refused batch leaves no trace."""
    updates, known = [], [set(optimizer.state.get(table, ())) for table in tables]
    for group, table in zip(groups, tables, strict=True):
        if backlog := optimizer.backlogs.get(table):
            backlog.catch_up_all()
        updates.append(TableUpdate(table, *optimizer.signed_rule(group, table)))
    try:
        yield updates
    except Exception:
        for table, names in zip(tables, known, strict=True):
            optimizer.state[table] = {
                name: x for name, x in optimizer.state[table].items() if name in names
            }
            if "step" in names:
                optimizer.state[table]["step"].sub_(1)
        raise
