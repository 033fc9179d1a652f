"""`relu_dropout` in plain PyTorch, and the hash that every back end drops values by."""

import torch
from torch import Tensor

_LOW_32_BITS = 2**32 - 1


def dropout_scale(p: float) -> float:
    """Returns what the values that are kept are multiplied by."""
    return 1 / (1 - p) if p < 1 else 0.0


def keep_threshold(p: float) -> int:
    """Returns the number that the top 31 bits of a value's hash must reach for it to be kept."""
    return min(round(p * 2**31), 2**31 - 1)


def passed_gradient(grad_out: Tensor, out: Tensor, p: float) -> Tensor:
    """Takes a gradient back through dropout and ReLU, whose result was `out`."""
    return torch.where(out <= 0, 0, grad_out * dropout_scale(p))


def _mix(bits: Tensor) -> Tensor:
    """Applies MurmurHash3's finalizer to the low 32 bits."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B & _LOW_32_BITS
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35 & _LOW_32_BITS
    return bits ^ (bits >> 16)


def relu_dropout(
    x: Tensor, bias: Tensor | None, other: Tensor | None, seed: Tensor | None, p: float
) -> Tensor:
    if bias is not None:
        x = x + bias
    if other is not None:
        x = x + other
    if seed is None:
        return x.relu()
    rows, units = (torch.arange(size, device=x.device) for size in x.shape)
    row_keys = _mix(_mix((seed + rows) & _LOW_32_BITS) ^ (seed >> 32))
    hashes = _mix(row_keys[:, None] ^ (units * 0x9E3779B9 & _LOW_32_BITS))
    kept = (hashes >> 1) >= keep_threshold(p)
    return x.relu() * (kept.to(x.dtype) * dropout_scale(p))
