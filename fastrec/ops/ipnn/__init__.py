"""The inner-product layer of Qu et al. 2016."""

from typing import NamedTuple

from torch import Tensor

from fastrec.backend import gpu as cards  # This package has a `gpu` of its own.
from fastrec.ops._core.checks import (
    expect_alike,
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops.ipnn import reference

MAX_DIRECT_GPU_FIELDS = 64


class Arguments(NamedTuple):
    f: Tensor  # [B, N, M]
    theta: Tensor  # [D, N]
    squared: bool


class Saved(NamedTuple):
    f: Tensor
    theta: Tensor
    norm: Tensor | None  # the result, if it is not squared: the root's gradient divides by it
    squared: bool


class _Ipnn(Operation):
    name = "ipnn"
    arguments_type = Arguments
    saved_type = Saved
    differentiable = ("f", "theta")
    autocast = ("f", "theta")
    dtype_from = "f"
    reference = staticmethod(reference.ipnn)

    def check(self, args: Arguments) -> None:
        f, theta = args.f, args.theta
        expect_tensor("ipnn", "f", f, "batch", "fields", "dim")
        expect_tensor("ipnn", "theta", theta, "units", "fields")
        if theta.shape[1] != f.shape[1]:
            raise ValueError(
                f"ipnn: theta has shape {list(theta.shape)}, but f has {f.shape[1]} fields; "
                f"expected [units, {f.shape[1]}]"
            )
        expect_alike("ipnn", "theta", theta, "f", f)

    def allocate(self, args: Arguments) -> Tensor:
        return args.f.new_empty(args.f.shape[0], args.theta.shape[0])

    def prefers_torch(self, args: Arguments) -> bool:
        """Many short fields take the direct route, which projects them once for each block."""
        _, fields, dim = args.f.shape
        return cards.card_of(args.f) is not None and fields > max(MAX_DIRECT_GPU_FIELDS, 6 * dim)

    def torch_route(self, args: Arguments) -> Tensor:
        return self.unwidened_formula(args) if args.squared else self.formula(args)

    def has_kinks(self, args: Arguments) -> bool:
        return not args.squared

    def save(self, args: Arguments, out: Tensor) -> Saved:
        return Saved(args.f, args.theta, None if args.squared else out, args.squared)


_IPNN = _Ipnn()


def ipnn(f: Tensor, theta: Tensor, *, squared: bool = True) -> Tensor:
    """‖Σᵢ θ[d, i] fᵢ‖² for embeddings `f` `[B, N, M]` and `theta` `[D, N]`.

    Returns `[B, D]`: the sum of all inner products ⟨fᵢ, fⱼ⟩, weighted by θ[d, i] θ[d, j].
    `squared=False` gives the plain norm, whose gradient is zero where the norm is.

    >>> ipnn(torch.tensor([[[1.0, 0.0], [1.0, 2.0]]]), torch.tensor([[1.0, 2.0]]))
    tensor([[25.]])
    """
    return _IPNN(Arguments(f, theta, bool(squared)))
