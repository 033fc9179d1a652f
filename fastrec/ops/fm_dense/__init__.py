"""The pairwise term of a factorization machine over real-valued features."""

import torch
from torch import Tensor

from fastrec.ops._checks import accumulator, expect_alike, expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.fm_dense import reference


class _FmDense(Operation):
    name = "fm_dense"
    inputs = ("z", "v")
    saved = ("rest", "largest")  # each row's largest term, and the sum of its other terms
    result_count = 3
    reference = staticmethod(reference.fm_dense)

    def check(self, z: Tensor, v: Tensor) -> None:
        expect_tensor("fm_dense", "z", z, "batch", "features")
        expect_tensor("fm_dense", "v", v, "features", "rank")
        if v.shape[0] != z.shape[1]:
            raise ValueError(
                f"fm_dense: v has shape {list(v.shape)}, but z has {z.shape[1]} features; "
                f"expected [{z.shape[1]}, rank]"
            )
        expect_alike("fm_dense", "v", v, "z", z)

    def allocate(self, z: Tensor, v: Tensor) -> Tensor:
        return z.new_empty(z.shape[0])

    def allocate_saved(self, z: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        rest = z.new_empty(batch := z.shape[0], v.shape[1], dtype=accumulator(z))
        return rest, z.new_empty(batch, dtype=torch.int64)


_FM_DENSE = _FmDense()


def fm_dense(z: Tensor, v: Tensor) -> Tensor:
    """Σ_{i<j} ⟨vᵢ, vⱼ⟩ zᵢ zⱼ for features `z` `[B, n]` and factors `v` `[n, k]`, in O(kn).

    Returns `[B]`. It stays accurate when one feature is many times the size of the others.

    >>> fm_dense(torch.tensor([[1.0, 2.0, 3.0]]), torch.ones(3, 2))
    tensor([22.])
    """
    return _FM_DENSE(z, v)
