"""`fm_dense` in plain PyTorch."""

from torch import Tensor

from fastrec.ops.fm.reference import fm


def fm_dense(z: Tensor, v: Tensor) -> Tensor:
    return fm(z[:, :, None] * v)
