"""The embeddings of all fields, from one table in one pass."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor

from fastrec.ops._embedding.operation import EmbeddingOperation
from fastrec.ops._embedding.reference import gather_entries
from fastrec.ops.lookup import reference


class Arguments(NamedTuple):
    ids: Tensor  # [B, E]
    table: Tensor  # [Σ sizes, M]
    values: Tensor | None  # [B, E]
    sizes: Sequence[int]
    widths: Sequence[int]
    mean: bool
    sparse: bool


class _Lookup(EmbeddingOperation):
    name = "lookup"
    arguments_type = Arguments
    differentiable = ("table",)
    reference = staticmethod(reference.lookup)

    def allocate(self, args: Arguments) -> Tensor:
        return args.table.new_empty(args.ids.shape[0], len(args.sizes), args.table.shape[1])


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
    sizes, widths, mean = _LOOKUP.parse_fields(sizes, widths, mode)
    return _LOOKUP.look_up(Arguments(ids, table, values, sizes, widths, mean, bool(sparse)))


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
    sizes, widths, mean = _LOOKUP.parse_fields(sizes, widths, mode)
    args = Arguments(ids, table, values, sizes, widths, mean, bool(sparse))
    _LOOKUP.check(args)
    return gather_entries(*args).to(table.dtype)
