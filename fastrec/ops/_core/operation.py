"""The dispatch core, which sends each call of an operation to its formula or to a kernel."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_compiling

from fastrec.ops._core.autocast import to_autocast_dtype
from fastrec.ops._core.autograd import AutogradRule
from fastrec.ops._core.backends import Backends, uses_cpp, wants_gpu_speed
from fastrec.ops._core.description import Description, Gradients
from fastrec.ops._core.fast_path import cache_key
from fastrec.ops._core.gpu_kernels import GpuKernels
from fastrec.ops._core.library import BackwardOperator, ForwardOperator
from fastrec.ops._core.torch_compat import (
    any_autocast_enabled,
    any_requires_grad,
    ignoring_default_device,
    only_mode_is_default_device,
)

MAX_CHECKED_CALLS = 512  # The cache is bounded because a batch size might never repeat.


class Operation(Description):
    """A description that can be called. Its one instance registers `torch.ops.fastrec.<name>`."""

    gpu_kernels_type: ClassVar[type[GpuKernels]] = GpuKernels

    def __init__(self) -> None:
        self.backends = Backends(type(self).__module__)
        self.gpu_kernels = self.gpu_kernels_type(self, self.backends)
        self._backward_operator = BackwardOperator(
            f"{self.name}_backward",
            self,
            len(self.differentiable),
            allocate=self.allocate_gradients,
            launch=self.launch_backward,
        )
        self._forward_operator = ForwardOperator(
            self, self.launch_forward, self._backward_operator.schema_hash
        )
        self._autograd = AutogradRule(
            self, self.backends, self.launch_forward, self.kernel_backward
        )
        self._autograd.register(self._forward_operator)
        self._no_intermediates = (None,) * len(self.intermediates)
        self._checked_calls: dict[Hashable, bool] = {}  # whether each takes torch's route

    def __call__(self, args: Any) -> Tensor:
        """Computes the result for an `Arguments`, in one of three ways.

        1. In plain PyTorch, where there is no kernel, or on a GPU where torch's route is faster.
        2. Through the registered operator, where the compiler, a mode or a subclass must see it.
        3. By the launcher itself, inside an autograd function if a gradient may follow.
        """
        if self.autocast and any_autocast_enabled():
            args = self.cast_for_autocast(args)

        key = cache_key(args)
        if key is None and only_mode_is_default_device():
            with ignoring_default_device():
                return self(args)

        # A call with the shapes, dtypes and options of an earlier one skips the checks.
        takes_torch_route = None if key is None else self._checked_calls.get(key)
        if takes_torch_route is None or self.backends.self_check.failed:
            self.check(args)
            like = getattr(args, self.dtype_from)
            if not self.backends.has_kernel(like):  # Way 1.
                return self.torch_route(args) if wants_gpu_speed(like) else self.formula(args)
            # A compiled graph serves every batch size, so it cannot choose by the shape.
            takes_torch_route = not is_compiling() and self.prefers_torch(args)
            if key is not None:
                if len(self._checked_calls) >= MAX_CHECKED_CALLS:
                    self._checked_calls.clear()
                self._checked_calls[key] = takes_torch_route
        if takes_torch_route:
            return self.torch_route(args)  # Way 1.
        if key is None:
            return self._forward_operator(args)  # Way 2.

        # Way 3.
        training = torch.is_grad_enabled()
        if training and any_requires_grad(*args):
            return self._autograd.apply(*args)
        return self.launch_forward(args, for_backward=False, training=training)[0]

    def cast_for_autocast(self, args: Any) -> Any:
        """Returns the arguments with those named in `autocast` cast to autocast's dtype."""
        named = zip(self.arguments_type._fields, args, strict=True)
        return self.arguments_type(
            *[to_autocast_dtype(x) if name in self.autocast else x for name, x in named]
        )

    def launch_forward(
        self, args: Any, for_backward: bool = True, training: bool = True
    ) -> tuple[Any, ...]:
        """Runs the forward kernel. Returns the result, followed by the intermediates.

        `training` says whether the caller has gradients switched on, if only for later layers.
        """
        out = self.allocate(args)
        on_cpp = uses_cpp(out)
        results: tuple[Any, ...] = (out,)
        if self.intermediates:
            skipped = on_cpp and not for_backward
            results += self._no_intermediates if skipped else self.allocate_intermediates(args)
        if on_cpp:
            self.backends.cpu.forward(*(args + results))
        else:
            self.gpu_kernels.forward(args, results, training)
        return results

    def kernel_backward(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        """Returns the kernels' gradients. A subclass may change their shape or make them sparse."""
        return self._backward_operator(grad_out, saved, needs)

    def launch_backward(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        """Runs the backward kernel. Returns the gradients."""
        if not any(needs):
            return [None] * len(needs)
        if not uses_cpp(grad_out):
            return self.gpu_kernels.backward(grad_out, saved, needs)
        gradients = self.allocate_gradients(saved, needs)
        self.backends.cpu.backward(grad_out, *saved, *gradients)
        return gradients
