"""The product-based neural network of Qu et al. 2016."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastrec.models.factorization import _Weights
from fastrec.nn import MLP, FieldEmbedding, PairLayer, ProductLayer
from fastrec.nn._arguments import Device, choice, size
from fastrec.nn._children import reset_children


class PNN(nn.Module):
    """Ids `[B, N]` to click logits `[B]`: embeddings, a product layer, then ReLU layers.

    `sizes` has each field's number of ids, and `hidden` the width of each hidden layer, the product
    layer first. `dropout` and `batch_norm` apply to each. `product` is `"inner"`, `"outer"` or
    `"both"` for the paper's `ProductLayer`, or `"pair"` or `"kernel"` for the later `PairLayer`.
    `widths`, `mode`, `sparse` and the optional values are those of `FieldEmbedding`.

    `inner_scale` multiplies the initial size of the inner product term, if there is one. At 0 that
    term has no gradient, and so stays off.
    `initial_bias` is the output bias's initial value, which is otherwise drawn as `nn.Linear`'s.
    `linear` adds a weight for each id to the output, which the paper's model lacks.

    >>> PNN([3, 5], dim=4, hidden=[16, 8], product="both")(torch.tensor([[2, 4]])).shape
    torch.Size([1])
    """

    # Modules that fastrec 0.1.0 pickled lack these attributes.
    inner_scale: float = 1.0
    initial_bias: float | None = None
    has_linear: bool = False

    def __init__(
        self,
        sizes: Iterable[int],
        dim: int,
        hidden: Iterable[int],
        *,
        product: str = "inner",
        dropout: float = 0.0,
        batch_norm: bool = False,
        linear: bool = False,
        inner_scale: float = 1.0,
        initial_bias: float | None = None,
        widths: Iterable[int] | None = None,
        mode: str = "sum",
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not inner_scale >= 0:
            raise ValueError(f"PNN: inner_scale is {inner_scale!r}; expected at least 0")
        self.inner_scale, self.initial_bias = inner_scale, initial_bias
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        units = [size(self, f"hidden[{i}]", width) for i, width in enumerate(hidden)]
        size(self, "len(hidden)", len(units))
        self.embedding = FieldEmbedding(sizes, dim, widths=widths, mode=mode, sparse=sparse, **like)
        choice(self, "product", product, ProductLayer.PRODUCTS + PairLayer.PRODUCTS)
        first_layer = PairLayer if product in PairLayer.PRODUCTS else ProductLayer
        self.product = first_layer(
            len(self.embedding.sizes),
            dim,
            units[0],
            product=product,
            dropout=dropout,
            batch_norm=batch_norm,
            input_std=FieldEmbedding.INITIAL_STD,
            **like,
        )
        self.mlp = MLP(units[0], units[1:], 1, dropout=dropout, batch_norm=batch_norm, **like)
        self.has_linear = linear
        if linear:
            self.linear = _Weights(self.embedding.sizes, 1, **self.embedding.options() | like)
        self._adjust_initial_values()

    @property
    def bias(self) -> Tensor:
        """The bias of the output layer."""
        output: Any = self.mlp.layers[-1]
        return output.bias

    def reset_parameters(self) -> None:
        reset_children(self)
        self._adjust_initial_values()

    @torch.no_grad()
    def _adjust_initial_values(self) -> None:
        """Applies `initial_bias` and `inner_scale` to freshly initialised layers."""
        if self.initial_bias is not None:
            self.bias.fill_(self.initial_bias)
        if isinstance(self.product, ProductLayer) and "inner" in self.product.products:
            # The term is quadratic in theta, and the layer's bias centres it.
            self.product.get_parameter("products.inner.theta").mul_(self.inner_scale**0.5)
            self.product.bias.mul_(self.inner_scale)

    def forward(
        self, ids: Tensor, values: Tensor | None = None, widths: Sequence[int] | None = None
    ) -> Tensor:
        out = self.mlp(self.product(self.embedding(ids, values, widths))).squeeze(1)
        return out + self.linear(ids, values, widths).sum((1, 2)) if self.has_linear else out
