"""What an operation says about itself. Each `fastrec/ops/<name>/__init__.py` fills this in."""

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar

import torch
from torch import Tensor

from fastrec.ops._core.autocast import is_float_tensor, no_autocast
from fastrec.ops._core.checks import accumulation_dtype, expect_like
from fastrec.ops._core.trial import Trial, count_rows

Gradients = Sequence[Tensor | None]  # one for each name in `differentiable`; None if not needed


class Description:
    """An operation's arguments, checks, result and formula, with no knowledge of back ends.

    The modules `cpu` and `gpu` beside the subclass hold launchers, which fill in the tensors that
    the methods here allocate. Their parameters have the names that the description gives:

        forward(<members of Arguments>, out, <intermediates>)
        backward(grad_out, <members of Saved>, <grad_NAME for each differentiable NAME>)

    A gradient that is not needed is None. The C++ launcher also gets None for each intermediate if
    no backward pass can follow. If `reads_ids`, Triton's forward launcher ends with `bad_result`,
    the number that an id out of range adds to its row.
    """

    name: ClassVar[str]
    # The NamedTuple `Arguments`, with the tensors first. It also gives the operator's schema.
    arguments_type: ClassVar[Any]
    # The NamedTuple `Saved`, of what the backward pass needs. None means the arguments themselves.
    saved_type: ClassVar[Any] = None
    # The arguments whose gradients the backward launcher computes.
    differentiable: ClassVar[tuple[str, ...]]
    # Further arguments that have a gradient, each with the argument whose gradient equals its own.
    same_gradient: ClassVar[Mapping[str, str]] = MappingProxyType({})
    # Tensors that the forward launcher writes beside `out`, for the backward pass alone.
    intermediates: ClassVar[tuple[str, ...]] = ()
    # The arguments that autocast casts. Where memory sets the speed, a cast would cost more than
    # the operation, so there are none.
    autocast: ClassVar[tuple[str, ...]] = ()
    # The argument whose dtype the result has.
    dtype_from: ClassVar[str]
    # Whether the kernels read ids, of which one may be out of range.
    reads_ids: ClassVar[bool] = False

    def check(self, args: Any) -> None:
        """Raises if the arguments do not fit together. It may only look at their metadata."""
        raise NotImplementedError

    def reference(self, *arguments: Any) -> Tensor:
        """Computes the result in plain PyTorch. It is the function in the module `reference`."""
        raise NotImplementedError

    def allocate(self, args: Any) -> Tensor:
        """Returns an uninitialised result, for the kernels to fill in."""
        raise NotImplementedError

    def allocate_intermediates(self, args: Any) -> tuple[Tensor, ...]:
        """Returns an uninitialised tensor for each name in `intermediates`."""
        return ()

    def save(self, args: Any, out: Tensor, *intermediates: Any, **named: Any) -> Any:
        """Returns a `Saved`, given the arguments, the result and the intermediates."""
        return args

    def allocate_gradient(self, name: str, saved: Any) -> Tensor:
        """Returns an uninitialised gradient for the argument of this name."""
        return torch.empty_like(getattr(saved, name), memory_format=torch.contiguous_format)

    def allocate_gradients(self, saved: Any, needs: Sequence[bool]) -> Gradients:
        return [
            self.allocate_gradient(name, saved) if needed else None
            for name, needed in zip(self.differentiable, needs, strict=True)
        ]

    def start_trial(self, args: Any, *more_batches: Tensor) -> Trial:
        """Returns the source of inputs for the self-check of the kernels that `args` compiled."""
        batch, *weights = (x for x in args if isinstance(x, Tensor))
        per_row = math.prod(batch.shape[1:]) + sum(x.numel() for x in weights)
        return Trial(count_rows([batch, *more_batches], per_row), args, self.has_kinks(args))

    def has_kinks(self, args: Any) -> bool:
        """Whether the gradient jumps at some inputs, as that of a maximum does."""
        return False

    def expected_intermediates(self, args: Any) -> dict[str, Tensor]:
        """Returns those that depend on the route, which a backward pass's trial might not take."""
        return {}

    def trial_arguments(self, args: Any, trial: Trial) -> Any:
        """Returns synthetic arguments like `args`. By default only the first has a batch axis."""
        batch, *rest = args
        others = [trial.floats_like(x) if isinstance(x, Tensor) else x for x in rest]
        return self.arguments_type(trial.floats_like(batch, trial.rows), *others)

    def forward_arguments(self, saved: Any) -> Any:
        """Returns the `Arguments` that a `Saved` was made from."""
        return self.arguments_type(*[getattr(saved, name) for name in self.arguments_type._fields])

    def check_saved(self, grad_out: Tensor, saved: Any) -> None:
        """Raises unless a forward pass could have led to these tensors.

        The registered backward operator calls this before Triton's kernels, which check nothing.
        """
        args = self.forward_arguments(saved)
        self.check(args)
        out = self.allocate(args)
        expect_like(f"{self.name}_backward", "grad_out", grad_out, out)
        expected = self.save(args, out, *self.allocate_intermediates(args))
        for name, given, wanted in zip(saved._fields, saved, expected, strict=True):
            if isinstance(given, Tensor) or isinstance(wanted, Tensor):
                expect_like(f"{self.name}_backward", name, given, wanted)

    def prefers_torch(self, args: Any) -> bool:
        """Whether `torch_route` is faster than the kernels, by a fixed rule of card and shape."""
        return False

    def torch_route(self, args: Any) -> Tensor:
        """Computes the result on a GPU by torch's own operators, as fast as accuracy allows."""
        return self.formula(args)

    def unwidened_formula(self, args: Any) -> Tensor:
        """Computes `reference` in the arguments' own dtype, as the usual PyTorch code does."""
        with no_autocast(args[0].device.type):
            return self.reference(*args)

    def formula(self, args: Any, function: Callable[..., Tensor] | None = None) -> Tensor:
        """Calls `function` or `reference` as the kernels compute: float32 sums, no autocast."""
        like = getattr(args, self.dtype_from)
        widened = [x.to(accumulation_dtype(x)) if is_float_tensor(x) else x for x in args]
        with no_autocast(like.device.type):
            return (function or self.reference)(*widened).to(like.dtype)

    def formula_backward(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        """Differentiates `formula`, which gives gradients that can be differentiated again."""
        create_graph = torch.is_grad_enabled()
        args = self.forward_arguments(saved)
        names = [name for name, needed in zip(self.differentiable, needs, strict=True) if needed]
        with torch.enable_grad(), no_autocast(grad_out.device.type):
            # Without fresh views, an input that was computed from another would be counted twice.
            views = {name: getattr(args, name).view_as(getattr(args, name)) for name in names}
            out = self.formula(args._replace(**views))
            found = torch.autograd.grad(
                out, list(views.values()), grad_out, create_graph=create_graph
            )
        by_name = dict(zip(names, found, strict=True))
        return [by_name.get(name) for name in self.differentiable]
