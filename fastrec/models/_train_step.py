"""`FM.train_step`: by one kernel where that can serve, and otherwise by autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fastrec.nn import FieldEmbedding
from fastrec.nn._children import can_fuse
from fastrec.ops import fm_step
from fastrec.ops.fm_step import Batch
from fastrec.optim import _kernel_step

LOSSES = ("log_loss", "mse")


def mean_loss(scores: Tensor, batch: Batch, loss: str) -> Tensor:
    for name, by_row in {"targets": batch.targets, "weights": batch.weights}.items():
        if by_row is not None and by_row.shape != scores.shape:
            found, expected = list(by_row.shape), list(scores.shape)
            raise ValueError(f"train_step: {name} has shape {found}; expected {expected}")
    targets = batch.targets.to(scores.dtype)
    if loss == "log_loss":
        return binary_cross_entropy_with_logits(scores, targets, batch.weights)
    squares = (scores - targets).square()
    return squares.mean() if batch.weights is None else (batch.weights * squares).mean()


def step_by_autograd(
    model: Any, optimizer: Any, batch: Batch, widths: Sequence[int] | None, loss: str, offset: float
) -> Tensor:
    with torch.enable_grad():
        value = mean_loss(model(batch.ids, batch.values, widths) + offset, batch, loss)
    optimizer.zero_grad()
    value.backward()
    optimizer.step()
    return value.detach()


def step_by_kernel(
    model: Any,
    optimizer: Any,
    batch: Batch,
    widths: Sequence[int] | None,
    loss: str,
    offset: float,
    field_aware: bool,
) -> Tensor | None:
    """Returns the loss, or None if the kernel cannot serve, in which case nothing has changed."""
    embedding = model.embedding
    layers = embedding, model.linear
    if not all(can_fuse(layer, FieldEmbedding) and layer.sparse for layer in layers):
        return None
    widths, tables = embedding.widths if widths is None else widths, [x.weight for x in layers]
    groups = _kernel_step.groups_of(optimizer, tables)
    if groups is None or not fm_step.has_kernel(batch, widths, tables):
        return None
    with _kernel_step.stepping(optimizer, groups, tables) as updates:
        scores, grad_scores = fm_step.fm_step(
            batch,
            updates[0],
            updates[1],
            model.bias.item() + offset,
            sizes=embedding.sizes,
            widths=widths,
            mean=embedding.mode == "mean",
            field_aware=field_aware,
            squared_error=loss == "mse",
        )
    optimizer.zero_grad()
    if model.bias.requires_grad:
        with torch.enable_grad():
            torch.autograd.backward(model.bias, grad_scores.sum(0, keepdim=True))
    optimizer.step()
    return mean_loss(scores, batch, loss)
