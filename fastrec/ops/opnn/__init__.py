"""The outer-product layer of Qu et al. 2016."""

from torch import Tensor

from fastrec.ops._checks import accumulator, expect_alike, expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.opnn import reference


class _Opnn(Operation):
    name = "opnn"
    inputs = ("f", "weight")
    saved = ("field_sum",)
    result_count = 2
    reference = staticmethod(reference.opnn)

    def check(self, f: Tensor, weight: Tensor) -> None:
        expect_tensor("opnn", "f", f, "batch", "fields", "dim")
        expect_tensor("opnn", "weight", weight, "units", "dim", "dim")
        dim, shape = f.shape[2], weight.shape
        if shape[1] != dim or shape[2] != dim:
            raise ValueError(
                f"opnn: weight has shape {list(shape)}, but f has embeddings of size {dim}; "
                f"expected [units, {dim}, {dim}]"
            )
        expect_alike("opnn", "weight", weight, "f", f)

    def allocate(self, f: Tensor, weight: Tensor) -> Tensor:
        return f.new_empty(f.shape[0], weight.shape[0])

    def allocate_saved(self, f: Tensor, weight: Tensor) -> tuple[Tensor]:
        return (f.new_empty(f.shape[0], f.shape[2], dtype=accumulator(f)),)

    def allocate_gradient(self, index: int, tensor: Tensor) -> Tensor:
        if index == 0:  # every field has the same gradient
            return tensor.new_empty(tensor.shape[0], 1, tensor.shape[2])
        return super().allocate_gradient(index, tensor)


_OPNN = _Opnn()


def opnn(f: Tensor, weight: Tensor) -> Tensor:
    """Σ weight[d] ∘ (s sᵀ) with s = Σᵢ fᵢ, for `f` `[B, N, M]` and `weight` `[D, M, M]`.

    Returns `[B, D]`. The weights need not be symmetric.

    >>> opnn(torch.tensor([[[1.0, 0.0], [1.0, 3.0]]]), torch.tensor([[[1.0, 2.0], [0.0, 1.0]]]))
    tensor([[25.]])
    """
    return _OPNN(f, weight)
