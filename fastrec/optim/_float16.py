"""The float32 state of float16 parameters.

In float16, the square of a gradient below about 0.005 underflows in Adam's second moment, and `eps`
is zero. The step then divides by zero, and the weights diverge.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from fastrec.ops._core.torch_compat import replacing_parameters


def state_dtype(weight: Tensor) -> torch.dtype:
    return torch.float32 if weight.dtype == torch.float16 else weight.dtype


def widen_state(state: dict[str, Any]) -> None:
    """Converts what torch made in the parameter's own dtype, as `Adagrad` does when it is built."""
    for name, value in state.items():
        if isinstance(value, Tensor) and value.dtype == torch.float16:
            state[name] = value.float()


@contextlib.contextmanager
def float32_copies(optimizer: Optimizer, weights: list[Tensor]) -> Iterator[None]:
    """While the block lasts, the optimizer has float32 copies in the place of these `weights`."""
    copies = {}
    for weight in weights:
        copy = copies[weight] = weight.detach().float()
        copy.grad = torch.empty_like(copy).copy_(weight.grad)  # type: ignore[arg-type]
        optimizer.state[copy] = optimizer.state[weight]

    def with_copies(group: dict[str, Any]) -> list[Tensor]:
        return [copies.get(weight, weight) for weight in group["params"]]

    try:
        with replacing_parameters(optimizer, with_copies):
            yield
        for weight, copy in copies.items():
            weight.detach().copy_(copy)
    finally:
        for copy in copies.values():
            del optimizer.state[copy]


def casting_on_load() -> contextlib.AbstractContextManager[None]:
    """Has `load_state_dict` cast state to its parameter's dtype, which the kernels need.

    That is torch's default, but its newest releases warn that the default will change.
    """
    choose = getattr(torch.optim, "preserve_state_dtype_on_load", None)
    return choose(False) if choose else contextlib.nullcontext()


def restore_state(optimizer: Optimizer, loaded: dict[str, Any]) -> None:
    """Undoes the rounding of `load_state_dict`, which casts all state to its parameter's dtype."""
    for group, saved in zip(optimizer.param_groups, loaded["param_groups"], strict=True):
        for weight, key in zip(group["params"], saved["params"], strict=True):
            if weight.dtype != torch.float16:
                continue
            for name, value in loaded["state"].get(key, {}).items():
                if name != "step" and isinstance(value, Tensor):
                    optimizer.state[weight][name] = value.to(weight.device, torch.float32)
