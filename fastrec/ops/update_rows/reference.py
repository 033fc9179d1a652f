"""`update_rows` in plain PyTorch."""

import torch
from torch import Tensor

from fastrec.ops._core.checks import accumulation_dtype
from fastrec.ops.update_rows.rule import ADD, Rule, States


def sum_rows(rows: Tensor, grad: Tensor, table_rows: int) -> tuple[Tensor, Tensor]:
    unique_rows, inverse = rows.unique(return_inverse=True)
    sums = grad.new_zeros(len(unique_rows), grad.shape[1], dtype=accumulation_dtype(grad))
    return unique_rows, sums.index_add_(0, inverse, grad.to(sums.dtype))


def add_rows(table: Tensor, rows: Tensor, sums: Tensor) -> None:
    update_rows(table, rows, sums, ADD, States())


def _flush_below(threshold: float, values: Tensor) -> Tensor:
    return values.masked_fill(values.abs() < threshold, 0) if threshold else values


def update_rows(
    weight: Tensor, rows: Tensor, grad: Tensor, rule: Rule, states: States, all_rows: bool = False
) -> None:
    rows, grad = sum_rows(rows, grad, len(weight))
    if all_rows:
        grad = grad.new_zeros(weight.shape).index_copy_(0, rows, grad)
        rows = torch.arange(len(weight), device=weight.device)

    def load(table: Tensor) -> Tensor:
        return table.index_select(0, rows).to(grad.dtype)

    def store(table: Tensor, values: Tensor) -> None:
        table.index_copy_(0, rows, values.to(table.dtype))

    grad = rule.grad_sign * grad
    if rule.weight_decay:
        grad = grad + rule.weight_decay * load(weight)
    step = grad
    if states.exp_avg is not None:
        exp_avg = load(states.exp_avg).lerp(grad, rule.one_minus_beta1)
        store(states.exp_avg, _flush_below(rule.min_moment, exp_avg))
        if not rule.centered:
            step = exp_avg
    if states.exp_avg_sq is not None:
        exp_avg_sq = rule.beta2 * load(states.exp_avg_sq) + rule.one_minus_beta2 * grad * grad
        store(states.exp_avg_sq, exp_avg_sq)
        if states.max_exp_avg_sq is not None:
            exp_avg_sq = torch.maximum(load(states.max_exp_avg_sq), exp_avg_sq)
            store(states.max_exp_avg_sq, exp_avg_sq)
        variance = exp_avg_sq - exp_avg * exp_avg if rule.centered else exp_avg_sq
        step = step / (variance.sqrt() + rule.eps)
    if states.momentum_buffer is not None:
        buffer = rule.momentum * load(states.momentum_buffer) + rule.one_minus_dampening * step
        store(states.momentum_buffer, _flush_below(rule.min_moment, buffer))
        step = step + rule.momentum * buffer if rule.nesterov else buffer
    store(weight, _flush_below(rule.min_weight, rule.decay_factor * load(weight) - rule.lr * step))
