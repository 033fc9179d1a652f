"""`lookup_fm` in plain PyTorch."""

from collections.abc import Sequence

from torch import Tensor

from fastrec.ops._embedding.reference import gather_entries
from fastrec.ops.fm.reference import fm


def lookup_fm(
    ids: Tensor,
    table: Tensor,
    linear: Tensor | None,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
) -> Tensor:
    pairwise = fm(gather_entries(ids, table, values, sizes, widths, mean, sparse))
    if linear is None:
        return pairwise
    return pairwise + gather_entries(ids, linear, values, sizes, widths, mean, sparse).sum((1, 2))
