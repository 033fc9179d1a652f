"""An operation, as the contract tests see it."""

import contextlib
import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import torch

from fastrec import ops
from fastrec.ops.linear import zero_skipping_linear


@dataclass(frozen=True)
class Entry:
    op: str
    axes: str  # a letter for each size; the batch is first
    inputs: dict[str, str]  # each input's axes
    oracle: Callable  # the definition, in literal loops
    eager: Callable  # the usual PyTorch code, whose error in half types is the limit
    small: tuple[int, ...]
    awkward: tuple[tuple[int, ...], ...]  # sizes that cross tile edges in every back end
    large: tuple[tuple[int, ...], ...]  # enough for several blocks and threads
    options: dict = field(default_factory=dict)
    bare: Callable | None = None  # the registered operator's arguments, where they differ
    packed: bool | None = None  # forces one of the C++ routes
    never_zero = "VT"  # tokens need a word, and a window a tap
    has_gpu_kernel = True

    def __str__(self):
        route = {None: [], True: ["packed"], False: ["direct"]}[self.packed]
        route += [self.inputs["kernel"]] if "kernel" in self.inputs else []
        return "-".join(
            [self.op, *(f"{k}={v}" for k, v in self.options.items() if v is not True), *route]
        )

    def __call__(self, *inputs):
        return getattr(ops, self.op)(*inputs, **self.options)

    def reference(self, *inputs):
        module = importlib.import_module(f"fastrec.ops.{self.op}.reference")
        [formula] = [f for name, f in vars(module).items() if name.endswith(self.op)]
        return formula(*self.arguments(inputs))

    def arguments(self, inputs):
        return (
            self.bare(*inputs, **self.options) if self.bare else (*inputs, *self.options.values())
        )

    def make(self, sizes=None, dtype=torch.float32, device="cpu"):
        size = dict(zip(self.axes, sizes or self.small, strict=True))
        size |= {"P": math.comb(size.get("N", 0), 2), "1": 1}
        shapes = [[size[axis] for axis in axes] for axes in self.inputs.values()]
        return [
            torch.randint(size["V"], shape).to(device)
            if name == "tokens"
            else (torch.randn(shape) + (name == "bias")).to(device, dtype).requires_grad_()
            for name, shape in zip(self.inputs, shapes, strict=True)
        ]

    def route(self):
        if self.packed is None:
            return contextlib.nullcontext()
        module = importlib.import_module(f"fastrec.ops.{self.op}.cpu")
        return mock.patch.object(module, "prefers_packed", return_value=self.packed)


@dataclass(frozen=True)
class LinearEntry(Entry):
    """Calls the operation itself, since `linear` leaves small products to torch."""

    has_gpu_kernel = False

    def __call__(self, x, weight):
        return zero_skipping_linear(x, weight)

    def reference(self, x, weight):
        return x @ weight.T

    def make(self, sizes=None, dtype=torch.float32, device="cpu"):
        """Most of `x` is zero, as after a ReLU with dropout. The kernel takes nothing denser."""
        x, weight = super().make(sizes, dtype, device)
        x.detach().mul_(torch.rand(x.shape).to(device) < 0.4)
        return [x, weight]
