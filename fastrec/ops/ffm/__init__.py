"""The pairwise term of a field-aware factorization machine."""

from torch import Tensor

from fastrec.ops import _pairs
from fastrec.ops._checks import expect_tensor
from fastrec.ops._operation import Operation
from fastrec.ops.ffm import reference

REDUCTIONS = ("all", "dim", "none")  # they keep 1, 2 and 3 axes of [B, P, M]


class _Ffm(Operation):
    name = "ffm"
    inputs = ("f",)
    options = ("str reduce",)
    casts = False
    reference = staticmethod(reference.ffm)

    def check(self, f: Tensor, reduce: str) -> None:
        expect_tensor("ffm", "f", f, "batch", "fields", "fields", "dim")
        if f.shape[1] != f.shape[2]:
            raise ValueError(
                f"ffm: f has shape {list(f.shape)}; expected [batch, fields, fields, dim]"
            )
        if reduce not in REDUCTIONS:
            raise ValueError(f"ffm: reduce is {reduce!r}; expected one of {REDUCTIONS}")

    def allocate(self, f: Tensor, reduce: str) -> Tensor:
        batch, fields, _, dim = f.shape
        return f.new_empty(*(batch, _pairs.count(fields), dim)[: REDUCTIONS.index(reduce) + 1])


_FFM = _Ffm()


def ffm(f: Tensor, *, reduce: str = "all") -> Tensor:
    """Σ_{i<j} ⟨f[b, i, j], f[b, j, i]⟩ for `f` `[B, N, N, M]`: field i's embedding for field j.

    Returns `[B]`. With `reduce="dim"` the pairs stay apart, `[B, P]`, and with `"none"` so does M,
    `[B, P, M]`.

    >>> ffm(torch.tensor([[[[9.0], [2.0]], [[3.0], [9.0]]]]))
    tensor([6.])
    """
    return _FFM(f, reduce)
