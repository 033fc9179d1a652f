"""The inner products of all pairs of fields."""

from typing import NamedTuple

from torch import Tensor

from fastrec.ops import _pairs
from fastrec.ops._core.checks import (
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops.pair_inner import reference


class Arguments(NamedTuple):
    f: Tensor  # [B, N, M]


class _PairInner(Operation):
    name = "pair_inner"
    arguments_type = Arguments
    differentiable = ("f",)
    autocast = ("f",)
    dtype_from = "f"
    reference = staticmethod(reference.pair_inner)

    def check(self, args: Arguments) -> None:
        expect_tensor("pair_inner", "f", args.f, "batch", "fields", "dim")

    def allocate(self, args: Arguments) -> Tensor:
        batch, fields, _ = args.f.shape
        return args.f.new_empty(batch, _pairs.count(fields))


_PAIR_INNER = _PairInner()


def pair_inner(f: Tensor) -> Tensor:
    """⟨fᵢ, fⱼ⟩ for the P pairs i < j of `f` `[B, N, M]`, as `[B, P]` in `triu_indices` order.

    >>> pair_inner(torch.tensor([[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]]))
    tensor([[11., 17., 39.]])
    """
    return _PAIR_INNER(Arguments(f))
