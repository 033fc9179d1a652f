"""The inner products of all pairs of fields."""

from torch import Tensor

from fastrec.ops import _pairs
from fastrec.ops._checks import expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.pair_inner import reference


class _PairInner(Operation):
    name = "pair_inner"
    inputs = ("f",)
    reference = staticmethod(reference.pair_inner)

    def check(self, f: Tensor) -> None:
        expect_tensor("pair_inner", "f", f, "batch", "fields", "dim")

    def allocate(self, f: Tensor) -> Tensor:
        return f.new_empty(f.shape[0], _pairs.count(f.shape[1]))


_PAIR_INNER = _PairInner()


def pair_inner(f: Tensor) -> Tensor:
    """⟨fᵢ, fⱼ⟩ for the P pairs i < j of `f` `[B, N, M]`, as `[B, P]` in `triu_indices` order.

    >>> pair_inner(torch.tensor([[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]]))
    tensor([[11., 17., 39.]])
    """
    return _PAIR_INNER(f)
