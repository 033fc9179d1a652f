"""Argument checks whose errors name the argument, what came and what was expected."""

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
IDS = (torch.int64, torch.int32)


def expect_tensor(op: str, name: str, tensor: Tensor, *axes: str) -> None:
    """A dense floating tensor with the named axes."""
    _expect(op, name, tensor, axes, FLOATS)


def expect_ids(op: str, name: str, tensor: Tensor, *axes: str) -> None:
    """A dense integer tensor with the named axes."""
    _expect(op, name, tensor, axes, IDS)


def _expect(
    op: str, name: str, tensor: Tensor, axes: tuple[str, ...], dtypes: tuple[torch.dtype, ...]
) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: {name} is a {type(tensor).__name__}; expected a tensor")
    if tensor.dtype not in dtypes:
        names = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{op}: {name} has dtype {tensor.dtype}; expected {names}")
    if tensor.layout != torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"{op}: {name} is a {kind} tensor; expected a dense one")
    if tensor.dim() != len(axes):
        raise ValueError(
            f"{op}: {name} has shape {list(tensor.shape)}; expected [{', '.join(axes)}]"
        )


def expect_device(op: str, name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"{op}: {name} is on {tensor.device}, but {other_name} is on {other.device}; "
            "expected one device"
        )


def expect_alike(op: str, name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    """`tensor` has the dtype and device of `other`."""
    expect_device(op, name, tensor, other_name, other)
    if tensor.dtype != other.dtype:
        raise TypeError(
            f"{op}: {name} has dtype {tensor.dtype}, but {other_name} has {other.dtype}; "
            "expected one dtype, or torch.autocast"
        )


def expect_like(op: str, name: str, tensor: Tensor | None, model: Tensor | None) -> None:
    """`tensor` has the shape, dtype and device of `model`."""
    came, expected = (
        x if x is None else (list(x.shape), x.dtype, x.device) for x in (tensor, model)
    )
    if came != expected:
        raise ValueError(f"{op}: {name} has shape, dtype and device {came}; expected {expected}")


def accumulator(tensor: Tensor) -> torch.dtype:
    """The dtype that sums over `tensor` are kept in."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32
