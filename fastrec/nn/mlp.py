"""Fully connected ReLU layers."""

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from fastrec import ops
from fastrec.nn._arguments import Device, size
from fastrec.ops.linear import linear

# Below so many values, torch's own passes take less time than the Python around a kernel does.
FEW, FEW_DROPPED = 32768, 2048


class Activation(nn.Dropout):
    """What ends a hidden layer: its bias, batch norm if wanted, ReLU and dropout.

    `x` is the layer's product, and may be overwritten.
    """

    def __init__(self, units: int, dropout: float, batch_norm: bool, **like: Any) -> None:
        super().__init__(dropout)
        self.norm = nn.BatchNorm1d(units, **like) if batch_norm else None

    def forward(self, x: Tensor, bias: Tensor | None = None, other: Tensor | None = None) -> Tensor:
        p = self.p if self.training else 0.0
        few = x.is_cpu and not is_compiling() and x.numel() < (FEW_DROPPED if p else FEW)
        if not few and self.norm is None:
            return ops.relu_dropout(x, bias, other, p=p)
        for term in (bias, other):
            x = x if term is None else x.add_(term)
        if (norm := self.norm) is not None:
            x = norm(x)
        if not few:
            return ops.relu_dropout(x, p=p)
        return torch.dropout(x.relu_(), p, True) if p else x.relu_()

    def extra_repr(self) -> str:
        return f"dropout={self.p}"


class FirstLayer(nn.Module):
    """A hidden layer over embeddings. A pickle of one that has no `activation` means plain ReLU."""

    activation: Activation

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "activation" not in self._modules:
            self.activation = Activation(0, 0.0, False).train(self.training)


class Hidden(nn.Linear):
    """One hidden layer. With batch norm it has no bias, which the norm would take away."""

    def __init__(
        self, inputs: int, units: int, dropout: float, batch_norm: bool, **like: Any
    ) -> None:
        super().__init__(inputs, units, bias=not batch_norm, **like)
        self.activation = Activation(units, dropout, batch_norm, **like)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(linear(x, self.weight), self.bias)


class MLP(nn.Module):
    """`[..., in_features]` through a ReLU layer for each width in `hidden`, then to `out_features`.

    Each hidden layer is a matrix product, batch norm if wanted, and one pass for bias, ReLU and
    dropout. Without `out_features`, the result is that of the last hidden layer.

    >>> MLP(10, [32, 16], 1, dropout=0.1)(torch.randn(2, 10)).shape
    torch.Size([2, 1])
    """

    def __init__(
        self,
        in_features: int,
        hidden: Iterable[int],
        out_features: int | None = None,
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        self.in_features = size(self, "in_features", in_features)
        widths = [self.in_features, *(size(self, f"hidden[{i}]", x) for i, x in enumerate(hidden))]
        self.layers = nn.Sequential(
            *(Hidden(*pair, dropout, batch_norm, **like) for pair in itertools.pairwise(widths))
        )
        if out_features is not None:
            self.layers.append(
                nn.Linear(widths[-1], size(self, "out_features", out_features), **like)
            )
        size(self, "the number of layers", len(self.layers))

    def reset_parameters(self) -> None:
        for module in self.layers.modules():
            if isinstance(module, (nn.Linear, nn.BatchNorm1d)):
                module.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"MLP: x has shape {list(x.shape)}; expected [..., {self.in_features}]"
            )
        if x.dim() == 2:
            return self.layers(x)
        out = self.layers(x.reshape(-1, self.in_features))
        return out.view(*x.shape[:-1], out.shape[1])
