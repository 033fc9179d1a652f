"""A factorization machine from ids to score."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from fastrec.ops._checks import accumulator
from fastrec.ops._tables import TableOperation
from fastrec.ops.lookup_fm import reference


class _LookupFm(TableOperation):
    name = "lookup_fm"
    inputs = ("ids", "table", "linear?", "values?")
    saved = ("parts",)  # two numbers for each row and m, which add up to the sum of its terms
    result_count = 2
    reference = staticmethod(reference.lookup_fm)

    def allocate(self, ids: Tensor, table: Tensor, *_: Any) -> Tensor:
        return table.new_empty(ids.shape[0])

    def allocate_saved(self, ids: Tensor, table: Tensor, *_: Any) -> tuple[Tensor]:
        return (table.new_empty(2, ids.shape[0], table.shape[1], dtype=accumulator(table)),)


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
    return _LOOKUP_FM.run(ids, (table, linear), values, sizes, widths, mode, sparse)
