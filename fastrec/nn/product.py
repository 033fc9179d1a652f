"""The product layers of Qu et al. 2016.

Their results are quadratic in the embeddings, so the fan-in initialisation of linear layers would
make them vanish at one model size and explode at another. Each starts with a standard deviation of
about 1, whatever the number of fields and their size, if that of the embeddings is `input_std`.
"""

import torch
from torch import Tensor, nn

from fastrec import ops
from fastrec.nn._arguments import Device, choice, parameter, size
from fastrec.nn._children import reset_children
from fastrec.nn.mlp import Activation, hidden_layer


class InnerProduct(nn.Module):
    """`ops.ipnn` with a learned `theta`: embeddings `[B, fields, dim]` to `[B, units]`.

    `dim` and `input_std` only set the initial scale.

    >>> InnerProduct(fields=39, dim=16, units=400)(torch.randn(2, 39, 16)).shape
    torch.Size([2, 400])
    """

    def __init__(
        self,
        fields: int,
        dim: int,
        units: int,
        *,
        squared: bool = True,
        input_std: float = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.fields, self.dim, self.units = _sizes(self, fields, dim, units)
        self.squared, self.input_std = squared, input_std
        self.theta = parameter(self.units, self.fields, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # A sum of M squared standard normals has a standard deviation of sqrt(2M), and its root
        # one of sqrt(1/2).
        row_norm = (2 * self.dim) ** -0.25 if self.squared else 2**0.5
        with torch.no_grad():
            directions = nn.functional.normalize(self.theta.normal_(), dim=1)
            self.theta.copy_(directions * (row_norm / self.input_std))

    def forward(self, f: Tensor) -> Tensor:
        return ops.ipnn(f, self.theta, squared=self.squared)

    def extra_repr(self) -> str:
        return f"{_describe(self)}, squared={self.squared}"


class OuterProduct(nn.Module):
    """`ops.opnn` with a learned `weight`: embeddings `[B, fields, dim]` to `[B, units]`.

    `fields` and `input_std` only set the initial scale.

    >>> OuterProduct(fields=39, dim=16, units=400)(torch.randn(2, 39, 16)).shape
    torch.Size([2, 400])
    """

    def __init__(
        self,
        fields: int,
        dim: int,
        units: int,
        *,
        input_std: float = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.fields, self.dim, self.units = _sizes(self, fields, dim, units)
        self.input_std = input_std
        self.weight = parameter(self.units, self.dim, self.dim, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # The mean of ‖s sᵀ‖² is M (M + 2) times the squared variance of a sum over N fields.
        outer_norm = (self.dim * (self.dim + 2)) ** 0.5 * self.fields * self.input_std**2
        nn.init.normal_(self.weight, std=1 / outer_norm)

    def forward(self, f: Tensor) -> Tensor:
        return ops.opnn(f, self.weight)

    def extra_repr(self) -> str:
        return _describe(self)


class ProductLayer(nn.Module):
    """PNN's first hidden layer, ReLU(l_z + l_p + b): embeddings `[B, fields, dim]` to `[B, units]`.

    l_z is linear in the embeddings, with `weight` `[units, fields, dim]`. l_p is the `"inner"`
    product, the `"outer"` one, or the sum of `"both"`. Give the embeddings' standard deviation as
    `input_std`, so that all terms start at one size. `dropout` and `batch_norm` are as in `MLP`.

    >>> ProductLayer(fields=39, dim=16, units=400, product="both")(torch.randn(2, 39, 16)).shape
    torch.Size([2, 400])
    """

    PRODUCTS = ("inner", "outer", "both")
    # The initial standard deviation of each term. It is small because embeddings grow in training,
    # and their products grow faster.
    TERM_STD = 0.07

    def __init__(
        self,
        fields: int,
        dim: int,
        units: int,
        *,
        product: str = "inner",
        dropout: float = 0.0,
        batch_norm: bool = False,
        input_std: float = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.fields, self.dim, self.units = _sizes(self, fields, dim, units)
        self.product, self.input_std = choice(self, "product", product, self.PRODUCTS), input_std
        self.weight = parameter(self.units, self.fields, self.dim, device=device, dtype=dtype)
        self.bias = parameter(self.units, device=device, dtype=dtype)
        # A product layer that expects larger inputs starts smaller: here at TERM_STD, and not at 1.
        scaled_std = input_std / self.TERM_STD**0.5
        self.products = nn.ModuleDict()
        for name, layer in (("inner", InnerProduct), ("outer", OuterProduct)):
            if product in (name, "both"):
                self.products[name] = layer(
                    fields, dim, units, input_std=scaled_std, device=device, dtype=dtype
                )
        self.activation = Activation(self.units, dropout, batch_norm, device=device, dtype=dtype)
        self._reset_own_parameters()

    def reset_parameters(self) -> None:
        reset_children(self)
        self._reset_own_parameters()

    def _reset_own_parameters(self) -> None:
        std = self.TERM_STD / (self.input_std * (self.fields * self.dim) ** 0.5)
        nn.init.normal_(self.weight, std=std)
        # Squared norms are positive. The bias cancels their mean, or every ReLU would be active.
        mean = self.TERM_STD * (self.dim / 2) ** 0.5 if "inner" in self.products else 0.0
        nn.init.constant_(self.bias, -mean)

    def forward(self, f: Tensor) -> Tensor:
        if f.shape[1:] != (self.fields, self.dim):
            raise ValueError(
                f"ProductLayer: f has shape {list(f.shape)}; "
                f"expected [batch, {self.fields}, {self.dim}]"
            )
        l_p = None
        for layer in self.products.values():
            l_p = layer(f) if l_p is None else l_p + layer(f)
        return hidden_layer(self.activation, f.flatten(1), self.weight.flatten(1), self.bias, l_p)

    def extra_repr(self) -> str:
        return f"{_describe(self)}, product={self.product!r}"


def _sizes(layer: nn.Module, fields: int, dim: int, units: int) -> tuple[int, int, int]:
    return size(layer, "fields", fields), size(layer, "dim", dim), size(layer, "units", units)


def _describe(layer: InnerProduct | OuterProduct | ProductLayer) -> str:
    return f"fields={layer.fields}, dim={layer.dim}, units={layer.units}"
