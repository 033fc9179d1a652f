"""A field-aware factorization machine from ids to score."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from fastrec.ops._tables import TableOperation
from fastrec.ops.lookup_ffm import reference


class _LookupFfm(TableOperation):
    name = "lookup_ffm"
    inputs = ("ids", "table", "linear?", "values?")
    reference = staticmethod(reference.lookup_ffm)

    def check(self, ids: Tensor, table: Tensor, *rest: Any) -> None:
        super().check(ids, table, *rest)
        fields = len(rest[2])
        if table.shape[1] % fields:
            raise ValueError(
                f"lookup_ffm: table has shape {list(table.shape)}, but there are {fields} fields; "
                f"expected [rows, {fields} * dim]"
            )

    def allocate(self, ids: Tensor, table: Tensor, *_: Any) -> Tensor:
        return table.new_empty(ids.shape[0])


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
    """As `lookup_fm`, but each entry of a pair brings its vector for the other's field.

    A row of `table` `[Σ sizes, N * M]` holds those N vectors, one after another.

    >>> lookup_ffm(torch.tensor([[0, 0]]), torch.tensor([[9.0, 2.0], [3.0, 9.0]]), [1, 1])
    tensor([6.])
    """
    return _LOOKUP_FFM.run(ids, (table, linear), values, sizes, widths, mode, sparse)
