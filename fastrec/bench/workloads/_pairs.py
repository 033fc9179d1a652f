"""What the workloads over pairs of fields share: index tensors, a literal loop and test sizes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from fastrec.bench.workload import FIELDS, Formula
from fastrec.bench.workloads._constants import constant

PAIRED_FIELDS = dataclasses.replace(FIELDS, minimum=2)

# Test sizes, as (B, N, M).
SMALL = (5, 4, 3)
AWKWARD = ((19, 7, 10), (3, 2, 37), (2, 18, 1), (70, 3, 5))
LARGE = ((421, 39, 10), (67, 70, 3), (33, 9, 131), (3, 41, 21), (301, 20, 1))


@functools.cache
def _cached_indices(size: int, offset: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.triu_indices(size, size, offset, device=device)


# A rival makes its indices once, as a module with a buffer would. A compiled graph can hold only
# one result of each constant function, and a PNN with both products needs two: hence two functions.


@constant
def field_indices(size: int, offset: int, device: torch.device) -> Tensor:
    return _cached_indices(size, offset, device)


@constant
def dim_indices(size: int, offset: int, device: torch.device) -> Tensor:
    return _cached_indices(size, offset, device)


def pairs(f: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the indices i and j of all pairs i < j of the fields of `f` `[B, N, ...]`."""
    i, j = field_indices(f.shape[1], 1, f.device)
    return i, j


def triangle(size: int, like: Tensor, indices: Formula) -> tuple[Tensor, Tensor, Tensor]:
    """Returns i and j for all i ≤ j, and how often each pair occurs in the full square."""
    i, j = indices(size, 0, like.device)
    return i, j, (1 + (i != j)).to(like.dtype)


def stack_pairs(f: Tensor, term: Callable[[int, int, int], Tensor]) -> Tensor:
    """Loops over the pairs of fields, and stacks `term(pair, i, j)` along axis 1."""
    all_pairs = itertools.combinations(range(f.shape[1]), 2)
    return torch.stack([term(pair, i, j) for pair, (i, j) in enumerate(all_pairs)], 1)
