"""The element-wise products of all pairs of fields."""

from torch import Tensor

from fastrec.ops import _pairs
from fastrec.ops._checks import expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.pair_product import reference


class _PairProduct(Operation):
    name = "pair_product"
    inputs = ("f",)
    casts = False
    reference = staticmethod(reference.pair_product)

    def check(self, f: Tensor) -> None:
        expect_tensor("pair_product", "f", f, "batch", "fields", "dim")

    def allocate(self, f: Tensor) -> Tensor:
        batch, fields, dim = f.shape
        return f.new_empty(batch, _pairs.count(fields), dim)


_PAIR_PRODUCT = _PairProduct()


def pair_product(f: Tensor) -> Tensor:
    """fᵢ ∘ fⱼ for the P pairs i < j of `f` `[B, N, M]`, as `[B, P, M]`: `pair_inner` unsummed.

    >>> pair_product(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[3., 8.]]])
    """
    return _PAIR_PRODUCT(f)
