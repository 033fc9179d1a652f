"""The launcher of csrc/kernels/fm_step: a training step of an FM or FFM in one kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fastrec.backend import current
from fastrec.ops._core.backends import uses_cpp
from fastrec.ops._core.checks import IDS
from fastrec.ops._core.fast_path import can_skip_dispatcher
from fastrec.ops._embedding.fields import layout
from fastrec.ops.update_rows import Rule, States


class Batch(NamedTuple):
    ids: Tensor  # [B, E]
    values: Tensor | None  # [B, E]
    targets: Tensor  # [B]
    weights: Tensor | None  # [B]


class TableUpdate(NamedTuple):
    weight: Tensor
    rule: Rule
    states: States


def has_kernel(batch: Batch, widths: Sequence[int], tables: Sequence[Tensor]) -> bool:
    """Whether the kernel serves these arguments. It serves none that are invalid, but for an id."""
    ids, values, targets, weights = batch
    if not (isinstance(ids, Tensor) and uses_cpp(ids) and can_skip_dispatcher((*batch, *tables))):
        return False
    if ids.dtype not in IDS or ids.shape[1:] != (sum(widths),) or ids.numel() == 0:
        return False
    if isinstance(values, Tensor) and not values.is_floating_point():
        return False
    shapes = (values, ids.shape), (targets, ids.shape[:1]), (weights, ids.shape[:1])
    return all(x.is_cpu and x.dtype == torch.float32 and x.is_contiguous() for x in tables) and all(
        x is None
        or (isinstance(x, Tensor) and x.is_cpu and x.shape == shape and not x.requires_grad)
        for x, shape in shapes
    )


def fm_step(
    batch: Batch,
    table: TableUpdate,
    linear: TableUpdate,
    bias: float,
    *,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    field_aware: bool,
    squared_error: bool,
) -> tuple[Tensor, Tensor]:
    """Updates both tables. Returns the scores before that, and the loss's gradient by each."""
    values, targets, weights = (x if x is None else x.float().contiguous() for x in batch[1:])
    scores, grad_scores = (table.weight.new_empty(len(batch.ids)) for _ in range(2))
    inputs = batch.ids, values, layout(sizes, widths, batch.ids.device), mean, field_aware, bias
    updates = [(x.weight, *x.states, x.rule) for x in (table, linear)]
    current.kernels.fm_step(*inputs, targets, weights, squared_error, *updates, scores, grad_scores)
    changed = [x for update in updates for x in update[:-1] if x is not None]
    torch.autograd.graph.increment_version(changed)
    return scores, grad_scores
