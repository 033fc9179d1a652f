"""`pair_product` in plain PyTorch."""

from torch import Tensor

from fastrec.ops import _pairs


def pair_product(f: Tensor) -> Tensor:
    i, j = _pairs.indices(f)
    return f.index_select(1, i) * f.index_select(1, j)
