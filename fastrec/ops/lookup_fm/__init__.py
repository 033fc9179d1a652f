"""A factorization machine from ids to score."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor

from fastrec.ops._core.checks import (
    accumulation_dtype,
)
from fastrec.ops._embedding.operation import EmbeddingOperation
from fastrec.ops.lookup_fm import reference


class Arguments(NamedTuple):
    ids: Tensor  # [B, E]
    table: Tensor  # [Σ sizes, M]
    linear: Tensor | None  # [Σ sizes, 1]
    values: Tensor | None  # [B, E]
    sizes: Sequence[int]
    widths: Sequence[int]
    mean: bool
    sparse: bool


class Saved(NamedTuple):
    ids: Tensor
    table: Tensor
    linear: Tensor | None
    values: Tensor | None
    # [2, B, M]. Σₑ xₑ vₑ as two addends, which keep the digits that a dominant term would swamp.
    term_sums: Tensor
    sizes: Sequence[int]
    widths: Sequence[int]
    mean: bool
    sparse: bool


class _LookupFm(EmbeddingOperation):
    name = "lookup_fm"
    arguments_type = Arguments
    saved_type = Saved
    differentiable = ("table", "linear")
    intermediates = ("term_sums",)
    reference = staticmethod(reference.lookup_fm)

    def allocate(self, args: Arguments) -> Tensor:
        return args.table.new_empty(args.ids.shape[0])

    def allocate_intermediates(self, args: Arguments) -> tuple[Tensor]:
        table, batch = args.table, args.ids.shape[0]
        return (table.new_empty(2, batch, table.shape[1], dtype=accumulation_dtype(table)),)

    def save(self, args: Arguments, out: Tensor, term_sums: Tensor) -> Saved:
        tensors = (args.ids, args.table, args.linear, args.values, term_sums)
        return Saved(*tensors, args.sizes, args.widths, args.mean, args.sparse)


_LOOKUP_FM = _LookupFm()


def lookup_fm(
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
    """Σₑ wₑ xₑ + Σ_{e<e'} ⟨vₑ, vₑ'⟩ xₑ xₑ' over each row's entries, as `[B]`.

    v comes from `table` `[Σ sizes, M]`, w from `linear` `[Σ sizes, 1]` and x from `values`; the
    embeddings are never stored. The arguments are those of `lookup`. As in libFM, the entries of
    one field pair with each other too.

    >>> lookup_fm(torch.tensor([[1, 0]]), torch.tensor([[1.0], [2.0], [10.0]]), [2, 1])
    tensor([20.])
    """
    sizes, widths, mean = _LOOKUP_FM.parse_fields(sizes, widths, mode)
    return _LOOKUP_FM.look_up(
        Arguments(ids, table, linear, values, sizes, widths, mean, bool(sparse))
    )
