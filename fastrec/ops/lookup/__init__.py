"""The embeddings of all fields, from one table in one pass."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from fastrec.ops._fields import terms
from fastrec.ops._tables import TableOperation
from fastrec.ops.lookup import reference


class _Lookup(TableOperation):
    name = "lookup"
    inputs = ("ids", "table", "values?")
    reference = staticmethod(reference.lookup)

    def allocate(self, ids: Tensor, table: Tensor, _: Any, sizes: Any, *__: Any) -> Tensor:
        return table.new_empty(ids.shape[0], len(sizes), table.shape[1])


_LOOKUP = _Lookup()


def lookup(
    ids: Tensor,
    table: Tensor,
    sizes: Iterable[int],
    values: Tensor | None = None,
    *,
    widths: Iterable[int] | None = None,
    mode: str = "sum",
    sparse: bool = False,
) -> Tensor:
    """Each field's embedding, `[B, N, M]`, for `ids` `[B, E]` and `table` `[Σ sizes, M]`.

    Field i takes the ids 0 to `sizes[i] - 1`, and has the table's rows after those of field i − 1.
    It has `widths[i]` adjacent columns of `ids`, one by default. Where it has several, the id -1 is
    an empty slot, and `mode` gives the `"sum"` or the `"mean"` of the others. `values` `[B, E]`
    scales each entry. With `sparse=True` the table's gradient is a sparse tensor.

    >>> table = torch.tensor([[1.0], [2.0], [10.0], [20.0], [30.0]])
    >>> lookup(torch.tensor([[1, 0, 2], [0, 1, -1]]), table, [2, 3], widths=[1, 2])[:, :, 0]
    tensor([[ 2., 40.],
            [ 1., 20.]])
    """
    return _LOOKUP.run(ids, (table,), values, sizes, widths, mode, sparse)


def lookup_entries(
    ids: Tensor,
    table: Tensor,
    sizes: Iterable[int],
    values: Tensor | None = None,
    *,
    widths: Iterable[int] | None = None,
    mode: str = "sum",
    sparse: bool = False,
) -> Tensor:
    """`lookup` before each field's columns are summed: `[B, E, M]`, in plain PyTorch."""
    options = _LOOKUP.parse_options(sizes, widths, mode, sparse)
    _LOOKUP.check(ids, table, values, *options)
    return terms(ids, table, values, *options).to(table.dtype)
