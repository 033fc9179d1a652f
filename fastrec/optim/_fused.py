"""Ensures the memory layout that torch's fused optimizer kernels assume and do not check.

They walk a parameter, its gradient and its state as flat memory, in step with each other.
"""

from typing import Any

import torch
from torch import Tensor


def prepare(weight: Tensor, state: dict[str, Any]) -> bool:
    """Lays the gradient and the state out as `weight` is. Returns False if that cannot be done."""
    grad, shape, strides = weight.grad, weight.shape, weight.stride()
    if not (weight.is_contiguous() or torch.empty_like(weight, device="meta").stride() == strides):
        return False  # It has gaps or overlaps.
    if grad is not None and grad.stride() != strides:
        weight.grad = _laid_out_as(weight, grad)
    if "step" in state and state["step"].device != weight.device:
        state["step"] = state["step"].to(weight.device)  # A sparse step counts on the CPU.
    for name, value in state.items():
        if name == "step" or not isinstance(value, Tensor):
            continue
        if value.shape != shape:
            return False
        if value.stride() != strides:
            state[name] = _laid_out_as(weight, value)
    return True


def _laid_out_as(weight: Tensor, value: Tensor) -> Tensor:
    return value.new_empty_strided(weight.shape, weight.stride()).copy_(value)
