"""The arithmetic of an optimizer's step in Triton, which the kernels of gpu.py share."""

import operator
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops.update_rows.rule import Rule


class Hyperparameters(NamedTuple):
    """The numbers of a `Rule`. Triton passes each member as a parameter of its own."""

    lr: float
    decay_factor: float
    grad_sign: float
    weight_decay: float
    one_minus_beta1: float
    beta2: float
    one_minus_beta2: float
    eps: float
    momentum: float
    one_minus_dampening: float
    min_weight: float
    min_moment: float


_numbers_of = operator.attrgetter(*Hyperparameters._fields)


@triton.jit
def _load(table, offsets, mask):
    return tl.load(table + offsets, mask, other=0.0).to(tl.float32)


@triton.jit
def _flush_below(threshold, values):
    return tl.where(tl.abs(values) < threshold, 0.0, values)


@triton.jit
def apply_rule(
    grad, offsets, mask, weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer,
    device_scalars, hyper, CENTERED: tl.constexpr, NESTEROV: tl.constexpr,
):  # fmt: skip
    """Applies the rule that reference.py spells out, to the weights and states at `offsets`."""
    if device_scalars is None:
        lr, decay_factor, eps = hyper.lr, hyper.decay_factor, hyper.eps
    else:
        lr, decay_factor = tl.load(device_scalars), tl.load(device_scalars + 1)
        eps = tl.load(device_scalars + 2)
    w = _load(weight, offsets, mask)
    grad = tl.where(
        hyper.weight_decay != 0,
        hyper.grad_sign * grad + hyper.weight_decay * w,
        hyper.grad_sign * grad,
    )
    step = grad
    if exp_avg is not None:
        avg = _load(exp_avg, offsets, mask)
        avg += hyper.one_minus_beta1 * (grad - avg)
        step = grad if CENTERED else avg
    if exp_avg_sq is not None:
        avg_sq = hyper.beta2 * _load(exp_avg_sq, offsets, mask)
        avg_sq += hyper.one_minus_beta2 * grad * grad
        max_sq = avg_sq
        if max_exp_avg_sq is not None:
            max_sq = tl.maximum(_load(max_exp_avg_sq, offsets, mask), avg_sq, tl.PropagateNan.ALL)
        step /= tl.sqrt_rn(max_sq - avg * avg if CENTERED else max_sq) + eps
    if momentum_buffer is not None:
        buffer = hyper.momentum * _load(momentum_buffer, offsets, mask)
        buffer += hyper.one_minus_dampening * step
        step = step + hyper.momentum * buffer if NESTEROV else buffer
    # Several threads may hold copies of a value, and all must have read it before one writes.
    tl.debug_barrier()
    tl.store(weight + offsets, _flush_below(hyper.min_weight, decay_factor * w - lr * step), mask)
    if exp_avg is not None:
        tl.store(exp_avg + offsets, _flush_below(hyper.min_moment, avg), mask)
    if exp_avg_sq is not None:
        tl.store(exp_avg_sq + offsets, avg_sq, mask)
    if max_exp_avg_sq is not None:
        tl.store(max_exp_avg_sq + offsets, max_sq, mask)
    if momentum_buffer is not None:
        tl.store(momentum_buffer + offsets, _flush_below(hyper.min_moment, buffer), mask)


def split_rule(rule: Rule, weight: Tensor) -> tuple[Tensor | None, Hyperparameters]:
    """Returns the rule's numbers. If any that varies by step is on the device, all those are."""
    device_scalars, varying = None, (rule.lr, rule.decay_factor, rule.eps)
    if any(isinstance(x, Tensor) and x.device == weight.device for x in varying):
        device_scalars = weight.new_empty(len(varying), dtype=torch.float32)
        for place, value in zip(device_scalars, varying, strict=True):
            place.fill_(value)
        rule = rule._replace(lr=0.0, decay_factor=0.0, eps=0.0)
    return device_scalars, Hyperparameters._make(map(float, _numbers_of(rule)))
