"""`update_rows` in plain PyTorch."""

import torch
from torch import Tensor

from fastrec.ops._checks import accumulator
from fastrec.ops.update_rows.rule import Rule, States


def sum_rows(rows: Tensor, grad: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    distinct, places = rows.unique(return_inverse=True)
    sums = grad.new_zeros(len(distinct), grad.shape[1], dtype=accumulator(grad))
    return distinct, sums.index_add_(0, places, grad.to(sums.dtype))


def update_rows(weight: Tensor, rows: Tensor, grad: Tensor, rule: Rule, states: States) -> None:
    rows, g = sum_rows(rows, grad, len(weight))

    def old(table: Tensor) -> Tensor:
        return table.index_select(0, rows).to(g.dtype)

    def keep(table: Tensor, new: Tensor) -> Tensor:
        table.index_copy_(0, rows, new.to(table.dtype))
        return new

    g = rule.sign * g + rule.decay * old(weight) if rule.decay else rule.sign * g
    step = g
    if states.mean is not None:
        mean = keep(states.mean, old(states.mean).lerp(g, rule.mean_gain))
        step = g if rule.centered else mean
    if states.square is not None:
        square = rule.square_keep * old(states.square) + rule.square_gain * g * g
        keep(states.square, square)
        if states.peak is not None:
            square = keep(states.peak, torch.maximum(old(states.peak), square))
        step = step / ((square - mean * mean if rule.centered else square).sqrt() + rule.eps)
    if states.velocity is not None:
        velocity = keep(states.velocity, rule.momentum * old(states.velocity) + rule.push * step)
        step = step + rule.momentum * velocity if rule.nesterov else velocity
    keep(weight, rule.shrink * old(weight) - rule.rate * step)
