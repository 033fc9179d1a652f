"""Batch norm, ReLU and dropout in one kernel, on the CPU.

It changes the running statistics in place, which an `Operation` may not. So it has no registered
operator. The compiler and tensor subclasses get torch's batch norm instead. A mode gets the formula
inside the same autograd function, since checkpointing needs a pass with a mode and one without to
save the same tensors.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from fastrec.backend import current
from fastrec.ops._core.backends import uses_cpp
from fastrec.ops._core.checks import FLOATS, accumulation_dtype
from fastrec.ops._core.fast_path import can_skip_dispatcher
from fastrec.ops._core.torch_compat import fast_apply, transform_active
from fastrec.ops.batch_norm import reference
from fastrec.ops.relu_dropout import draw_seed
from fastrec.ops.relu_dropout.reference import dropout_scale, keep_threshold

PLAIN = (Tensor, nn.Parameter)


def has_kernel(x: Tensor, norm: nn.BatchNorm1d) -> bool:
    """Whether the kernel serves this call. If not, torch does, or says what is wrong with it."""
    if is_compiling() or transform_active() or not uses_cpp(x):
        return False
    if not norm.track_running_stats or norm.momentum is None:
        return False
    per_unit: Any = norm.weight, norm.bias, norm.running_mean, norm.running_var
    if type(x) not in PLAIN or x.layout != torch.strided or x.dim() != 2 or x.dtype not in FLOATS:
        return False
    expected = x.shape[1:], accumulation_dtype(x)
    return x.shape[0] > 1 and all(
        type(t) in PLAIN and (t.shape, t.dtype) == expected and t.is_cpu and t.is_contiguous()
        for t in per_unit
    )


def batch_norm_relu_dropout(x: Tensor, norm: nn.BatchNorm1d, p: float) -> Tensor:
    """`relu_dropout(norm(x), p=p)`, for a call that passes `has_kernel`."""
    if norm.training and norm.num_batches_tracked is not None:
        norm.num_batches_tracked.add_(1)
    return _apply(x, norm.weight, norm.bias, draw_seed(x) if p else None, float(p), norm)


class fastrec_batch_norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        seed: Tensor | None,
        p: float,
        norm: nn.BatchNorm1d,
    ) -> Tensor:
        if can_skip_dispatcher((x, weight, bias)):
            out, statistics = x.new_empty(x.shape), weight.new_empty(2, x.shape[1])
            running = norm.running_mean, norm.running_var, norm.training, norm.momentum, norm.eps
            dropout = seed, keep_threshold(p), dropout_scale(p)
            current.kernels.batch_norm_forward(x, weight, bias, *running, *dropout, out, statistics)
        else:
            statistics = reference.take_statistics(x, norm)
            out = reference.forward(x, weight, bias, statistics, seed, p)
        ctx.save_for_backward(x, weight, bias, statistics, seed)
        ctx.options = current.kernels, norm.training, norm.eps, p
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, statistics, seed = ctx.saved_tensors
        kernels, training, eps, p = ctx.options
        inputs = x, weight, bias
        needs = ctx.needs_input_grad[: len(inputs)]
        # Grad mode is on only if a second derivative may follow, and no kernel provides one.
        if torch.is_grad_enabled() or not can_skip_dispatcher((grad_out,)):
            fixed = None if training else statistics
            gradients = reference.gradients(grad_out, inputs, needs, fixed, eps, seed, p)
        else:
            pairs = zip(inputs, needs, strict=True)
            gradients = [t.new_empty(t.shape) if needed else None for t, needed in pairs]
            dropout = seed, keep_threshold(p), dropout_scale(p)
            kernels.batch_norm_backward(
                grad_out, *inputs, statistics, training, *dropout, *gradients
            )
        return *gradients, None, None, None


_apply = fast_apply(fastrec_batch_norm)
