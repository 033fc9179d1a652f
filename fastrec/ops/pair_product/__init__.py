"""The element-wise products of all pairs of fields."""

from typing import NamedTuple

from torch import Tensor

from fastrec.ops import _pairs
from fastrec.ops._core.checks import (
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops.pair_product import reference


class Arguments(NamedTuple):
    f: Tensor  # [B, N, M]


class _PairProduct(Operation):
    name = "pair_product"
    arguments_type = Arguments
    differentiable = ("f",)
    dtype_from = "f"
    reference = staticmethod(reference.pair_product)

    def check(self, args: Arguments) -> None:
        expect_tensor("pair_product", "f", args.f, "batch", "fields", "dim")

    def allocate(self, args: Arguments) -> Tensor:
        batch, fields, dim = args.f.shape
        return args.f.new_empty(batch, _pairs.count(fields), dim)


_PAIR_PRODUCT = _PairProduct()


def pair_product(f: Tensor) -> Tensor:
    """fᵢ ∘ fⱼ for the P pairs i < j of `f` `[B, N, M]`, as `[B, P, M]`: `pair_inner` unsummed.

    >>> pair_product(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[3., 8.]]])
    """
    return _PAIR_PRODUCT(Arguments(f))
