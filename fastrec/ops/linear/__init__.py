"""A hidden layer's GEMM, which on the CPU skips the values that ReLU and dropout have zeroed."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastrec.backend import current
from fastrec.ops._core.checks import (
    expect_alike,
    expect_shape,
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops._core.torch_compat import any_autocast_enabled
from fastrec.ops.linear import cpu, reference


class Arguments(NamedTuple):
    x: Tensor  # [B, K]
    weight: Tensor  # [D, K]


class _Linear(Operation):
    name = "linear"
    arguments_type = Arguments
    differentiable = ("x", "weight")
    autocast = ("x", "weight")
    dtype_from = "x"
    reference = staticmethod(reference.linear)

    def check(self, args: Arguments) -> None:
        x, weight = args.x, args.weight
        expect_tensor("linear", "x", x, "batch", "features")
        expect_tensor("linear", "weight", weight, "units", "features")
        expect_alike("linear", "weight", weight, "x", x)
        expect_shape("linear", "x", x, "batch", weight.shape[1])

    def allocate(self, args: Arguments) -> Tensor:
        return args.x.new_empty(args.x.shape[0], args.weight.shape[0])


_LINEAR = _Linear()


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weightᵀ for `x` `[B, K]` and `weight` `[D, K]`, by torch where our kernel cannot gain.

    >>> linear(torch.tensor([[1.0, 0.0]]), torch.tensor([[2.0, 3.0]]))
    tensor([[2.]])
    """
    if _kernel_can_gain(x, weight):
        return zero_skipping_linear(x, weight)
    return torch.nn.functional.linear(x, weight)


def zero_skipping_linear(x: Tensor, weight: Tensor) -> Tensor:
    """Calls the operation whatever the sizes are."""
    return _LINEAR(Arguments(x, weight))


def _kernel_can_gain(x: Tensor, weight: Tensor) -> bool:
    # A compiled graph serves every batch size, so it must not branch on the amount of work.
    return (
        (torch.compiler.is_compiling() or x.shape[0] * weight.numel() >= cpu.MIN_WORK)
        and x.is_cpu
        and current.cpu in cpu.INSTRUCTION_SETS
        and x.dtype == torch.float32
        and min(weight.shape) >= cpu.MIN_SIDE
        and not any_autocast_enabled()
    )
