"""Products of all pairs of fields, each through a weight matrix of its own, called its kernel."""

from typing import NamedTuple

from torch import Tensor

from fastrec.backend import gpu as cards  # This package has a `gpu` of its own.
from fastrec.ops import _pairs
from fastrec.ops._core.checks import (
    expect_alike,
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops.pair_kernel import reference

MAX_DIM_FOR_SLOW_PRODUCTS = 32


class Arguments(NamedTuple):
    f: Tensor  # [B, N, M]
    kernel: Tensor  # [M, P, M], [P, M] or [P, 1]


class _PairKernel(Operation):
    name = "pair_kernel"
    arguments_type = Arguments
    differentiable = ("f", "kernel")
    autocast = ("f", "kernel")
    dtype_from = "f"
    reference = staticmethod(reference.pair_kernel)

    def check(self, args: Arguments) -> None:
        f, kernel = args.f, args.kernel
        expect_tensor("pair_kernel", "f", f, "batch", "fields", "dim")
        if isinstance(kernel, Tensor) and kernel.dim() == 2:
            expect_tensor("pair_kernel", "kernel", kernel, "pairs", "dim")
        else:
            expect_tensor("pair_kernel", "kernel", kernel, "dim", "pairs", "dim")
        _, fields, dim = f.shape
        pairs = _pairs.count(fields)
        if kernel.shape not in ((dim, pairs, dim), (pairs, dim), (pairs, 1)):
            raise ValueError(
                f"pair_kernel: kernel has shape {list(kernel.shape)}, but f has {fields} fields of "
                f"size {dim}; expected [{dim}, {pairs}, {dim}], [{pairs}, {dim}] or [{pairs}, 1]"
            )
        expect_alike("pair_kernel", "kernel", kernel, "f", f)

    def prefers_torch(self, args: Arguments) -> bool:
        """With long embeddings, the products set the speed and no longer the memory."""
        is_long = args.kernel.dim() == 3 and args.f.shape[2] > MAX_DIM_FOR_SLOW_PRODUCTS
        return is_long and cards.has_slow_float32_products(args.f)

    def allocate(self, args: Arguments) -> Tensor:
        batch, fields, _ = args.f.shape
        return args.f.new_empty(batch, _pairs.count(fields))


_PAIR_KERNEL = _PairKernel()


def pair_kernel(f: Tensor, kernel: Tensor) -> Tensor:
    """Σ fⱼ[a] K[a, p, c] fᵢ[c] for the P pairs p = (i, j), i < j, of `f` `[B, N, M]`, as `[B, P]`.

    `kernel` is a matrix for each pair, `[M, P, M]`; a diagonal, `[P, M]`; or a number, `[P, 1]`.

    >>> pair_kernel(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]), torch.tensor([[10.0, 1.0]]))
    tensor([[38.]])
    """
    return _PAIR_KERNEL(Arguments(f, kernel))
