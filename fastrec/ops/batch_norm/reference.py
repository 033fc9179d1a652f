"""The gradients of `batch_norm_relu_dropout` in plain PyTorch, for second derivatives."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastrec.ops._core.autocast import no_autocast
from fastrec.ops.relu_dropout.reference import relu_dropout


def gradients(
    grad_out: Tensor,
    inputs: Sequence[Tensor],
    needs: Sequence[bool],
    fixed_statistics: Tensor | None,
    eps: float,
    seed: Tensor | None,
    p: float,
) -> list[Tensor | None]:
    """Differentiates by those of x, weight and bias that `needs` names.

    `fixed_statistics` holds the mean and the inverse standard deviation, unless they are x's own.
    """
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), no_autocast("cpu"):
        # Without fresh views, an input that was computed from another would be counted twice.
        x, weight, bias = views = [tensor.view_as(tensor) for tensor in inputs]
        widened = x.to(weight.dtype)
        if fixed_statistics is None:
            variance, mean = torch.var_mean(widened, 0, correction=0)
            inverse_std = (variance + eps).rsqrt()
        else:
            mean, inverse_std = fixed_statistics
        out = relu_dropout((widened - mean) * (inverse_std * weight), bias, None, seed, p)
        wanted = [view for view, needed in zip(views, needs, strict=True) if needed]
        found = iter(
            torch.autograd.grad(out.to(x.dtype), wanted, grad_out, create_graph=create_graph)
        )
    return [next(found) if needed else None for needed in needs]
