"""Runs an operation's Triton launchers under the self-check, with the formula standing by."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastrec.backend.threads import in_new_thread
from fastrec.ops._core.backends import Backends, launch_on
from fastrec.ops._core.description import Description, Gradients
from fastrec.ops._core.trial import exact_copy


class GpuKernels:
    """The Triton side of one operation.

    A launcher that chooses a route by the batch size returns that route, and takes it again as the
    keyword `route`. A trial then runs the very kernels that the caller's larger batch did.
    """

    def __init__(self, operation: Description, backends: Backends) -> None:
        self.operation = operation
        self.backends = backends

    def forward(self, args: Any, results: tuple[Any, ...], training: bool) -> None:
        """Fills in the result and the intermediates."""
        if not self.backends.self_check.run(
            args,
            lambda: self._launch_forward(args, results, training),
            lambda route: self._try_forward(args, route),
        ):
            # The intermediates are left as they are, since the backward pass is the formula's too.
            with torch.no_grad():
                results[0].copy_(self.operation.formula(args))

    def backward(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        gradients = self.allocate_gradients(saved, needs)
        if not self.backends.self_check.run(
            (grad_out, *saved),
            lambda: self._launch_backward(grad_out, saved, gradients),
            lambda route: self._try_backward(grad_out, saved, needs, route),
        ):
            stream: Any = contextlib.nullcontext()
            if grad_out.is_cuda:
                stream = torch.cuda.current_stream(grad_out.device)
            in_new_thread(self._backward_by_formula, stream, grad_out, saved, needs, gradients)
        return gradients

    # The look-ups, whose kernels give rows of a gradient, override the next three.

    def allocate_gradients(self, saved: Any, needs: Sequence[bool]) -> Gradients:
        return self.operation.allocate_gradients(saved, needs)

    def as_dense(self, saved: Any, gradients: Gradients) -> Gradients:
        """Returns the launcher's gradients in the shapes of the arguments."""
        return gradients

    def fill_by_formula(
        self, grad_out: Tensor, saved: Any, needs: Sequence[bool], gradients: Gradients
    ) -> None:
        computed = self.operation.formula_backward(grad_out, saved, needs)
        for gradient, values in zip(gradients, computed, strict=True):
            if gradient is not None and values is not None:
                # Where a gradient repeats along an axis, the kernels write it once.
                gradient.copy_(values[tuple(map(slice, gradient.shape))])

    def _backward_by_formula(
        self, stream: Any, grad_out: Tensor, saved: Any, needs: Sequence[bool], gradients: Gradients
    ) -> None:
        """Differentiates the formula, which takes a new thread: an operator's own cannot do it."""
        leaves = {
            name: getattr(saved, name).detach().requires_grad_()
            for name, needed in zip(self.operation.differentiable, needs, strict=True)
            if needed and name in saved._fields
        }
        # Autograd's thread for this GPU may be the one that waits for us.
        alone = torch.autograd.set_multithreading_enabled(False)
        with alone, stream, torch.no_grad():
            self.fill_by_formula(grad_out, saved._replace(**leaves), needs, gradients)

    def _launch_forward(
        self, args: Any, results: tuple[Any, ...], training: bool, **route: Any
    ) -> Any:
        # A bad id shows as NaN, except in training, where a NaN would spread to the weights.
        if self.operation.reads_ids:
            results += (0.0 if training else torch.nan,)
        return launch_on(args[0], self.backends.gpu.forward, *args, *results, **route)

    def _launch_backward(
        self, grad_out: Tensor, saved: Any, gradients: Gradients, **route: Any
    ) -> Any:
        launcher = self.backends.gpu.backward
        return launch_on(grad_out, launcher, grad_out, *saved, *gradients, **route)

    def _run_forward(self, args: Any, route: Any) -> tuple[Tensor, ...]:
        results = (self.operation.allocate(args), *self.operation.allocate_intermediates(args))
        self._launch_forward(args, results, training=False, **_as_keyword(route))
        return results

    def _try_forward(self, callers_args: Any, route: Any) -> None:
        trial = self.operation.start_trial(callers_args)
        args = self.operation.trial_arguments(callers_args, trial)
        out, *intermediates = self._run_forward(args, route)
        exact = _exact(args)
        trial.compare("the result", out, self.operation.formula(exact))
        found = dict(zip(self.operation.intermediates, intermediates, strict=True))
        for name, expected in self.operation.expected_intermediates(exact).items():
            trial.compare(name, found[name].float(), expected.double())

    def _try_backward(
        self, callers_grad: Tensor, callers_saved: Any, needs: Sequence[bool], route: Any
    ) -> None:
        operation = self.operation
        callers_args = operation.forward_arguments(callers_saved)
        trial = operation.start_trial(callers_args, callers_grad)
        args = operation.trial_arguments(callers_args, trial)
        if operation.intermediates:
            saved = operation.save(args, *self._run_forward(args, route))
        else:
            out = operation.allocate(args).copy_(operation.formula(_exact(args)))
            saved = operation.save(args, out)
        grad_out = trial.floats_like(callers_grad, trial.rows)
        gradients = self.allocate_gradients(saved, needs)
        self._launch_backward(grad_out, saved, gradients, **_as_keyword(route))
        expected = operation.formula_backward(exact_copy(grad_out), _exact(saved), needs)
        found = self.as_dense(saved, gradients)
        for name, ours, theirs in zip(operation.differentiable, found, expected, strict=True):
            if ours is not None and theirs is not None:
                trial.compare(f"the gradient of {name}", ours, theirs.to_dense())


def _as_keyword(route: Any) -> dict[str, Any]:
    return {} if route is None else {"route": route}


def _exact(members: Any) -> Any:
    return members._make(map(exact_copy, members))
