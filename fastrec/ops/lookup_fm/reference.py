"""`lookup_fm` in plain PyTorch."""

from typing import Any

from torch import Tensor

from fastrec.ops._fields import terms
from fastrec.ops.fm.reference import fm


def lookup_fm(ids: Tensor, table: Tensor, linear: Tensor | None, *rest: Any) -> Tensor:
    pairs = fm(terms(ids, table, *rest))
    return pairs if linear is None else pairs + terms(ids, linear, *rest).sum((1, 2))
