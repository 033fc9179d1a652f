"""Sends tensors to a GPU without making the host wait for it."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

ALIGNMENT = 16  # in bytes; Triton builds a kernel again for a pointer that is aligned to fewer


def to_device(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Returns the tensors on `device`. From the host to a GPU, they go in one non-blocking copy.

    A plain `Tensor.to` would wait until the GPU has finished all earlier work.
    """
    if device.type != "cuda" or not all(x.is_cpu for x in tensors):
        return [x.to(device) for x in tensors]
    # torch does not reuse this pinned memory before the copy from it has ended.
    staging = pack(tensors, pin_memory=True)
    return unpack(staging.to(device, non_blocking=True), tensors)


def pack(tensors: Sequence[Tensor], pin_memory: bool) -> Tensor:
    """Copies the tensors into one buffer of bytes on the host."""
    size = sum(map(_padded_bytes, tensors))
    packed = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pin_memory)
    for view, tensor in zip(unpack(packed, tensors), tensors, strict=True):
        view.copy_(tensor)
    return packed


def unpack(packed: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Returns views of a buffer from `pack`, with the shapes and dtypes of the tensors `like`."""
    starts = itertools.accumulate(map(_padded_bytes, like), initial=0)
    return [
        packed[start : start + x.nbytes].view(x.dtype).view(x.shape)
        for start, x in zip(starts, like, strict=False)
    ]


def _padded_bytes(tensor: Tensor) -> int:
    return tensor.nbytes + -tensor.nbytes % ALIGNMENT
