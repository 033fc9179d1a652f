"""A hidden layer's matrix product, which on the CPU skips what ReLU and dropout have zeroed."""

from types import ModuleType

import torch
from torch import Tensor

from fastrec.backend import current
from fastrec.ops._checks import expect_alike, expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.linear import cpu


class _Linear(Operation):
    name = "linear"
    inputs = ("x", "weight")
    reference = staticmethod(torch.nn.functional.linear)

    def check(self, x: Tensor, weight: Tensor) -> None:
        expect_tensor("linear", "x", x, "batch", "features")
        expect_tensor("linear", "weight", weight, "units", "features")
        expect_alike("linear", "weight", weight, "x", x)
        if x.shape[1] != weight.shape[1]:
            raise ValueError(
                f"linear: x has shape {list(x.shape)}; expected [batch, {weight.shape[1]}]"
            )

    def allocate(self, x: Tensor, weight: Tensor) -> Tensor:
        return x.new_empty(x.shape[0], weight.shape[0])

    def _launchers(self, tensor: Tensor) -> ModuleType:
        return cpu


_LINEAR = _Linear()


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weightᵀ for `x` `[B, K]`. Where the kernel could not gain, it is torch's own."""
    if torch.compiler.is_compiling() or x.shape[0] * weight.numel() >= cpu.MIN_WORK:
        usable = x.is_cpu and current.cpu in cpu.INSTRUCTION_SETS and x.dtype == torch.float32
        if usable and min(weight.shape) >= cpu.MIN_SIDE and not torch._C._is_any_autocast_enabled():
            return _LINEAR(x, weight)
    return torch.nn.functional.linear(x, weight)
