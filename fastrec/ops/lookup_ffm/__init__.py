"""A field-aware factorization machine from ids to score."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor

from fastrec.ops._embedding.operation import EmbeddingOperation
from fastrec.ops.lookup_ffm import reference


class Arguments(NamedTuple):
    ids: Tensor  # [B, E]
    table: Tensor  # [Σ sizes, N * M]
    linear: Tensor | None  # [Σ sizes, 1]
    values: Tensor | None  # [B, E]
    sizes: Sequence[int]
    widths: Sequence[int]
    mean: bool
    sparse: bool


class _LookupFfm(EmbeddingOperation):
    name = "lookup_ffm"
    arguments_type = Arguments
    differentiable = ("table", "linear")
    reference = staticmethod(reference.lookup_ffm)

    def check(self, args: Arguments) -> None:
        super().check(args)
        fields, shape = len(args.sizes), args.table.shape
        if shape[1] % fields:
            raise ValueError(
                f"lookup_ffm: table has shape {list(shape)}, but there are {fields} fields; "
                f"expected [rows, {fields} * dim]"
            )

    def allocate(self, args: Arguments) -> Tensor:
        return args.table.new_empty(args.ids.shape[0])


_LOOKUP_FFM = _LookupFfm()


def lookup_ffm(
    ids: Tensor,
    table: Tensor,
    sizes: Iterable[int],
    values: Tensor | None = None,
    *,
    linear: Tensor | None = None,
    widths: Iterable[int] | None = None,
    mode: str = "sum",
    sparse: bool = False,
) -> Tensor:
    """`lookup_fm` with field-aware vectors: in a pair, each entry uses that for the other's field.

    A row of `table` `[Σ sizes, N * M]` holds those N vectors, one after another.

    >>> lookup_ffm(torch.tensor([[0, 0]]), torch.tensor([[9.0, 2.0], [3.0, 9.0]]), [1, 1])
    tensor([6.])
    """
    sizes, widths, mean = _LOOKUP_FFM.parse_fields(sizes, widths, mode)
    return _LOOKUP_FFM.look_up(
        Arguments(ids, table, linear, values, sizes, widths, mean, bool(sparse))
    )
