"""The pairwise terms of factorization machines."""

import torch
from torch import Tensor, nn

from fastrec import ops
from fastrec.nn._arguments import Device, parameter, size


class FM(nn.Module):
    """`ops.fm`: embeddings `[B, N, M]` to `[B]`, or to `[B, M]` with `reduce=False`.

    >>> FM()(torch.ones(2, 3, 4))
    tensor([12., 12.])
    """

    def __init__(self, *, reduce: bool = True) -> None:
        super().__init__()
        self.reduce = reduce

    def forward(self, f: Tensor) -> Tensor:
        return ops.fm(f, reduce=self.reduce)

    def extra_repr(self) -> str:
        return f"reduce={self.reduce}"


class DenseFM(nn.Module):
    """`ops.fm_dense` with learned factors `v`: features `[B, features]` to `[B]`.

    >>> DenseFM(features=10, rank=4)(torch.randn(2, 10)).shape
    torch.Size([2])
    """

    def __init__(
        self, features: int, rank: int, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.features, self.rank = size(self, "features", features), size(self, "rank", rank)
        self.v = parameter(self.features, self.rank, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialises `v` so that features of variance 1 give a result of variance about 1/2."""
        nn.init.normal_(self.v, std=self.features**-0.5 * self.rank**-0.25)

    def forward(self, z: Tensor) -> Tensor:
        return ops.fm_dense(z, self.v)

    def extra_repr(self) -> str:
        return f"features={self.features}, rank={self.rank}"


class FFM(nn.Module):
    """`ops.ffm`: each field's embedding for each partner, `[B, N, N, M]`, to `[B]`.

    >>> FFM()(torch.ones(2, 3, 3, 4))
    tensor([12., 12.])
    """

    def __init__(self, *, reduce: str = "all") -> None:
        super().__init__()
        self.reduce = reduce

    def forward(self, f: Tensor) -> Tensor:
        return ops.ffm(f, reduce=self.reduce)

    def extra_repr(self) -> str:
        return f"reduce={self.reduce!r}"
