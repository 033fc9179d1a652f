"""Registers the kernels as operators in `torch.ops.fastrec`.

The compiler, function and dispatch modes, and tensor subclasses see a kernel only as such an
operator. Whoever calls one directly has skipped the operation's checks. The C++ kernels check their
tensors themselves, but Triton's cannot, so the checks run again before those.
"""

import typing
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastrec.ops._core.backends import uses_cpp
from fastrec.ops._core.description import Description, Gradients
from fastrec.ops._core.fast_path import can_skip_dispatcher

LIBRARY = torch.library.Library("fastrec", "DEF")

_SCHEMA_TYPES: dict[Any, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    bool: "bool",
    int: "int",
    int | None: "int?",
    float: "float",
    str: "str",
    Sequence[int]: "int[]",
}


def _parameters(named_tuple: type) -> dict[str, str]:
    """Returns each member's name, with its type as an operator's schema writes it."""
    parameters: dict[str, str] = {}
    follows_option = False
    for name, annotation in typing.get_type_hints(named_tuple).items():
        member = f"{named_tuple.__module__}.{named_tuple.__name__}.{name}"
        if annotation not in _SCHEMA_TYPES:
            raise TypeError(f"{member} is a {annotation}; expected one of {list(_SCHEMA_TYPES)}")
        parameters[name] = _SCHEMA_TYPES[annotation]
        if not parameters[name].startswith("Tensor"):
            follows_option = True
        elif follows_option:
            raise TypeError(f"{member} follows an option; expected the tensors first")
    return parameters


def count_tensors(named_tuple: type) -> int:
    """Returns how many members are tensors, optional ones included."""
    return sum(kind.startswith("Tensor") for kind in _parameters(named_tuple).values())


def _define(
    name: str,
    parameters: dict[str, str],
    result_count: int,
    run: Callable[..., Sequence[Tensor]],
    allocate: Callable[..., Sequence[Tensor]],
    keywords: str = "",
) -> Any:
    """Defines an operator that `run` computes. The compiler calls `allocate` for its shapes.

    `keywords` is the end of the schema, with keyword-only parameters that only `run` gets.
    """

    def returned(results: Sequence[Tensor]) -> Any:
        return results[0] if result_count == 1 else tuple(results)

    def implementation(*arguments: Any, **named: Any) -> Any:
        for (parameter, kind), value in zip(parameters.items(), arguments, strict=True):
            if value is None and kind == "Tensor":  # The dispatcher lets this through.
                raise TypeError(f"{name}: {parameter} is None; expected a tensor")
        return returned(run(*arguments, **named))

    def fake(*arguments: Any, **_: Any) -> Any:
        return returned(allocate(*arguments))

    signature = ", ".join(f"{kind} {parameter}" for parameter, kind in parameters.items())
    returns = "Tensor" if result_count == 1 else f"({', '.join(['Tensor'] * result_count)})"
    LIBRARY.define(f"{name}({signature}{keywords}) -> {returns}", tags=torch.Tag.pt2_compliant_tag)
    for device in ("CPU", "CUDA"):
        LIBRARY.impl(name, implementation, device)
    torch.library.register_fake(f"fastrec::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.fastrec, name).default


class ForwardOperator:
    """The operator `<name>(<Arguments>)`, which returns the result and the intermediates.

    `torch.compile` keeps compiled backward passes on disk, and finds them by the forward graph
    alone. After an upgrade that changes a backward operator, it would make the old call. So every
    call carries the backward operator's `schema_hash`, which makes it part of the forward graph.
    """

    def __init__(
        self, operation: Description, launch: Callable[..., Sequence[Tensor]], backward_hash: int
    ) -> None:
        def run(
            *arguments: Any, training: bool = False, backward_hash: int = 0
        ) -> Sequence[Tensor]:
            args = operation.arguments_type._make(arguments)
            if not uses_cpp(args[0]):
                operation.check(args)
            return launch(args, training=training)

        def allocate(*arguments: Any) -> Sequence[Tensor]:
            args = operation.arguments_type._make(arguments)
            return operation.allocate(args), *operation.allocate_intermediates(args)

        self._backward_hash = backward_hash
        self._result_count = 1 + len(operation.intermediates)
        self.registered = _define(
            operation.name,
            _parameters(operation.arguments_type),
            self._result_count,
            run,
            allocate,
            keywords=", *, bool training=False, int backward_hash=0",
        )

    def __call__(self, args: Any) -> Tensor:
        training = torch.is_grad_enabled()  # A compiled graph runs with gradients switched off.
        results = self.registered(*args, training=training, backward_hash=self._backward_hash)
        return results if self._result_count == 1 else results[0]


class BackwardOperator:
    """The operator `<name>(grad_out, needs, <Saved>)`, which returns the gradients that are needed.

    An operator cannot return None, so it returns an empty tensor for each of the others.
    """

    def __init__(
        self,
        name: str,
        operation: Description,
        result_count: int,
        *,
        allocate: Callable[[Any, Sequence[bool]], Gradients],
        launch: Callable[[Tensor, Any, Sequence[bool]], Gradients],
    ) -> None:
        saved_type = operation.saved_type or operation.arguments_type

        def without_none(grad_out: Tensor, results: Gradients) -> Sequence[Tensor]:
            return [grad_out.new_empty(0) if x is None else x for x in results]

        def run(grad_out: Tensor, needs: Sequence[bool], *members: Any) -> Sequence[Tensor]:
            saved = saved_type._make(members)
            if not uses_cpp(grad_out):
                operation.check_saved(grad_out, saved)
            return without_none(grad_out, launch(grad_out, saved, needs))

        def fake(grad_out: Tensor, needs: Sequence[bool], *members: Any) -> Sequence[Tensor]:
            return without_none(grad_out, allocate(saved_type._make(members), needs))

        parameters = {"grad_out": "Tensor", "needs": "bool[]", **_parameters(saved_type)}
        self.registered = _define(name, parameters, result_count, run, fake)
        self.schema_hash = zlib.crc32(repr((parameters, operation.differentiable)).encode())
        self._launch = launch
        self._result_count = result_count

    def __call__(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        """Launches the kernel, through torch's dispatcher only if the call needs it."""
        if can_skip_dispatcher((grad_out, *saved)):
            return self._launch(grad_out, saved, needs)
        results = self.registered(grad_out, needs, *saved)
        if self._result_count == 1:
            results = [results]
        return [x if needed else None for x, needed in zip(results, needs, strict=True)]
