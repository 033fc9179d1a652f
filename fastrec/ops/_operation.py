"""What all operations share: autocast, the choice of route, registration and autograd."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from fastrec import backend
from fastrec.backend import current
from fastrec.ops._checks import accumulator, expect_like
from fastrec.ops._registry import LIBRARY, Operator, description, run_on

REMEMBERED_CALLS = 512  # for each operation, whose batch size might never repeat
_any_autocast, _any_requires_grad = torch._C._is_any_autocast_enabled, torch._C._any_requires_grad


class Operation:
    """One operation. A subclass in `fastrec.ops.<name>` describes it and an instance runs it.

    Its arguments are `inputs`, all tensors, and then `options`. The sibling modules `cpu` and `gpu`
    each have two launchers, which fill in tensors that are allocated here:

        forward(*inputs, *options, *results)
        backward(grad, *kept, *options, *gradients)    a gradient is None where it is not needed

    They are registered as `torch.ops.fastrec.<name>` and `<name>_backward`.
    """

    name: str
    inputs: tuple[str, ...]  # "bias?" may be None
    options: tuple[str, ...] = ()  # as in a schema: "bool squared"
    saved: tuple[str, ...] = ()  # names for what `save` returns
    result_count = 1  # results after the first only serve the backward pass
    leader = 0  # the input whose dtype the result has
    casts = True  # off where memory sets the speed, and a cast would cost more than the operation

    def autocast(self, *args: Any) -> tuple[Any, ...]:
        """The arguments under autocast: by default, cast as those of a matrix product are."""
        return tuple(map(autocast_to, args)) if self.casts else args

    def check(self, *args: Any) -> None:
        """Raises if the arguments do not fit together."""
        raise NotImplementedError

    def reference(self, *args: Any) -> Tensor:
        """The formula in plain PyTorch."""
        raise NotImplementedError

    def allocate(self, *args: Any) -> Tensor:
        """An empty result."""
        raise NotImplementedError

    def allocate_saved(self, *args: Any) -> tuple[Tensor, ...]:
        """The further results. The C++ launcher gets None for each if no gradient can follow."""
        return ()

    def save(self, results: Sequence[Tensor], *options: Any) -> Sequence[Tensor | None]:
        """What the backward launcher needs beside the inputs."""
        return results[1:]

    def allocate_gradient(self, index: int, tensor: Tensor) -> Tensor:
        """An empty gradient for input `index`, of a shape that broadcasts to the input's."""
        return torch.empty_like(tensor, memory_format=torch.contiguous_format)

    def __init__(self) -> None:
        self._count, self._unsaved = len(self.inputs), (None,) * (self.result_count - 1)
        self._cpu = importlib.import_module(f"{type(self).__module__}.cpu")
        tensors = [f"Tensor{'?' * name.endswith('?')} {name.rstrip('?')}" for name in self.inputs]
        saved = [f"Tensor? {name}" for name in self.saved]
        self._forward_op = Operator(
            self.name, [*tensors, *self.options], self.result_count, self._forward, self.check
        )
        self._backward_schema = ["Tensor grad", *tensors, *saved, *self.options, "int needed"]
        self._backward_op = Operator(
            f"{self.name}_backward",
            self._backward_schema,
            self._count,
            self._backward,
            self._check_backward,
        )
        torch.library.register_autograd(
            self._forward_op.registered,
            self._differentiate,
            setup_context=self._remember,
            lib=LIBRARY,
        )
        # The same rule as a plain Function, which costs a fraction of the registered one per call.
        self._record_watched = self._function(self._forward_op).apply
        direct = self._function(functools.partial(self._forward, True))
        # Function.apply less its care for torch.func, which these calls never need.
        self._record = super(torch.autograd.Function, direct).apply  # type: ignore[misc]
        self._passed: set[tuple[Any, ...]] = set()  # descriptions of calls that a kernel can take

    def _function(self, run: Callable[..., Any]) -> Any:
        def forward(ctx: Any, *args: Any) -> Tensor:
            output = run(*args)
            results = (output,) if self.result_count == 1 else output
            self._keep(ctx, args, results)
            return results[0]

        rule = {"forward": staticmethod(forward), "backward": staticmethod(self._differentiate)}
        return type(f"fastrec_{self.name}", (torch.autograd.Function,), rule)

    def __call__(self, *args: Any) -> Tensor:
        if _any_autocast():
            args = self.autocast(*args)
        known = None if is_compiling() or needs_plain_torch() else description(args)
        if known is None or known not in self._passed:
            self.check(*args)
            if not has_kernel(args[self.leader]):
                return self._plain(*args)
            if known is None:
                return self._call_watched(args)
            if len(self._passed) >= REMEMBERED_CALLS:
                self._passed.clear()
            self._passed.add(known)
        if torch.is_grad_enabled() and _any_requires_grad(*args):
            return self._record(*args)
        if args[0].is_cpu and current.kernels:
            self._cpu.forward(*args, result := self.allocate(*args), *self._unsaved)
            return result
        results = self._forward(True, *args)
        return results if self.result_count == 1 else results[0]

    def _call_watched(self, args: tuple[Any, ...]) -> Tensor:
        if is_compiling():
            results = self._forward_op.registered(*args)
        elif torch.is_grad_enabled() and _any_requires_grad(*args):
            return self._record_watched(*args)
        else:
            results = self._forward_op(*args)
        return results if self.result_count == 1 else results[0]

    def _plain(self, *args: Any) -> Tensor:
        """The reference formula, with the kernels' float32 sums."""
        first = args[self.leader]
        wide = [x.to(accumulator(x)) if _is_float(x) else x for x in args]
        with no_autocast(first.device.type):
            return self.reference(*wide).to(first.dtype)

    @functools.cached_property
    def _gpu(self) -> ModuleType:
        return importlib.import_module(f"{type(self).__module__}.gpu")

    def _launchers(self, tensor: Tensor) -> ModuleType:
        return self._cpu if tensor.is_cpu and current.kernels else self._gpu

    def _forward(self, launch: bool, *args: Any) -> Any:
        results = self.allocate(*args), *self.allocate_saved(*args)
        if launch:
            run_on(args[0], self._launchers(args[0]).forward, *args, *results)
        return results[0] if self.result_count == 1 else results

    def _backward(self, launch: bool, grad: Tensor, *args: Any) -> Any:
        *args, needed = args  # type: ignore[assignment]
        gradients = [
            self.allocate_gradient(index, args[index]) if needed >> index & 1 else None
            for index in range(self._count)
        ]
        if launch and needed % (1 << self._count):
            run_on(grad, self._launchers(grad).backward, grad, *args, *gradients)
        filled = [grad.new_empty(0) if x is None else x for x in gradients]
        return filled[0] if self._count == 1 else tuple(filled)

    def _check_backward(self, grad: Tensor, *args: Any) -> None:
        """Holds a call of the backward operator against what the forward one would have made."""
        middle = self._count + len(self.saved)
        inputs, saved, options = args[: self._count], args[self._count : middle], args[middle:-1]
        self.check(*inputs, *options)
        results = self.allocate(*inputs, *options), *self.allocate_saved(*inputs, *options)
        expected = (results[0], *self.save(results, *options))
        for name, given, made in zip(("grad", *self.saved), (grad, *saved), expected, strict=True):
            if made is not None or given is not None:
                expect_like(f"{self.name}_backward", name, given, made)

    def _remember(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        results = (output,) if self.result_count == 1 else output
        ctx.mark_non_differentiable(*results[1:])
        self._keep(ctx, inputs, results)

    def _keep(self, ctx: Any, args: Sequence[Any], results: Sequence[Tensor]) -> None:
        ctx.options = args[self._count :]
        ctx.save_for_backward(*args[: self._count], *self.save(results, *ctx.options))

    def _differentiate(self, ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        kept, wanted = ctx.saved_tensors, ctx.needs_input_grad
        gradients: list[Tensor | None] = [None] * len(wanted)
        indices = [index for index in range(self._count) if wanted[index]]
        if torch.is_grad_enabled() or not has_kernel(grad):
            found = self._differentiate_plain(grad, kept[: self._count], ctx.options, indices)
            for index, gradient in zip(indices, found, strict=True):
                gradients[index] = gradient
            return tuple(gradients)
        needed = sum([1 << index for index in indices])
        found = self._gradients(grad, (*kept, *ctx.options), needed)
        for index in indices:
            gradient = found if self._count == 1 else found[index]
            shape = kept[index].shape
            gradients[index] = gradient if gradient.shape == shape else gradient.expand(shape)
        return tuple(gradients)

    def _gradients(self, grad: Tensor, args: Sequence[Any], needed: int) -> Any:
        return self._backward_op(grad, *args, needed)

    def _differentiate_plain(
        self, grad: Tensor, inputs: Sequence[Tensor], options: Sequence[Any], indices: list[int]
    ) -> Any:
        """Gradients that can be differentiated again."""
        again = torch.is_grad_enabled()
        with torch.enable_grad(), no_autocast(grad.device.type):
            # Fresh views, or an input that was computed from another would be counted twice.
            views = [x if x is None else x.view_as(x) for x in inputs]
            result = self._plain(*views, *options)
            return torch.autograd.grad(
                result, [views[i] for i in indices], grad, create_graph=again
            )


def has_kernel(tensor: Tensor) -> bool:
    """Whether a kernel can serve, or the formula must."""
    if tensor.is_cpu:
        usable = current.cpu != "reference"
    else:
        usable = tensor.is_cuda and current.cuda == "triton"
    if not usable:
        if not is_compiling():
            backend.warn_once(tensor.device.type)
        return False
    if tensor.dtype == torch.float64 and not (tensor.is_cpu and current.cpu != "triton"):
        return False
    return not needs_plain_torch()


def needs_plain_torch() -> bool:
    """Whether export, tracing, forward-mode autograd or `torch.func` is looking at the call."""
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch.compiler._is_exporting_flag  # torch 2.10's is_exporting() is true when compiling
        or torch.jit.is_tracing()
    )


def _autocasting(device_type: str) -> bool:
    return device_type != "meta" and torch.is_autocast_enabled(device_type)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def autocast_to(value: Any) -> Any:
    """`value` in the autocast dtype of its device, if it is a tensor that autocast would cast."""
    if not _is_float(value) or value.dtype == torch.float64 or not _autocasting(value.device.type):
        return value
    return value.to(torch.get_autocast_dtype(value.device.type))


def no_autocast(device_type: str) -> contextlib.AbstractContextManager[Any]:
    if _autocasting(device_type):
        return torch.autocast(device_type, enabled=False)
    return contextlib.nullcontext()
