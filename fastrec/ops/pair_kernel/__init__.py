"""Products of all pairs of fields, each through a kernel of its own."""

from torch import Tensor

from fastrec.ops import _pairs
from fastrec.ops._checks import expect_alike, expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.pair_kernel import reference


class _PairKernel(Operation):
    name = "pair_kernel"
    inputs = ("f", "kernel")
    reference = staticmethod(reference.pair_kernel)

    def check(self, f: Tensor, kernel: Tensor) -> None:
        expect_tensor("pair_kernel", "f", f, "batch", "fields", "dim")
        flat = isinstance(kernel, Tensor) and kernel.dim() == 2
        expect_tensor("pair_kernel", "kernel", kernel, *("dim", "pairs", "dim")[int(flat) :])
        _, fields, dim = f.shape
        pairs = _pairs.count(fields)
        if kernel.shape not in ((dim, pairs, dim), (pairs, dim), (pairs, 1)):
            raise ValueError(
                f"pair_kernel: kernel has shape {list(kernel.shape)}, but f has {fields} fields of "
                f"size {dim}; expected [{dim}, {pairs}, {dim}], [{pairs}, {dim}] or [{pairs}, 1]"
            )
        expect_alike("pair_kernel", "kernel", kernel, "f", f)

    def allocate(self, f: Tensor, kernel: Tensor) -> Tensor:
        return f.new_empty(f.shape[0], kernel.shape[-2])


_PAIR_KERNEL = _PairKernel()


def pair_kernel(f: Tensor, kernel: Tensor) -> Tensor:
    """Σ fⱼ[a] K[a, p, c] fᵢ[c] for the P pairs p = (i, j), i < j, of `f` `[B, N, M]`, as `[B, P]`.

    `kernel` is a matrix for each pair, `[M, P, M]`; a diagonal, `[P, M]`; or a number, `[P, 1]`.

    >>> pair_kernel(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]), torch.tensor([[10.0, 1.0]]))
    tensor([[38.]])
    """
    return _PAIR_KERNEL(f, kernel)
