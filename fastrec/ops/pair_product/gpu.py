"""`pair_product` in Triton: `ffm` where a field has one embedding for all its partners."""

from torch import Tensor

from fastrec.ops.ffm import gpu as ffm


def _for_each_partner(f: Tensor) -> Tensor:
    return f[:, :, None].expand(-1, -1, f.shape[1], -1)


def forward(f: Tensor, out: Tensor) -> None:
    ffm.forward(_for_each_partner(f), "none", out)


def backward(grad: Tensor, f: Tensor, df: Tensor) -> None:
    ffm.backward(grad, _for_each_partner(f), "none", df)
