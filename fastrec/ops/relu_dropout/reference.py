"""`relu_dropout` in plain PyTorch, and the hash that every back end drops values by."""

import torch
from torch import Tensor

_LOW = 2**32 - 1


def gain(p: float) -> float:
    return 1 / (1 - p) if p < 1 else 0.0


def threshold(p: float) -> int:
    """A value is kept if 31 bits of its hash reach this."""
    return min(round(p * 2**31), 2**31 - 1)


def _mix(bits: Tensor) -> Tensor:
    """MurmurHash3's finalizer, on 32 bits."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B & _LOW
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35 & _LOW
    return bits ^ (bits >> 16)


def relu_dropout(
    x: Tensor, bias: Tensor | None, other: Tensor | None, seed: Tensor | None, p: float
) -> Tensor:
    for term in (bias, other):
        x = x if term is None else x + term
    if seed is None:
        return x.relu()
    b, d = (torch.arange(size, device=x.device) for size in x.shape)
    row_keys = _mix(_mix((seed + b) & _LOW) ^ (seed >> 32))
    kept = _mix(row_keys[:, None] ^ (d * 0x9E3779B9 & _LOW)) >> 1 >= threshold(p)
    return x.relu() * (kept.to(x.dtype) * gain(p))
