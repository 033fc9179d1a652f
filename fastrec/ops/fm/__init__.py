"""The pairwise term of a factorization machine over field embeddings."""

from torch import Tensor

from fastrec.ops._checks import expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.fm import reference


class _Fm(Operation):
    name = "fm"
    inputs = ("f",)
    options = ("bool reduce",)
    casts = False
    reference = staticmethod(reference.fm)

    def check(self, f: Tensor, reduce: bool) -> None:
        expect_tensor("fm", "f", f, "batch", "fields", "dim")

    def allocate(self, f: Tensor, reduce: bool) -> Tensor:
        batch, _, dim = f.shape
        return f.new_empty(batch) if reduce else f.new_empty(batch, dim)


_FM = _Fm()


def fm(f: Tensor, *, reduce: bool = True) -> Tensor:
    """Σ_{i<j} ⟨fᵢ, fⱼ⟩ for `f` of shape `[B, N, M]`, in O(NM) and without cancellation.

    Returns `[B]`. With `reduce=False` the sum over M is left out, giving `[B, M]`.

    >>> fm(torch.tensor([[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]]))
    tensor([67.])
    """
    return _FM(f, bool(reduce))
