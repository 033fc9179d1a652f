"""The epilogue of a hidden layer's GEMM: bias, a second term, ReLU and dropout in one pass."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor

from fastrec.ops._core.backends import wants_gpu_speed
from fastrec.ops._core.checks import (
    expect_alike_or_mixed,
    expect_shape,
    expect_tensor,
)
from fastrec.ops._core.description import Gradients
from fastrec.ops._core.operation import Operation
from fastrec.ops._core.trial import Trial, count_rows
from fastrec.ops.relu_dropout import reference, torch_route

SEEDS = 2**62


class Arguments(NamedTuple):
    x: Tensor  # [B, D]
    bias: Tensor | None  # [D]
    other: Tensor | None  # [B, D]
    seed: Tensor | None  # [1]; None if nothing is dropped
    p: float


class Saved(NamedTuple):
    """The result shows where the gradient passes, and the next layer keeps it in memory anyway."""

    out: Tensor
    bias: Tensor | None
    p: float


def check_epilogue(
    op: str,
    x: Tensor,
    units: int,
    bias: Tensor | None,
    other: Tensor | None,
    seed: Tensor | None,
    p: float,
) -> None:
    """Raises unless the arguments suit a result with this many units, and otherwise like `x`."""
    if bias is not None:
        expect_tensor(op, "bias", bias, "units")
        expect_shape(op, "bias", bias, units)
        expect_alike_or_mixed(op, "bias", bias, "x", x, float32=bias)
    if other is not None:
        expect_tensor(op, "other", other, "batch", "units")
        expect_shape(op, "other", other, x.shape[0], units)
        expect_alike_or_mixed(op, "other", other, "x", x, float32=other)
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: p is {p}; expected a number from 0 to 1")
    one_int64 = ((1,), torch.int64, x.device)
    if seed is not None and (seed.shape, seed.dtype, seed.device) != one_int64:
        raise ValueError(f"{op}: expected a seed of one int64 on the device of x")


def draw_seed(like: Tensor) -> Tensor:
    """Draws the seed of a dropout mask from torch's generator."""
    return torch.randint(SEEDS, (1,), device=like.device)


class _ReluDropout(Operation):
    name = "relu_dropout"
    arguments_type = Arguments
    saved_type = Saved
    differentiable = ("x", "bias")
    same_gradient = MappingProxyType({"other": "x"})
    dtype_from = "x"
    reference = staticmethod(reference.relu_dropout)

    def check(self, args: Arguments) -> None:
        x = args.x
        expect_tensor(self.name, "x", x, "batch", "units")
        check_epilogue(self.name, x, x.shape[1], args.bias, args.other, args.seed, args.p)

    def allocate(self, args: Arguments) -> Tensor:
        return args.x.new_empty(*args.x.shape)

    def save(self, args: Arguments, out: Tensor) -> Saved:
        return Saved(out, args.bias, args.p)

    def forward_arguments(self, saved: Saved) -> Arguments:
        """`x` is not saved, but the result has its shape, dtype and device."""
        return Arguments(saved.out, saved.bias, None, None, saved.p)

    def start_trial(self, args: Arguments, *more_batches: Tensor) -> Trial:
        batches = [x for x in (args.x, args.other, *more_batches) if x is not None]
        return Trial(count_rows(batches, args.x.shape[1]), args)

    def trial_arguments(self, args: Arguments, trial: Trial) -> Arguments:
        x, bias, other, seed, p = args
        return Arguments(
            trial.floats_like(x, trial.rows),
            None if bias is None else trial.floats_like(bias),
            None if other is None else trial.floats_like(other, trial.rows),
            None if seed is None else trial.ints_like(seed, (1,), SEEDS),
            p,
        )

    def allocate_gradient(self, name: str, saved: Saved) -> Tensor:
        return super().allocate_gradient("out" if name == "x" else name, saved)

    def formula_backward(self, grad_out: Tensor, saved: Saved, needs: Sequence[bool]) -> Gradients:
        grad_x = reference.passed_gradient(grad_out, saved.out, saved.p)
        return grad_x, grad_x.sum(0)


_RELU_DROPOUT = _ReluDropout()


def _takes_torchs_dropout(x: Tensor, p: float) -> bool:
    """A GPU without the kernel takes it at any size, as the formula's hash needs twenty passes."""
    return torch_route.is_small(x, p) or not _RELU_DROPOUT.backends.has_kernel(x)


def relu_dropout(
    x: Tensor, bias: Tensor | None = None, other: Tensor | None = None, *, p: float = 0.0
) -> Tensor:
    """dropout(ReLU(x + bias + other), p) for `x` and `other` `[B, D]` and `bias` `[D]`.

    torch's generator decides which values are dropped, so `torch.manual_seed` repeats them. They
    need not be those that `nn.Dropout` would choose.

    >>> relu_dropout(torch.tensor([[1.0, -3.0]]), torch.ones(2))
    tensor([[2., 0.]])
    """
    is_tensor = isinstance(x, Tensor)
    if is_tensor and wants_gpu_speed(x) and _takes_torchs_dropout(x, p):
        _RELU_DROPOUT.check(Arguments(x, bias, other, None, float(p)))
        return torch_route.relu_dropout(x, bias, other, p)
    seed = draw_seed(x) if p and is_tensor else None
    return _RELU_DROPOUT(Arguments(x, bias, other, seed, float(p)))


def seeded_relu_dropout(x: Tensor, bias: Tensor | None, seed: Tensor | None, p: float) -> Tensor:
    """`relu_dropout` with a seed from `draw_seed`, so that a mask can be repeated."""
    return _RELU_DROPOUT(Arguments(x, bias, None, seed, p))
