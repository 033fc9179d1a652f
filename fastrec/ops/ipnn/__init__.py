"""The inner-product layer of Qu et al. 2016."""

from collections.abc import Sequence

from torch import Tensor

from fastrec.ops._checks import expect_alike, expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.ipnn import reference


class _Ipnn(Operation):
    name = "ipnn"
    inputs = ("f", "theta")
    options = ("bool squared",)
    saved = ("norm",)
    reference = staticmethod(reference.ipnn)

    def check(self, f: Tensor, theta: Tensor, squared: bool) -> None:
        expect_tensor("ipnn", "f", f, "batch", "fields", "dim")
        expect_tensor("ipnn", "theta", theta, "units", "fields")
        if theta.shape[1] != f.shape[1]:
            raise ValueError(
                f"ipnn: theta has shape {list(theta.shape)}, but f has {f.shape[1]} fields; "
                f"expected [units, {f.shape[1]}]"
            )
        expect_alike("ipnn", "theta", theta, "f", f)

    def allocate(self, f: Tensor, theta: Tensor, squared: bool) -> Tensor:
        return f.new_empty(f.shape[0], theta.shape[0])

    def save(self, results: Sequence[Tensor], squared: bool) -> tuple[Tensor | None]:
        return (None if squared else results[0],)


_IPNN = _Ipnn()


def ipnn(f: Tensor, theta: Tensor, *, squared: bool = True) -> Tensor:
    """‖Σᵢ θ[d, i] fᵢ‖² for embeddings `f` `[B, N, M]` and `theta` `[D, N]`.

    Returns `[B, D]`: the sum of all inner products ⟨fᵢ, fⱼ⟩, weighted by θ[d, i] θ[d, j].
    `squared=False` gives the plain norm, whose gradient is zero where the norm is.

    >>> ipnn(torch.tensor([[[1.0, 0.0], [1.0, 2.0]]]), torch.tensor([[1.0, 2.0]]))
    tensor([[25.]])
    """
    return _IPNN(f, theta, bool(squared))
