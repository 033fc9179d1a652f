"""`pair_inner` in plain PyTorch."""

from torch import Tensor

from fastrec.ops import _pairs


def pair_inner(f: Tensor) -> Tensor:
    i, j = _pairs.indices(f)
    return (f @ f.transpose(1, 2)).flatten(1).index_select(1, i * f.shape[1] + j)
