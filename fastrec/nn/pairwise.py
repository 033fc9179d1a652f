"""The pairwise layers, which today's libraries call inner and outer product layers."""

import torch
from torch import Tensor, nn

from fastrec import ops
from fastrec.nn._arguments import Device, choice, parameter, size
from fastrec.nn._children import reset_children
from fastrec.nn.mlp import Activation, hidden_layer
from fastrec.nn.product import ProductLayer
from fastrec.ops import _pairs
from fastrec.ops.linear import linear


class PairInner(nn.Module):
    """`ops.pair_inner`: `[B, N, M]` to `[B, P]`. With `reduce=False`, `ops.pair_product`.

    >>> PairInner()(torch.ones(1, 3, 4))
    tensor([[4., 4., 4.]])
    """

    def __init__(self, *, reduce: bool = True) -> None:
        super().__init__()
        self.reduce = reduce

    def forward(self, f: Tensor) -> Tensor:
        return ops.pair_inner(f) if self.reduce else ops.pair_product(f)

    def extra_repr(self) -> str:
        return f"reduce={self.reduce}"


class PairKernel(nn.Module):
    """`ops.pair_kernel` with a learned `"matrix"`, `"vector"` or `"scalar"` for each pair.

    >>> PairKernel(fields=3, dim=4)(torch.ones(2, 3, 4)).shape
    torch.Size([2, 3])
    """

    def __init__(
        self,
        fields: int,
        dim: int,
        *,
        kind: str = "matrix",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.fields, self.dim = size(self, "fields", fields), size(self, "dim", dim)
        pairs = _pairs.count(self.fields)
        shapes = {"matrix": (dim, pairs, dim), "vector": (pairs, dim), "scalar": (pairs, 1)}
        self.kind = choice(self, "kind", kind, tuple(shapes))
        self.kernel = parameter(*shapes[kind], device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialises the kernel so that results have the size of plain inner products."""
        nn.init.normal_(self.kernel, std=self.dim**-0.5 if self.kind == "matrix" else 1.0)

    def forward(self, f: Tensor) -> Tensor:
        return ops.pair_kernel(f, self.kernel)

    def extra_repr(self) -> str:
        return f"fields={self.fields}, dim={self.dim}, kind={self.kind!r}"


class PairLayer(nn.Module):
    """The first hidden layer of a pairwise PNN: ReLU of a linear map of embeddings and pairs.

    `product` is `"pair"` or `"kernel"`; the other options are as in `ProductLayer`.
    """

    PRODUCTS = ("pair", "kernel")

    def __init__(
        self,
        fields: int,
        dim: int,
        units: int,
        *,
        product: str = "pair",
        dropout: float = 0.0,
        batch_norm: bool = False,
        input_std: float = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.fields, self.dim = size(self, "fields", fields), size(self, "dim", dim)
        self.product, self.input_std = choice(self, "product", product, self.PRODUCTS), input_std
        kernel = product == "kernel"
        self.pairs = PairKernel(fields, dim, device=device, dtype=dtype) if kernel else PairInner()
        self.weight = parameter(units, fields * dim, device=device, dtype=dtype)
        self.pair_weight = parameter(units, _pairs.count(fields), device=device, dtype=dtype)
        self.bias = parameter(units, device=device, dtype=dtype)
        self.activation = Activation(units, dropout, batch_norm, device=device, dtype=dtype)
        self._reset_own_parameters()

    def reset_parameters(self) -> None:
        reset_children(self)
        self._reset_own_parameters()

    def _reset_own_parameters(self) -> None:
        std = ProductLayer.TERM_STD / (self.input_std * self.dim**0.5)
        nn.init.normal_(self.weight, std=std / self.fields**0.5)
        pairs = max(1, self.pair_weight.shape[1])
        nn.init.normal_(self.pair_weight, std=std / (self.input_std * pairs**0.5))
        nn.init.zeros_(self.bias)

    def forward(self, f: Tensor) -> Tensor:
        # Two GEMMs whose results are added avoid the copy that concatenating their inputs needs.
        pairs = linear(self.pairs(f), self.pair_weight)
        return hidden_layer(self.activation, f.flatten(1), self.weight, self.bias, pairs)

    def extra_repr(self) -> str:
        return f"fields={self.fields}, dim={self.dim}, product={self.product!r}"
