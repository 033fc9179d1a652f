"""The four optimizers. Arguments, state names and dense updates are those of `torch.optim`.

A row that a sparse gradient does not name keeps its weights and all its state: no weight decay, no
momentum and no fading of averages reach it. Steps are counted for the table as a whole.
"""

import torch
from torch import Tensor

from fastrec.ops.update_rows import Rule, States
from fastrec.optim._sparse import Group, WithSparse


class Adam(WithSparse, torch.optim.Adam):
    """`torch.optim.Adam` for dense gradients and `torch.optim.SparseAdam` for sparse ones.

    >>> table = torch.nn.Embedding.from_pretrained(torch.ones(2, 1), freeze=False, sparse=True)
    >>> table(torch.tensor([1])).sum().backward()
    >>> Adam(table.parameters(), lr=0.5).step()
    >>> table.weight.detach()
    tensor([[1.0000],
            [0.5000]])
    """

    FUSED_ON = ("cpu", "cuda")

    def rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        step, (beta1, beta2) = self.count_step(group, weight), map(float, group["betas"])
        decay, decoupled = group["weight_decay"], group["decoupled_weight_decay"]
        rule = Rule(
            rate=group["lr"] * (1 - beta2**step) ** 0.5 / (1 - beta1**step),
            shrink=1 - group["lr"] * decay if decoupled else 1.0,
            decay=0.0 if decoupled else decay,
            mean_gain=1 - beta1,
            square_keep=beta2,
            square_gain=1 - beta2,
            eps=group["eps"],
        )
        return rule, States(
            mean=self.table(weight, "exp_avg"),
            square=self.table(weight, "exp_avg_sq"),
            peak=self.table(weight, "max_exp_avg_sq", group["amsgrad"]),
        )


class Adagrad(WithSparse, torch.optim.Adagrad):
    """`torch.optim.Adagrad`, with weight decay for sparse gradients too."""

    def rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        step = self.count_step(group, weight, used=group["lr_decay"] != 0)
        rate = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        rule = Rule(rate, decay=group["weight_decay"], eps=group["eps"])
        return rule, States(
            square=self.table(weight, "sum", start=group["initial_accumulator_value"])
        )


class RMSprop(WithSparse, torch.optim.RMSprop):
    """`torch.optim.RMSprop`, where a row's averages move only when it has a gradient."""

    def rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        self.count_step(group, weight, used=False)
        rule = Rule(
            rate=group["lr"],
            decay=group["weight_decay"],
            mean_gain=1 - group["alpha"],
            square_keep=group["alpha"],
            square_gain=1 - group["alpha"],
            eps=group["eps"],
            momentum=group["momentum"],
            centered=group["centered"],
        )
        return rule, States(
            mean=self.table(weight, "grad_avg", group["centered"]),
            square=self.table(weight, "square_avg"),
            velocity=self.table(weight, "momentum_buffer", group["momentum"]),
        )


class SGD(WithSparse, torch.optim.SGD):
    """`torch.optim.SGD`, where momentum moves a row only when it has a gradient."""

    def rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        first = self.state.get(weight, {}).get("momentum_buffer") is None
        rule = Rule(
            rate=group["lr"],
            decay=group["weight_decay"],
            momentum=group["momentum"],
            push=1.0 if first else 1 - group["dampening"],
            nesterov=group["nesterov"],
        )
        return rule, States(velocity=self.table(weight, "momentum_buffer", group["momentum"]))
