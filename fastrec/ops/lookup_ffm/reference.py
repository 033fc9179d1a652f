"""`lookup_ffm` in plain PyTorch."""

from collections.abc import Sequence

from torch import Tensor

from fastrec.ops._embedding.fields import fields_by_column
from fastrec.ops._embedding.reference import gather_entries
from fastrec.ops.ffm.reference import ffm


def lookup_ffm(
    ids: Tensor,
    table: Tensor,
    linear: Tensor | None,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
) -> Tensor:
    entries = gather_entries(ids, table, values, sizes, widths, mean, sparse)
    by_field = entries.unflatten(2, (len(sizes), table.shape[1] // len(sizes)))  # [B, E, N, M]
    column_fields = fields_by_column(sizes, widths, ids).number
    pairwise = ffm(by_field.index_select(2, column_fields))  # of [B, E, E, M]
    if linear is None:
        return pairwise
    return pairwise + gather_entries(ids, linear, values, sizes, widths, mean, sparse).sum((1, 2))
