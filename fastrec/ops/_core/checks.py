"""Argument checks whose errors name the argument, what came and what was expected."""

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
IDS = (torch.int64, torch.int32)


def expect_tensor(op: str, name: str, tensor: Tensor, *axes: str) -> None:
    """Raises unless this is a dense floating-point tensor with the named axes."""
    _expect(op, name, tensor, axes, FLOATS)


def expect_ids(op: str, name: str, tensor: Tensor, *axes: str) -> None:
    """Raises unless this is a dense integer tensor with the named axes."""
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
    """Raises unless `tensor` is on the device of `other`."""
    if tensor.device != other.device:
        raise ValueError(
            f"{op}: {name} is on {tensor.device}, but {other_name} is on {other.device}; "
            "expected one device"
        )


def expect_alike(op: str, name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    """Raises unless `tensor` has the dtype and device of `other`."""
    expect_device(op, name, tensor, other_name, other)
    if tensor.dtype != other.dtype:
        raise TypeError(
            f"{op}: {name} has dtype {tensor.dtype}, but {other_name} has {other.dtype}; "
            "expected one dtype, or torch.autocast"
        )


def expect_alike_or_mixed(
    op: str, name: str, tensor: Tensor, other_name: str, other: Tensor, *, float32: Tensor
) -> None:
    """As `expect_alike`, but the one given as `float32` may stay so beside half precision."""
    half = other if float32 is tensor else tensor
    if float32.dtype == torch.float32 and half.element_size() == 2:
        expect_device(op, name, tensor, other_name, other)
    else:
        expect_alike(op, name, tensor, other_name, other)


def expect_shape(op: str, name: str, tensor: Tensor, *shape: int | str) -> None:
    """Raises unless the tensor has these sizes. An axis given by its name may have any size."""
    for found, size in zip(tensor.shape, shape, strict=True):
        if not isinstance(size, str) and found != size:
            expected = ", ".join(map(str, shape))
            raise ValueError(f"{op}: {name} has shape {list(tensor.shape)}; expected [{expected}]")


def expect_like(op: str, name: str, tensor: Tensor | None, expected: Tensor | None) -> None:
    """Raises unless `tensor` has the shape, dtype and device of `expected`, or both are None."""
    found, wanted = _metadata(tensor), _metadata(expected)
    if found != wanted:
        raise ValueError(f"{op}: {name} has shape, dtype and device {found}; expected {wanted}")


def _metadata(tensor: Tensor | None) -> tuple[list[int], torch.dtype, torch.device] | None:
    return None if tensor is None else (list(tensor.shape), tensor.dtype, tensor.device)


def accumulation_dtype(tensor: Tensor) -> torch.dtype:
    """Returns the dtype in which sums over `tensor` are kept."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32
