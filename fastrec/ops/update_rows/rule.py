"""One update rule, of which SGD, Adagrad, RMSprop and Adam each use some stages.

The names are those of `torch.optim`, and reference.py spells the rule out.
"""

from typing import NamedTuple

from torch import Tensor


class States(NamedTuple):
    """The optimizer's state, each of the weight's shape. A stage whose state is None is skipped."""

    exp_avg: Tensor | None = None  # RMSprop's `grad_avg`
    exp_avg_sq: Tensor | None = None  # RMSprop's `square_avg`, and Adagrad's `sum`
    max_exp_avg_sq: Tensor | None = None  # for AMSGrad
    momentum_buffer: Tensor | None = None


class Rule(NamedTuple):
    """The hyperparameters of one step, in the order of `UpdateRule` in csrc/kernels.h."""

    # These two change from step to step, so a CUDA graph needs them as tensors on the GPU.
    lr: float | Tensor
    decay_factor: float | Tensor = 1.0  # Decoupled weight decay multiplies the weight by this.
    grad_sign: float = 1.0  # -1 for `maximize`
    weight_decay: float = 0.0  # the L2 penalty, which is added to the gradient
    one_minus_beta1: float = 0.0
    beta2: float = 1.0
    one_minus_beta2: float = 1.0  # Adagrad has 1 for both, and so keeps a plain sum.
    eps: float = 0.0
    momentum: float = 0.0
    one_minus_dampening: float = 1.0
    centered: bool = False
    nesterov: bool = False


ADD = Rule(lr=-1.0)  # adds the gradient to the weight
