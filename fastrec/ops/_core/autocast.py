"""Casts arguments as `torch.autocast` casts those of a matrix product."""

import contextlib
from typing import Any

import torch
from torch import Tensor


def _autocast_enabled(device_type: str) -> bool:
    return device_type != "meta" and torch.is_autocast_enabled(device_type)


def is_float_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """Returns the dtype in which a matrix product would take this tensor."""
    device_type = tensor.device.type
    if not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor.dtype
    return torch.get_autocast_dtype(device_type) if _autocast_enabled(device_type) else tensor.dtype


def to_autocast_dtype(value: Any) -> Any:
    """Casts `value` to its device's autocast dtype, if it is a tensor that autocast would cast."""
    return value.to(autocast_dtype(value)) if is_float_tensor(value) else value


def no_autocast(device_type: str) -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which autocast is off for this type of device."""
    if _autocast_enabled(device_type):
        return torch.autocast(device_type, enabled=False)
    return contextlib.nullcontext()
