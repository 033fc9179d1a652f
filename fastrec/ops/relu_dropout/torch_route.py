"""`relu_dropout` by torch's own operators, for where they take less time than our kernel does."""

import torch
from torch import Tensor
from torch.compiler import is_compiling

from fastrec.backend import gpu

# On fewer values than these, the Python around our kernel takes longer than torch's operators.
MIN_CPU_VALUES = 32768
MIN_CPU_VALUES_WITH_DROPOUT = 2048
MIN_GPU_VALUES = 2**22


def is_small(x: Tensor, p: float) -> bool:
    return _is_small(x, x.numel(), p)


def suits_layer(x: Tensor, units: int, p: float) -> bool:
    """Whether this route is the faster one after torch's GEMM of `x` with this many units."""
    # torch's GEMM adds the bias, which leaves our kernel nothing to fuse unless there is dropout.
    if x.is_cpu and not p and not is_compiling():
        return True
    return _is_small(x, x.shape[0] * units, p)


def _is_small(x: Tensor, values: int, p: float) -> bool:
    if is_compiling():  # A compiled graph serves every batch size.
        return False
    if x.is_cpu:
        return values < (MIN_CPU_VALUES_WITH_DROPOUT if p else MIN_CPU_VALUES)
    return gpu.host_sets_the_pace(x, values, MIN_GPU_VALUES)


def add(x: Tensor, bias: Tensor | None, other: Tensor | None) -> Tensor:
    """Returns the sum in the dtype of `x`, which under autocast is narrower than the bias."""
    if bias is None:
        total = x if other is None else x + other
    else:
        total = x + bias if other is None else (x + bias).add_(other)
    return total if total.dtype == x.dtype else total.to(x.dtype)


def relu_dropout(x: Tensor, bias: Tensor | None, other: Tensor | None, p: float) -> Tensor:
    total = add(x, bias, other)
    active = x.relu() if total is x else total.relu_()  # The caller's tensor must stay intact.
    return torch.dropout(active, p, True) if p else active
