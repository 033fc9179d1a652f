"""The pairs i < j of a row's fields, in the order of `torch.triu_indices(N, N, 1)`."""

import functools

import numpy as np
import torch
from torch import Tensor

from fastrec.ops._core.constants import lasting_tensor
from fastrec.ops._core.fast_path import can_skip_dispatcher


def count(fields: int) -> int:
    return fields * (fields - 1) // 2


def indices(f: Tensor) -> tuple[Tensor, Tensor]:
    """Returns i and j for the fields on axis 1."""
    if can_skip_dispatcher((f,)):
        return _cached_indices(f.shape[1], f.device)
    # These are made from lists, so that export sees constants.
    fields = range(f.shape[1])
    first = [i for i in fields for _ in fields[i + 1 :]]
    second = [j for i in fields for j in fields[i + 1 :]]
    i, j = (torch.tensor(x, dtype=torch.int64, device=f.device) for x in (first, second))
    return i, j


@functools.cache  # Never freed, as a CUDA graph may hold the addresses.
def _cached_indices(fields: int, device: torch.device) -> tuple[Tensor, Tensor]:
    i, j = (lasting_tensor(np.ascontiguousarray(x), device) for x in np.triu_indices(fields, 1))
    return i, j
