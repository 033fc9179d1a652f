"""`batch_norm_relu_dropout` from other operations, for modes and for second derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastrec.ops._core.autocast import no_autocast
from fastrec.ops.relu_dropout import seeded_relu_dropout


def _own_statistics(x: Tensor, eps: float) -> Tensor:
    variance, mean = torch.var_mean(x, 0, correction=0)
    return torch.stack([mean, (variance + eps).rsqrt()])


def take_statistics(x: Tensor, norm: Any) -> Tensor:
    """Returns each unit's mean and inverse standard deviation, and updates the running ones."""
    if not norm.training:
        return torch.stack([norm.running_mean, (norm.running_var + norm.eps).rsqrt()])
    widened = x.to(norm.running_mean.dtype)
    norm.running_mean.lerp_(widened.mean(0), norm.momentum)
    norm.running_var.lerp_(widened.var(0), norm.momentum)
    return _own_statistics(widened, norm.eps)


def forward(
    x: Tensor, weight: Tensor, bias: Tensor, statistics: Tensor, seed: Tensor | None, p: float
) -> Tensor:
    mean, inverse_std = statistics
    return seeded_relu_dropout((x - mean) * (inverse_std * weight), bias, seed, p).to(x.dtype)


def gradients(
    grad_out: Tensor,
    inputs: Sequence[Tensor],
    needs: Sequence[bool],
    statistics: Tensor | None,
    eps: float,
    seed: Tensor | None,
    p: float,
) -> list[Tensor | None]:
    """Differentiates by those of x, weight and bias that `needs` names.

    `statistics` is None if they are those of x, and so have a gradient.
    """
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), no_autocast("cpu"):
        # Without fresh views, an input that was computed from another would be counted twice.
        x, weight, bias = views = [tensor.view_as(tensor) for tensor in inputs]
        if statistics is None:
            statistics = _own_statistics(x.to(weight.dtype), eps)
        out = forward(x, weight, bias, statistics, seed, p)
        wanted = [view for view, needed in zip(views, needs, strict=True) if needed]
        found = iter(torch.autograd.grad(out, wanted, grad_out, create_graph=create_graph))
    return [next(found) if needed else None for needed in needs]
