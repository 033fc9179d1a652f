"""The pairwise term of a field-aware factorization machine."""

from typing import NamedTuple

from torch import Tensor

from fastrec.ops import _pairs
from fastrec.ops._core.checks import (
    expect_tensor,
)
from fastrec.ops._core.operation import Operation
from fastrec.ops.ffm import reference

# For each value of `reduce`, how many of the axes [B, P, M] the result keeps.
RESULT_AXES = {"all": 1, "dim": 2, "none": 3}


class Arguments(NamedTuple):
    f: Tensor  # [B, N, N, M]
    reduce: str


class _Ffm(Operation):
    name = "ffm"
    arguments_type = Arguments
    differentiable = ("f",)
    dtype_from = "f"
    reference = staticmethod(reference.ffm)

    def check(self, args: Arguments) -> None:
        f, reductions = args.f, tuple(RESULT_AXES)
        expect_tensor("ffm", "f", f, "batch", "fields", "fields", "dim")
        if f.shape[1] != f.shape[2]:
            raise ValueError(
                f"ffm: f has shape {list(f.shape)}; expected [batch, fields, fields, dim]"
            )
        if args.reduce not in reductions:
            raise ValueError(f"ffm: reduce is {args.reduce!r}; expected one of {reductions}")

    def allocate(self, args: Arguments) -> Tensor:
        batch, fields, _, dim = args.f.shape
        unreduced = (batch, _pairs.count(fields), dim)
        return args.f.new_empty(*unreduced[: RESULT_AXES[args.reduce]])


_FFM = _Ffm()


def ffm(f: Tensor, *, reduce: str = "all") -> Tensor:
    """Σ_{i<j} ⟨f[b, i, j], f[b, j, i]⟩ for `f` `[B, N, N, M]`: field i's embedding for field j.

    Returns `[B]`. With `reduce="dim"` the pairs stay apart, `[B, P]`, and with `"none"` so does M,
    `[B, P, M]`.

    >>> ffm(torch.tensor([[[[9.0], [2.0]], [[3.0], [9.0]]]]))
    tensor([6.])
    """
    return _FFM(Arguments(f, reduce))
