"""Functions of the rivals whose results `torch.compile` may keep, as it would a module's buffer."""

from collections.abc import Callable

import torch
from torch import Tensor

_FUNCTIONS: list[Callable[..., Tensor]] = []


def constant(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Stands in for `assume_constant_result`, which would import the compiler for every command."""
    _FUNCTIONS.append(function)
    return function


def declare_constants() -> None:
    """Tells the compiler of those functions. Call it before compiling a rival."""
    for function in _FUNCTIONS:
        torch.compiler.assume_constant_result(function)
