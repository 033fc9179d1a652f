"""`ffm` in plain PyTorch."""

from torch import Tensor

from fastrec.ops import _pairs


def ffm(f: Tensor, reduce: str = "all") -> Tensor:
    (i, j), fields, flat = _pairs.indices(f), f.shape[1], f.flatten(1, 2)
    products = flat.index_select(1, i * fields + j) * flat.index_select(1, j * fields + i)
    return products if reduce == "none" else products.sum(2 if reduce == "dim" else (1, 2))
