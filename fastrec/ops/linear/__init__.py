"""A hidden layer on the CPU: a GEMM that skips zeros, whose epilogue does the rest of the layer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fastrec.backend import current
from fastrec.ops._core.autocast import autocast_dtype, no_autocast
from fastrec.ops._core.checks import expect_alike, expect_shape, expect_tensor
from fastrec.ops._core.description import Gradients
from fastrec.ops._core.operation import Operation
from fastrec.ops._core.torch_compat import transform_active
from fastrec.ops.linear import cpu, reference
from fastrec.ops.relu_dropout import check_epilogue, draw_seed
from fastrec.ops.relu_dropout.reference import passed_gradient


class Arguments(NamedTuple):
    x: Tensor  # [B, K]
    weight: Tensor  # [D, K]
    bias: Tensor | None  # [D]
    other: Tensor | None  # [B, D]
    seed: Tensor | None  # [1]; None if nothing is dropped
    p: float
    relu: bool  # whether ReLU and dropout follow the sum


class Saved(NamedTuple):
    x: Tensor
    weight: Tensor
    bias: Tensor | None
    active: Tensor | None  # the result if `relu`, which shows where the gradient passes
    p: float


class _Linear(Operation):
    name = "linear"
    arguments_type = Arguments
    saved_type = Saved
    differentiable = ("x", "weight", "bias", "other")
    autocast = ("x", "weight")
    dtype_from = "x"
    reference = staticmethod(reference.linear)

    def check(self, args: Arguments) -> None:
        x, weight = args.x, args.weight
        expect_tensor("linear", "x", x, "batch", "features")
        expect_tensor("linear", "weight", weight, "units", "features")
        expect_alike("linear", "weight", weight, "x", x)
        expect_shape("linear", "x", x, "batch", weight.shape[1])
        check_epilogue("linear", x, weight.shape[0], args.bias, args.other, args.seed, args.p)

    def allocate(self, args: Arguments) -> Tensor:
        return args.x.new_empty(args.x.shape[0], args.weight.shape[0])

    def save(self, args: Arguments, out: Tensor) -> Saved:
        return Saved(args.x, args.weight, args.bias, out if args.relu else None, args.p)

    def allocate_gradient(self, name: str, saved: Saved) -> Tensor:
        return super().allocate_gradient("active" if name == "other" else name, saved)

    def kernel_backward(self, grad_out: Tensor, saved: Saved, needs: Sequence[bool]) -> Gradients:
        if saved.active is not None:
            return super().kernel_backward(grad_out, saved, needs)
        # Without ReLU the gradient of `other` is `grad_out` itself, and needs no copy.
        *gradients, _ = super().kernel_backward(grad_out, saved, [*needs[:-1], False])
        return [*gradients, grad_out]

    def formula_backward(self, grad_out: Tensor, saved: Saved, needs: Sequence[bool]) -> Gradients:
        grad = (
            grad_out if saved.active is None else passed_gradient(grad_out, saved.active, saved.p)
        )
        with no_autocast(grad.device.type):
            return grad @ saved.weight, grad.T @ saved.x, grad.sum(0), grad


_LINEAR = _Linear()


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weightᵀ for `x` `[B, K]` and `weight` `[D, K]`, by torch where our kernel cannot gain.

    >>> linear(torch.tensor([[1.0, 0.0]]), torch.tensor([[2.0, 3.0]]))
    tensor([[2.]])
    """
    if kernel_can_gain(x, weight):
        return fused_linear(x, weight)
    return torch.nn.functional.linear(x, weight)


def fused_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    other: Tensor | None = None,
    *,
    relu: bool = False,
    p: float = 0.0,
) -> Tensor:
    """x @ weightᵀ + bias + other, whatever the sizes are. With `relu`, as `relu_dropout` of that.

    >>> fused_linear(torch.tensor([[1.0], [-2.0]]), torch.ones(1, 1), torch.ones(1), relu=True)
    tensor([[2.],
            [0.]])
    """
    seed = draw_seed(x) if relu and p else None
    return _LINEAR(Arguments(x, weight, bias, other, seed, float(p), relu))


def kernel_can_gain(x: Tensor, weight: Tensor) -> bool:
    """Whether `fused_linear` is faster on these arguments than torch's GEMM and a further pass."""
    # A compiled graph serves every batch size, so it must not branch on the number of rows.
    any_batch = torch.compiler.is_compiling()
    rows, (units, features) = x.shape[0], weight.shape
    if not any_batch and rows * units * features < cpu.MIN_HALF.work:
        return False
    if not (x.is_cpu and current.cpu in cpu.INSTRUCTION_SETS) or transform_active():
        return False
    dtype = autocast_dtype(x)
    least = cpu.MIN_FLOAT32 if dtype == torch.float32 else cpu.MIN_HALF
    enough_rows = any_batch or (rows >= least.rows and rows * units * features >= least.work)
    return enough_rows and units >= least.units and cpu.has_own_gemm(dtype)
