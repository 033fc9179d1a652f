"""The pairwise term of a factorization machine over field embeddings."""

from typing import NamedTuple

from torch import Tensor

from fastrec.ops._core.checks import (
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops.fm import reference


class Arguments(NamedTuple):
    f: Tensor  # [B, N, M]
    reduce: bool


class _Fm(Operation):
    name = "fm"
    arguments_type = Arguments
    differentiable = ("f",)
    dtype_from = "f"
    reference = staticmethod(reference.fm)

    def check(self, args: Arguments) -> None:
        expect_tensor("fm", "f", args.f, "batch", "fields", "dim")

    def allocate(self, args: Arguments) -> Tensor:
        batch, _, dim = args.f.shape
        return args.f.new_empty(batch) if args.reduce else args.f.new_empty(batch, dim)


_FM = _Fm()


def fm(f: Tensor, *, reduce: bool = True) -> Tensor:
    """Σ_{i<j} ⟨fᵢ, fⱼ⟩ for `f` of shape `[B, N, M]`, in O(NM) and without cancellation.

    Returns `[B]`. With `reduce=False` the sum over M is left out, giving `[B, M]`.

    >>> fm(torch.tensor([[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]]))
    tensor([67.])
    """
    return _FM(Arguments(f, bool(reduce)))
