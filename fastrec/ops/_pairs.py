"""The pairs i < j of a row's fields, in the order of `torch.triu_indices(N, N, 1)`."""

import torch
from torch import Tensor


def count(fields: int) -> int:
    return fields * (fields - 1) // 2


def indices(f: Tensor) -> tuple[Tensor, Tensor]:
    """Returns i and j for the fields on axis 1, made from lists so that export sees constants."""
    fields = range(f.shape[1])
    first = [i for i in fields for _ in fields[i + 1 :]]
    second = [j for i in fields for j in fields[i + 1 :]]
    i, j = (torch.tensor(x, dtype=torch.int64, device=f.device) for x in (first, second))
    return i, j
