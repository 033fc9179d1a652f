"""One update rule, of which SGD, Adagrad, RMSprop and Adam each use some stages.

The names are those of `torch.optim`, and reference.py spells the rule out.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class States(NamedTuple):
    """The optimizer's state, each of the weight's shape. A stage whose state is None is skipped."""

    exp_avg: Tensor | None = None  # RMSprop's `grad_avg`
    exp_avg_sq: Tensor | None = None  # RMSprop's `square_avg`, and Adagrad's `sum`
    max_exp_avg_sq: Tensor | None = None  # for AMSGrad
    momentum_buffer: Tensor | None = None


class Rule(NamedTuple):
    """The hyperparameters of one step, in the order of `UpdateRule` in csrc/kernels.h."""

    # What may be a tensor changes from step to step, so a CUDA graph needs it on the GPU.
    lr: float | Tensor
    decay_factor: float | Tensor = 1.0  # Decoupled weight decay multiplies the weight by this.
    grad_sign: float = 1.0  # -1 for `maximize`
    weight_decay: float = 0.0  # the L2 penalty, which is added to the gradient
    one_minus_beta1: float = 0.0
    beta2: float = 1.0
    one_minus_beta2: float = 1.0  # Adagrad has 1 for both, and so keeps a plain sum.
    eps: float | Tensor = 0.0
    momentum: float = 0.0
    one_minus_dampening: float = 1.0
    min_weight: float = 0.0  # A weight of smaller magnitude is flushed to zero.
    min_moment: float = 0.0  # The same holds for `exp_avg` and `momentum_buffer`.
    centered: bool = False
    nesterov: bool = False

    def flushing(self, dtype: torch.dtype) -> "Rule":
        """Returns the rule for a step on all rows, in which values without a gradient die away.

        They would end as subnormal numbers, which are slow. A product of three float32 weights
        above the threshold is still normal, and the square of a moment below its own is not.
        """
        if dtype == torch.float64:
            return self._replace(min_weight=2.0**-80, min_moment=2.0**-140)
        return self._replace(min_weight=2.0**-40, min_moment=2.0**-70)


ADD = Rule(lr=-1.0)  # adds the gradient to the weight
