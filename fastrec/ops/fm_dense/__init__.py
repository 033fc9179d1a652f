"""The pairwise term of a factorization machine over real-valued features."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastrec.backend import gpu as cards  # This package has a `gpu` of its own.
from fastrec.ops._core.checks import (
    accumulation_dtype,
    expect_alike,
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops.fm_dense import reference, torch_route

GPU_RANK_BLOCK = 64  # The GPU kernel walks a row once for each such block of factors.
MAX_SERIAL_FEATURES = 4096
MIN_LONG_ROWS = 2048


class Arguments(NamedTuple):
    z: Tensor  # [B, n]
    v: Tensor  # [n, k]


class Saved(NamedTuple):
    """A row's largest term zᵢ vᵢ is kept apart from the others, whose digits it would swamp."""

    z: Tensor
    v: Tensor
    rest_sum: Tensor  # [B, k], the sum of the other terms
    largest_index: Tensor  # [B], the feature that has the largest term


class _FmDense(Operation):
    name = "fm_dense"
    arguments_type = Arguments
    saved_type = Saved
    differentiable = ("z", "v")
    intermediates = ("rest_sum", "largest_index")
    autocast = ("z", "v")
    dtype_from = "z"
    reference = staticmethod(reference.fm_dense)

    def check(self, args: Arguments) -> None:
        z, v = args.z, args.v
        expect_tensor("fm_dense", "z", z, "batch", "features")
        expect_tensor("fm_dense", "v", v, "features", "rank")
        if v.shape[0] != z.shape[1]:
            raise ValueError(
                f"fm_dense: v has shape {list(v.shape)}, but z has {z.shape[1]} features; "
                f"expected [{z.shape[1]}, rank]"
            )
        expect_alike("fm_dense", "v", v, "z", z)

    def prefers_torch(self, args: Arguments) -> bool:
        """A large rank is all products. A few long rows leave a few programs to do all the work."""
        batch, (features, rank) = args.z.shape[0], args.v.shape
        if rank > GPU_RANK_BLOCK and cards.has_slow_float32_products(args.z):
            return True
        long_rows = features * math.ceil(rank / GPU_RANK_BLOCK) > MAX_SERIAL_FEATURES
        return long_rows and cards.host_sets_the_pace(args.z, batch, MIN_LONG_ROWS)

    def torch_route(self, args: Arguments) -> Tensor:
        has_pairs = args.z.shape[1] > 1
        return self.formula(args, torch_route.fm_dense if has_pairs else None)

    def allocate(self, args: Arguments) -> Tensor:
        return args.z.new_empty(args.z.shape[0])

    def allocate_intermediates(self, args: Arguments) -> tuple[Tensor, Tensor]:
        z, batch, rank = args.z, args.z.shape[0], args.v.shape[1]
        rest_sum = z.new_empty(batch, rank, dtype=accumulation_dtype(z))
        return rest_sum, z.new_empty(batch, dtype=torch.int64)

    def save(self, args: Arguments, out: Tensor, rest_sum: Tensor, largest_index: Tensor) -> Saved:
        return Saved(args.z, args.v, rest_sum, largest_index)


_FM_DENSE = _FmDense()


def fm_dense(z: Tensor, v: Tensor) -> Tensor:
    """Σ_{i<j} ⟨vᵢ, vⱼ⟩ zᵢ zⱼ for features `z` `[B, n]` and factors `v` `[n, k]`, in O(kn).

    Returns `[B]`. It stays accurate when one feature is many times the size of the others.

    >>> fm_dense(torch.tensor([[1.0, 2.0, 3.0]]), torch.ones(3, 2))
    tensor([22.])
    """
    return _FM_DENSE(Arguments(z, v))
