"""`lookup_ffm` in plain PyTorch."""

from typing import Any

from torch import Tensor

from fastrec.ops._fields import columns, terms
from fastrec.ops.ffm.reference import ffm


def lookup_ffm(ids: Tensor, table: Tensor, linear: Tensor | None, *rest: Any) -> Tensor:
    _, sizes, widths, *_ = rest
    vectors = terms(ids, table, *rest).unflatten(2, (len(sizes), table.shape[1] // len(sizes)))
    pairs = ffm(vectors.index_select(2, columns(sizes, widths, ids.device)[:, 2]))
    return pairs if linear is None else pairs + terms(ids, linear, *rest).sum((1, 2))
