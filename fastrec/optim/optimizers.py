"""The optimizers. Arguments, state names and dense updates are those of `torch.optim`.

By default, a row that a sparse gradient does not name keeps its weights and all its state: no
weight decay, no momentum and no decay of the moving averages reach it. Steps are counted for the
table as a whole. With `all_rows=True`, which is a keyword of each optimizer and an option of each
group, every row steps as it would in torch's optimizer on the same gradient made dense.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from fastrec.backend import empty_table
from fastrec.ops._core.torch_compat import QuickToStart
from fastrec.ops.update_rows import Rule, States
from fastrec.optim._sparse import Group, SparseOptimizer


class Adam(SparseOptimizer, torch.optim.Adam, QuickToStart):
    """`torch.optim.Adam` for dense gradients and `torch.optim.SparseAdam` for sparse ones.

    With `all_rows=True` it is `torch.optim.Adam` for both.

    >>> table = torch.nn.Embedding.from_pretrained(torch.ones(2, 1), freeze=False, sparse=True)
    >>> table(torch.tensor([1])).sum().backward()
    >>> Adam(table.parameters(), lr=0.5).step()
    >>> table.weight.detach()
    tensor([[1.0000],
            [0.5000]])
    """

    FUSED_DEVICES = ("cpu", "cuda")

    def update_rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        state = self.state[weight]
        if "step" in state and not (group["capturable"] or state["step"].is_cpu):
            # In a fused group, `load_state_dict` moves every count to the GPU. The step size would
            # then be computed there, more slowly and not always to the bits of an unbroken run.
            state["step"] = state["step"].cpu()
        step = self.count_step(group, weight)
        beta1, beta2 = map(float, group["betas"])
        decay, decoupled = group["weight_decay"], group["decoupled_weight_decay"]
        correction = (1 - beta2**step) ** 0.5
        rule = Rule(
            lr=group["lr"] * correction / (1 - beta1**step),
            decay_factor=1 - group["lr"] * decay if decoupled else 1.0,
            weight_decay=0.0 if decoupled else decay,
            one_minus_beta1=1 - beta1,
            beta2=beta2,
            one_minus_beta2=1 - beta2,
            # Dense Adam adds eps after the bias correction, and SparseAdam before it.
            eps=group["eps"] * correction if group["all_rows"] else group["eps"],
        )
        return rule, States(
            exp_avg=self.state_tensor(weight, "exp_avg"),
            exp_avg_sq=self.state_tensor(weight, "exp_avg_sq"),
            max_exp_avg_sq=self.state_tensor(weight, "max_exp_avg_sq", needed=group["amsgrad"]),
        )


class AdamW(Adam, torch.optim.AdamW):
    """`Adam` with the decoupled weight decay and the defaults of `torch.optim.AdamW`.

    >>> table = torch.nn.Embedding.from_pretrained(torch.ones(2, 1), freeze=False, sparse=True)
    >>> table(torch.tensor([1])).sum().backward()
    >>> AdamW(table.parameters(), lr=0.5, weight_decay=0.2, all_rows=True).step()
    >>> table.weight.detach()
    tensor([[0.9000],
            [0.4000]])
    """


class Adagrad(SparseOptimizer, torch.optim.Adagrad, QuickToStart):
    """`torch.optim.Adagrad`, with weight decay for sparse gradients too."""

    def __init__(self, params: ParamsT, *args: Any, **options: Any) -> None:
        super().__init__(params, *args, **options)
        # torch's constructor has made the state. On huge pages, its rows cause fewer TLB misses.
        for state in self.state.values():
            total = state["sum"]
            if total.is_cpu and type(total) is Tensor and total.is_contiguous():
                state["sum"] = empty_table(total.shape, total.device, total.dtype).copy_(total)

    def update_rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        step = self.count_step(group, weight, needed=group["lr_decay"] != 0)
        lr = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        rule = Rule(lr, weight_decay=group["weight_decay"], eps=group["eps"])
        return rule, States(
            exp_avg_sq=self.state_tensor(weight, "sum", initial=group["initial_accumulator_value"])
        )


class RMSprop(SparseOptimizer, torch.optim.RMSprop, QuickToStart):
    """`torch.optim.RMSprop`, where by default a row's averages move only when it has a gradient."""

    def update_rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        self.count_step(group, weight, needed=False)
        rule = Rule(
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            one_minus_beta1=1 - group["alpha"],
            beta2=group["alpha"],
            one_minus_beta2=1 - group["alpha"],
            eps=group["eps"],
            momentum=group["momentum"],
            centered=group["centered"],
        )
        return rule, States(
            exp_avg=self.state_tensor(weight, "grad_avg", needed=group["centered"]),
            exp_avg_sq=self.state_tensor(weight, "square_avg"),
            momentum_buffer=self.state_tensor(weight, "momentum_buffer", needed=group["momentum"]),
        )


class SGD(SparseOptimizer, torch.optim.SGD, QuickToStart):
    """`torch.optim.SGD`, where by default momentum moves a row only when it has a gradient."""

    def update_rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        first_step = self.state.get(weight, {}).get("momentum_buffer") is None
        rule = Rule(
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            momentum=group["momentum"],
            one_minus_dampening=1.0 if first_step else 1 - group["dampening"],
            nesterov=group["nesterov"],
        )
        return rule, States(
            momentum_buffer=self.state_tensor(weight, "momentum_buffer", needed=group["momentum"])
        )
