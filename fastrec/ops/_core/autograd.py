"""Connects an operation's kernels to autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastrec.ops._core.backends import Backends
from fastrec.ops._core.description import Description, Gradients
from fastrec.ops._core.library import LIBRARY, ForwardOperator, count_tensors
from fastrec.ops._core.torch_compat import fast_apply


class AutogradRule:
    """Saves what the backward pass needs, and hands each gradient to its argument.

    The one rule is installed twice. Calls that skip the dispatcher use it as an autograd function,
    through `apply`. That costs a fraction of the rule that `register` gives to `torch.library`.
    """

    def __init__(
        self,
        operation: Description,
        backends: Backends,
        launch_forward: Callable[[Any], tuple[Any, ...]],
        kernel_backward: Callable[[Tensor, Any, Sequence[bool]], Gradients],
    ) -> None:
        self._operation = operation
        self._backends = backends
        self._launch_forward = launch_forward
        self._kernel_backward = kernel_backward
        self._saved_type = operation.saved_type or operation.arguments_type
        self._saved_tensor_count = count_tensors(self._saved_type)
        # For each argument, the index of its gradient among the backward pass's results, or None.
        indices = {name: index for index, name in enumerate(operation.differentiable)}
        self._gradient_indices = [
            indices.get(operation.same_gradient.get(name, name))
            for name in operation.arguments_type._fields
        ]
        methods = {"forward": staticmethod(self.forward), "backward": staticmethod(self.backward)}
        # The class is named after the operation, since profiles and `grad_fn` show that name.
        self.apply = fast_apply(
            type(f"fastrec_{operation.name}", (torch.autograd.Function,), methods)
        )

    def register(self, operator: ForwardOperator) -> None:
        torch.library.register_autograd(
            operator.registered, self.backward, setup_context=self._setup_context, lib=LIBRARY
        )

    def forward(self, ctx: Any, *arguments: Any) -> Tensor:
        args = self._operation.arguments_type._make(arguments)
        results = self._launch_forward(args)
        self._save(ctx, args, results)
        return results[0]

    def backward(
        self, ctx: Any, grad_out: Tensor, *grad_intermediates: Tensor
    ) -> tuple[Tensor | None, ...]:
        operation = self._operation
        saved = self._saved_type._make(ctx.saved_tensors + ctx.options)
        needs = [False] * len(operation.differentiable)
        receivers = []
        for position, needed in enumerate(ctx.needs_input_grad):
            if needed:
                index = self._gradient_indices[position]
                if index is None:
                    name = operation.arguments_type._fields[position]
                    raise ValueError(f"{operation.name}: no kernel has a gradient for {name}")
                needs[index] = True
                receivers.append((position, index))

        # Grad mode is on only if a second derivative may follow, and no kernel provides one.
        if torch.is_grad_enabled() or not self._backends.has_kernel(grad_out):
            gradients = operation.formula_backward(grad_out, saved, needs)
        else:
            gradients = self._kernel_backward(grad_out, saved, needs)

        by_argument: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        for position, index in receivers:
            by_argument[position] = gradients[index]
        return tuple(by_argument)

    def _setup_context(
        self, ctx: Any, inputs: Sequence[Any], keyword_only_inputs: Any, output: Any
    ) -> None:
        results = output if self._operation.intermediates else (output,)
        ctx.mark_non_differentiable(*results[1:])
        self._save(ctx, self._operation.arguments_type._make(inputs), results)

    def _save(self, ctx: Any, args: Any, results: Sequence[Tensor]) -> None:
        saved = self._operation.save(args, *results)
        ctx.save_for_backward(*saved[: self._saved_tensor_count])
        ctx.options = saved[self._saved_tensor_count :]
