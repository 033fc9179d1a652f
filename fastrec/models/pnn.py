"""The product-based neural network of Qu et al. 2016."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from fastrec.nn import FieldEmbedding, PairLayer, ProductLayer
from fastrec.nn._arguments import Device, choice, size


class PNN(nn.Module):
    """Ids `[B, N]` to click logits `[B]`: embeddings, a product layer, then ReLU layers.

    `sizes` has each field's number of ids, and `hidden` the width of each hidden layer, the product
    layer first. `dropout` follows every hidden layer. `product` is `"inner"`, `"outer"` or `"both"`
    for the paper's `ProductLayer`, or `"pair"` or `"kernel"` for the later `PairLayer`.

    >>> PNN([3, 5], dim=4, hidden=[16, 8], product="both")(torch.tensor([[2, 4]])).shape
    torch.Size([1])
    """

    def __init__(
        self,
        sizes: Iterable[int],
        dim: int,
        hidden: Iterable[int],
        *,
        product: str = "inner",
        dropout: float = 0.0,
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        widths = [size(self, f"hidden[{i}]", width) for i, width in enumerate(hidden)]
        size(self, "len(hidden)", len(widths))
        self.embedding = FieldEmbedding(sizes, dim, sparse=sparse, device=device, dtype=dtype)
        choice(self, "product", product, ProductLayer.PRODUCTS + PairLayer.PRODUCTS)
        self.product = (PairLayer if product in PairLayer.PRODUCTS else ProductLayer)(
            len(self.embedding.sizes), dim, widths[0],
            product=product, input_std=FieldEmbedding.INITIAL_STD, device=device, dtype=dtype,
        )  # fmt: skip
        self.mlp = nn.Sequential(nn.Dropout(dropout))
        for before, after in itertools.pairwise(widths):
            linear = nn.Linear(before, after, device=device, dtype=dtype)
            self.mlp.extend([linear, nn.ReLU(inplace=True), nn.Dropout(dropout)])
        self.mlp.append(nn.Linear(widths[-1], 1, device=device, dtype=dtype))

    def forward(self, ids: Tensor) -> Tensor:
        return self.mlp(self.product(self.embedding(ids))).squeeze(1)
