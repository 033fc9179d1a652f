"""Fully connected ReLU layers."""

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from fastrec import ops
from fastrec.nn._arguments import Device, parameter, size
from fastrec.nn._children import can_fuse, reset_children
from fastrec.ops import batch_norm as fused_norm
from fastrec.ops._core.torch_compat import get_child
from fastrec.ops.linear import fused_linear, kernel_can_gain, linear
from fastrec.ops.relu_dropout import torch_route


class Activation(nn.Module):
    """The epilogue of a hidden layer: its bias, batch norm if wanted, ReLU and dropout.

    `x` is the layer's GEMM result, and `other` a further term of its shape. The child `dropout` is
    an ordinary `nn.Dropout`, whose rate and mode the fused pass follows.
    """

    def __init__(self, units: int, dropout: float, batch_norm: bool, **like: Any) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(units, **like) if batch_norm else None
        self.dropout = nn.Dropout(dropout)

    @property
    def p(self) -> float:
        """The dropout rate."""
        return self.dropout.p

    @p.setter
    def p(self, rate: float) -> None:
        self.dropout.p = rate

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, x: Tensor, bias: Tensor | None = None, other: Tensor | None = None) -> Tensor:
        norm, p = self.norm, self.fused_rate()
        if norm is None:
            out = _relu_dropout(x, bias, other, p or 0.0)
        else:
            out = _normalize_relu_dropout(torch_route.add(x, bias, other), norm, p or 0.0)
        return self.dropout(out) if p is None else out

    def fused_rate(self) -> float | None:
        """Returns the dropout rate for a kernel, or None if the child itself must be called."""
        dropout = get_child(self, "dropout")
        if not can_fuse(dropout, nn.Dropout):
            return None
        return dropout.p if dropout.training else 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Migrates a pickle of format version 1, which held the dropout rate itself."""
        super().__setstate__(state)
        if "p" in state:
            self.dropout = nn.Dropout(self.__dict__.pop("p")).train(self.training)
            del self.inplace


def _relu_dropout(x: Tensor, bias: Tensor | None, other: Tensor | None, p: float) -> Tensor:
    if torch_route.is_small(x, p):
        return torch_route.relu_dropout(x, bias, other, p)
    return ops.relu_dropout(x, bias, other, p=p)


def _normalize_relu_dropout(x: Tensor, norm: nn.BatchNorm1d, p: float) -> Tensor:
    if can_fuse(norm, nn.BatchNorm1d) and fused_norm.has_kernel(x, norm):
        return fused_norm.batch_norm_relu_dropout(x, norm, p)
    return _relu_dropout(norm(x), None, None, p)


def hidden_layer(
    activation: Activation, x: Tensor, weight: Tensor, bias: Tensor | None, other: Tensor | None
) -> Tensor:
    """Computes `activation(x @ weight.T, bias, other)`, fusing the two where that is faster."""
    if not can_fuse(activation, Activation):
        product = linear(x, weight)
        return activation(product, bias) if other is None else activation(product, bias, other)
    # The rate is None unless ReLU and dropout follow the sum directly.
    p = activation.fused_rate() if activation.norm is None else None
    if kernel_can_gain(x, weight):
        if p is None:
            return activation.forward(fused_linear(x, weight, bias, other))
        return fused_linear(x, weight, bias, other, relu=True, p=p)
    same_dtype = bias is None or bias.dtype == weight.dtype
    if p is not None and same_dtype and torch_route.suits_layer(x, weight.shape[0], p):
        return torch_route.relu_dropout(nn.functional.linear(x, weight, bias), None, other, p)
    return activation.forward(nn.functional.linear(x, weight), bias, other)


class Hidden(nn.Module):
    """One hidden layer: `activation(x @ weight.T + bias)`.

    It has the attributes of an `nn.Linear` but is not one, since its result is not linear. With
    batch norm it has no bias, which the norm would cancel.
    """

    bias: nn.Parameter | None

    def __init__(
        self, inputs: int, units: int, dropout: float, batch_norm: bool, **like: Any
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = inputs, units
        self.weight = parameter(units, inputs, **like)
        self.register_parameter("bias", None if batch_norm else parameter(units, **like))
        self.activation = Activation(units, dropout, batch_norm, **like)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialises the weight and the bias as those of an `nn.Linear`."""
        nn.Linear.reset_parameters(self)  # type: ignore[arg-type]
        reset_children(self)

    def forward(self, x: Tensor) -> Tensor:
        return hidden_layer(get_child(self, "activation"), x, self.weight, self.bias, None)

    def extra_repr(self) -> str:
        return nn.Linear.extra_repr(self)  # type: ignore[arg-type]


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
        self.layers = nn.Sequential()
        for inputs, units in itertools.pairwise(widths):
            self.layers.append(Hidden(inputs, units, dropout, batch_norm, **like))
        if out_features is not None:
            self.layers.append(
                nn.Linear(widths[-1], size(self, "out_features", out_features), **like)
            )
        size(self, "the number of layers", len(self.layers))

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"MLP: x has shape {list(x.shape)}; expected [..., {self.in_features}]"
            )
        if x.dim() == 2:
            return self.layers(x)
        out = self.layers(x.reshape(-1, self.in_features))
        return out.view(*x.shape[:-1], out.shape[1])
