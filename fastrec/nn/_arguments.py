"""Checks and helpers that the constructors of layers and models share."""

import operator

import torch

Device = torch.device | str | int | None


def size(owner: object, name: str, value: int) -> int:
    """Returns `value` as an int. Raises unless it is a whole number of at least 1."""
    problem = f"{type(owner).__name__}: {name} is {value!r}; expected a whole number of at least 1"
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(problem) from None
    if whole < 1:
        raise ValueError(problem)
    return whole


def choice(owner: object, name: str, value: str, options: tuple[str, ...]) -> str:
    """Returns `value`. Raises unless it is one of the options."""
    if value not in options:
        raise ValueError(f"{type(owner).__name__}: {name} is {value!r}; expected one of {options}")
    return value


def parameter(*shape: int, device: Device, dtype: torch.dtype | None) -> torch.nn.Parameter:
    """Returns an uninitialised parameter."""
    return torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
