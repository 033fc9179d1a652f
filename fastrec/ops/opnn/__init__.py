"""The outer-product layer of Qu et al. 2016."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fastrec.backend import gpu as cards  # This package has a `gpu` of its own.
from fastrec.ops._core.checks import (
    accumulation_dtype,
    expect_alike,
    expect_tensor,
)
from fastrec.ops._core.description import Gradients
from fastrec.ops._core.operation import Operation
from fastrec.ops.opnn import reference

# A GPU's work is counted in values read. It does about this many multiply-adds in the time of one.
FLOAT32_PRODUCTS_PER_READ = 64
HALF_PRODUCTS_PER_READ = 512
MIN_GPU_WORK = 2**24


class Arguments(NamedTuple):
    f: Tensor  # [B, N, M]
    weight: Tensor  # [D, M, M]


class Saved(NamedTuple):
    f: Tensor
    weight: Tensor
    field_sum: Tensor  # [B, M], which is s = Σᵢ fᵢ


class _Opnn(Operation):
    name = "opnn"
    arguments_type = Arguments
    saved_type = Saved
    differentiable = ("f", "weight")
    intermediates = ("field_sum",)
    autocast = ("f", "weight")
    dtype_from = "f"
    reference = staticmethod(reference.opnn)

    def check(self, args: Arguments) -> None:
        f, weight = args.f, args.weight
        expect_tensor("opnn", "f", f, "batch", "fields", "dim")
        expect_tensor("opnn", "weight", weight, "units", "dim", "dim")
        dim, shape = f.shape[2], weight.shape
        if shape[1] != dim or shape[2] != dim:
            raise ValueError(
                f"opnn: weight has shape {list(shape)}, but f has embeddings of size {dim}; "
                f"expected [units, {dim}, {dim}]"
            )
        expect_alike("opnn", "weight", weight, "f", f)

    def prefers_torch(self, args: Arguments) -> bool:
        """Our forward and backward passes take six launches, which cost more than torch's do."""
        (batch, fields, dim), units = args.f.shape, args.weight.shape[0]
        per_read = (
            FLOAT32_PRODUCTS_PER_READ if args.f.element_size() > 2 else HALF_PRODUCTS_PER_READ
        )
        work = batch * (fields * dim + dim * dim * units // per_read)
        return cards.host_sets_the_pace(args.f, work, MIN_GPU_WORK)

    def torch_route(self, args: Arguments) -> Tensor:
        return self.unwidened_formula(args)

    def allocate(self, args: Arguments) -> Tensor:
        return args.f.new_empty(args.f.shape[0], args.weight.shape[0])

    def allocate_intermediates(self, args: Arguments) -> tuple[Tensor]:
        batch, _, dim = args.f.shape
        return (args.f.new_empty(batch, dim, dtype=accumulation_dtype(args.f)),)

    def save(self, args: Arguments, out: Tensor, field_sum: Tensor) -> Saved:
        return Saved(args.f, args.weight, field_sum)

    def allocate_gradient(self, name: str, saved: Saved) -> Tensor:
        """Every field has the same gradient, so the kernels write it once, as `[B, 1, M]`."""
        if name == "f":
            batch, _, dim = saved.f.shape
            return saved.f.new_empty(batch, 1, dim)
        return super().allocate_gradient(name, saved)

    def kernel_backward(self, grad_out: Tensor, saved: Saved, needs: Sequence[bool]) -> Gradients:
        grad_f, grad_weight = super().kernel_backward(grad_out, saved, needs)
        return None if grad_f is None else grad_f.expand_as(saved.f), grad_weight


_OPNN = _Opnn()


def opnn(f: Tensor, weight: Tensor) -> Tensor:
    """Σ weight[d] ∘ (s sᵀ) with s = Σᵢ fᵢ, for `f` `[B, N, M]` and `weight` `[D, M, M]`.

    Returns `[B, D]`. The weights need not be symmetric.

    >>> opnn(torch.tensor([[[1.0, 0.0], [1.0, 3.0]]]), torch.tensor([[[1.0, 2.0], [0.0, 1.0]]]))
    tensor([[25.]])
    """
    return _OPNN(Arguments(f, weight))
