"""Operators in `torch.ops.fastrec`, and the short way round the dispatcher."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from fastrec.backend import current

LIBRARY = torch.library.Library("fastrec", "DEF")
_below_autograd = torch._C._AutoDispatchBelowAutograd
_keys: Any = torch._C._dispatch_keys
_dispatch_modes = torch._C._len_torch_dispatch_stack
_ordinary: dict[int, bool] = {}  # by dispatch keys
_PLAIN = frozenset([type(None), bool, int, float, str, tuple])  # as options are


class Operator:
    """Registers `run(launch, *args)`, which allocates its results, and fills them in if `launch`.

    Whoever calls the registered operator has skipped our checks. The C++ kernels check their own
    views; Triton's cannot, so `check(*args)` comes before them.
    """

    def __init__(
        self,
        name: str,
        arguments: list[str],
        results: int,
        run: Callable[..., Any],
        check: Callable[..., None],
    ) -> None:
        required = [place for place, text in enumerate(arguments) if text.startswith("Tensor ")]

        def checked(*args: Any) -> Any:
            for place in required:
                if args[place] is None:  # which the dispatcher lets through
                    raise TypeError(f"{name}: got None for the argument '{arguments[place]}'")
            if not (args[0].is_cpu and current.kernels):
                check(*args)
            return run(True, *args)

        returns = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
        LIBRARY.define(
            f"{name}({', '.join(arguments)}) -> {returns}", tags=torch.Tag.pt2_compliant_tag
        )
        for device in ("CPU", "CUDA"):
            LIBRARY.impl(name, checked, device)
        torch.library.register_fake(f"fastrec::{name}", lambda *x: run(False, *x), lib=LIBRARY)
        self.registered = getattr(torch.ops.fastrec, name).default
        self._direct = functools.partial(run, True)

    def __call__(self, *args: Any) -> Any:
        """Runs below autograd, on arguments that have been checked."""
        if unwatched(args):
            return self._direct(*args)
        with _below_autograd():
            return self.registered(*args)


def unwatched(args: tuple[Any, ...]) -> bool:
    """Whether these are ordinary tensors that no mode or subclass looks at. They can skip the
    dispatcher, which takes longer than a kernel does on a small batch."""
    return description(args) is not None


def description(args: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """All that checks and routes depend on, of arguments that are `unwatched`; otherwise None."""
    if _dispatch_modes() or has_torch_function(args):
        return None
    facts: list[Any] = [current.cpu, current.cuda]
    for value in args:
        if type(value) in _PLAIN:
            facts.append(value)
        elif isinstance(value, Tensor):
            if not (_ordinary.get(keys := _keys(value).raw_repr()) or _learn(keys, value)):
                return None
            facts += value.shape, value.dtype, value.device
        else:
            return None
    return tuple(facts)


def _learn(keys: int, value: Tensor) -> bool:
    if keys not in _ordinary:
        _ordinary[keys] = (value.is_cpu or value.is_cuda) and keys in _plain_keys(value)
    return _ordinary[keys]


def _plain_keys(like: Tensor) -> list[int]:
    makers = [torch.inference_mode(mode)(torch.empty) for mode in (False, True)]
    return [_keys(make(0, device=like.device)).raw_repr() for make in makers]


def run_on(tensor: Tensor, launcher: Callable[..., Any], *args: Any) -> Any:
    """Calls a launcher with the tensor's GPU, if it has one, as the current one."""
    if tensor.is_cpu or tensor.get_device() == torch._C._cuda_getDevice():
        return launcher(*args)
    with torch.cuda.device_of(tensor):
        return launcher(*args)
