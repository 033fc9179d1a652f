"""Factorization machines, their linear part alone, and the networks that build on them.

Each takes ids `[B, N]` and optional values to logits or ratings `[B]`.
`sizes`, `widths`, `mode`, `sparse` and the values are those of `nn.FieldEmbedding`.
`initial_bias` is the initial value of w₀.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastrec import ops
from fastrec.models import _train_step
from fastrec.nn import MLP, FieldEmbedding
from fastrec.nn._arguments import Device, choice, size
from fastrec.nn._children import can_fuse, reset_children
from fastrec.ops._core.torch_compat import get_child
from fastrec.ops.fm_step import Batch


class _Weights(FieldEmbedding):
    """The linear term's table, with one weight for each id."""

    INITIAL_STD = 0.0


class LR(nn.Module):
    """w₀ + Σ wₑ xₑ: logistic regression under the log loss, or linear regression under the MSE.

    >>> LR([3, 5], initial_bias=-2)(torch.tensor([[2, 4]])).tolist()
    [-2.0]
    """

    def __init__(
        self,
        sizes: Iterable[int],
        *,
        initial_bias: float = 0.0,
        widths: Iterable[int] | None = None,
        mode: str = "sum",
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        self.linear = _Weights(sizes, 1, widths=widths, mode=mode, sparse=sparse, **like)
        self.initial_bias = float(initial_bias)
        self.bias = nn.Parameter(torch.full((1,), self.initial_bias, **like))

    def reset_parameters(self) -> None:
        reset_children(self)
        nn.init.constant_(self.bias, self.initial_bias)

    def forward(
        self, ids: Tensor, values: Tensor | None = None, widths: Sequence[int] | None = None
    ) -> Tensor:
        return self.linear(ids, values, widths).sum((1, 2)) + self.bias


class FM(nn.Module):
    """w₀ + Σ wₑ xₑ + Σ_{e<e'} ⟨vₑ, vₑ'⟩ xₑ xₑ' (Rendle 2010), without storing the embeddings.

    >>> FM([3, 5], dim=4)(torch.tensor([[2, 4]])).shape
    torch.Size([1])
    """

    _score: Callable[..., Tensor] = staticmethod(ops.lookup_fm)
    initial_bias: float = 0.0  # Modules that fastrec 0.1.0 pickled lack this attribute.

    def __init__(
        self,
        sizes: Iterable[int],
        dim: int,
        *,
        initial_bias: float = 0.0,
        widths: Iterable[int] | None = None,
        mode: str = "sum",
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        sizes = tuple(sizes)
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        options: dict[str, Any] = {"widths": widths, "mode": mode, "sparse": sparse}
        row_length = self._row_length(len(sizes), size(self, "dim", dim))
        self.embedding = FieldEmbedding(sizes, row_length, **options | like)
        self.linear = _Weights(sizes, 1, **self.embedding.options() | like)
        self.initial_bias = float(initial_bias)
        self.bias = nn.Parameter(torch.full((1,), self.initial_bias, **like))

    def _row_length(self, fields: int, dim: int) -> int:
        return dim

    def reset_parameters(self) -> None:
        reset_children(self)
        nn.init.constant_(self.bias, self.initial_bias)

    def forward(
        self, ids: Tensor, values: Tensor | None = None, widths: Sequence[int] | None = None
    ) -> Tensor:
        table, linear = get_child(self, "embedding"), get_child(self, "linear")
        if not (can_fuse(table, FieldEmbedding) and can_fuse(linear, FieldEmbedding)):
            return self._call_tables(ids, values, widths)
        return self.bias + self._score(
            ids, table.weight, table.sizes, values, linear=linear.weight, **table.options(widths)
        )

    def train_step(
        self,
        optimizer: torch.optim.Optimizer,
        ids: Tensor,
        targets: Tensor,
        values: Tensor | None = None,
        widths: Sequence[int] | None = None,
        *,
        loss: str = "log_loss",
        weights: Tensor | None = None,
        offset: float = 0.0,
    ) -> Tensor:
        """Trains on one batch, as `zero_grad`, `backward` and `step` would. Returns its loss.

        `loss` is `"log_loss"` or `"mse"`. It is the mean over the rows, each times its entry in
        `weights`, of scores to which `offset` is added.

        On the CPU, with `sparse=True` and one of `fastrec.optim`'s optimizers, one kernel does all
        of the tables' work. They then get no `grad`.

        >>> from fastrec import optim
        >>> model = FM([3, 5], dim=4, sparse=True)
        >>> optimizer = optim.Adagrad(model.parameters(), lr=0.1)
        >>> batch = torch.tensor([[2, 4]]), torch.ones(1)
        >>> bool(model.train_step(optimizer, *batch) > model.train_step(optimizer, *batch))
        True
        """
        choice(self, "loss", loss, _train_step.LOSSES)
        if not isinstance(targets, Tensor):
            raise TypeError(f"train_step: targets is a {type(targets).__name__}; expected a tensor")
        batch = Batch(ids, values, targets, weights)
        arguments = self, optimizer, batch, widths, loss, float(offset)
        value = None
        if type(self) in (FM, FFM) and can_fuse(self, FM):
            value = _train_step.step_by_kernel(*arguments, field_aware=type(self) is FFM)
        return _train_step.step_by_autograd(*arguments) if value is None else value

    def _call_tables(
        self, ids: Tensor, values: Tensor | None, widths: Sequence[int] | None
    ) -> Tensor:
        """Computes the same score by calling the two tables, so that their hooks run."""
        arguments = ids, values, widths
        widths = self.embedding.widths if widths is None else widths
        # The entries of one field pair with each other too, and so must stay apart.
        options = {"pool": False} if sum(widths) > len(widths) else {}
        pairs = self._sum_pairs(self.embedding(*arguments, **options), widths)
        return self.bias + self.linear(*arguments).sum((1, 2)) + pairs

    def _sum_pairs(self, entries: Tensor, widths: Sequence[int]) -> Tensor:
        return ops.fm(entries)


class FFM(FM):
    """An FM in which each id has a vector of size `dim` for each field (Juan et al. 2016).

    >>> FFM([3, 5], dim=4).embedding.weight.shape
    torch.Size([8, 8])
    """

    _score = staticmethod(ops.lookup_ffm)

    def _row_length(self, fields: int, dim: int) -> int:
        return fields * dim

    def _sum_pairs(self, entries: Tensor, widths: Sequence[int]) -> Tensor:
        fields = [field for field, width in enumerate(widths) for _ in range(width)]
        by_field = entries.unflatten(2, (len(widths), entries.shape[2] // len(widths)))
        return ops.ffm(by_field.index_select(2, torch.tensor(fields, device=entries.device)))


class DeepFM(FM):
    """An FM over the fields' embeddings, plus an `MLP` over the same ones (Guo et al. 2017).

    >>> DeepFM([3, 5], dim=4, hidden=[16, 8])(torch.tensor([[2, 4]])).shape
    torch.Size([1])
    """

    def __init__(
        self,
        sizes: Iterable[int],
        dim: int,
        hidden: Iterable[int],
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        initial_bias: float = 0.0,
        widths: Iterable[int] | None = None,
        mode: str = "sum",
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        super().__init__(
            sizes, dim, initial_bias=initial_bias, widths=widths, mode=mode, sparse=sparse, **like
        )
        inputs = len(self.embedding.sizes) * self.embedding.dim
        self.mlp = MLP(inputs, hidden, 1, dropout=dropout, batch_norm=batch_norm, **like)
        self.mlp.layers[-1].register_parameter("bias", None)  # The model has w₀ already.

    def forward(
        self, ids: Tensor, values: Tensor | None = None, widths: Sequence[int] | None = None
    ) -> Tensor:
        f = self.embedding(ids, values, widths)
        # In this order, autograd can add the two gradients of `f` in place.
        deep = self.mlp(f.flatten(1)).squeeze(1)
        return self.bias + self.linear(ids, values, widths).sum((1, 2)) + ops.fm(f) + deep


class FNN(nn.Module):
    """An `MLP` over embeddings that start as those of a trained FM (Zhang, Du and Wang 2016).

    An id's embedding is its weight wₑ and its vector vₑ, and so has `1 + dim` elements. Until
    `load_fm` has set them they are random. The hidden layers use ReLU, where the paper has tanh.
    `linear` adds a further weight for each id to the output, which the paper's model lacks.

    >>> model = FNN([3, 5], dim=4, hidden=[16, 8])
    >>> model.load_fm(FM([3, 5], dim=4))
    >>> model(torch.tensor([[2, 4]])).shape
    torch.Size([1])
    """

    def __init__(
        self,
        sizes: Iterable[int],
        dim: int,
        hidden: Iterable[int],
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        linear: bool = False,
        initial_bias: float = 0.0,
        widths: Iterable[int] | None = None,
        mode: str = "sum",
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        self.dim = size(self, "dim", dim)
        self.embedding = FieldEmbedding(
            sizes, 1 + self.dim, widths=widths, mode=mode, sparse=sparse, **like
        )
        inputs = len(self.embedding.sizes) * self.embedding.dim
        self.mlp = MLP(inputs, hidden, 1, dropout=dropout, batch_norm=batch_norm, **like)
        self.mlp.layers[-1].register_parameter("bias", None)  # The model has w₀ already.
        self.has_linear = linear
        if linear:
            self.linear = _Weights(self.embedding.sizes, 1, **self.embedding.options() | like)
        self.initial_bias = float(initial_bias)
        self.bias = nn.Parameter(torch.full((1,), self.initial_bias, **like))

    def reset_parameters(self) -> None:
        reset_children(self)
        nn.init.constant_(self.bias, self.initial_bias)

    @torch.no_grad()
    def load_fm(self, fm: FM) -> None:
        """Sets the embeddings to the weights and vectors of an FM of the same `sizes` and `dim`."""
        found, expected = (fm.embedding.sizes, fm.embedding.dim), (self.embedding.sizes, self.dim)
        if found != expected:
            raise ValueError(f"FNN: the FM's sizes and dim are {found}; expected {expected}")
        self.embedding.weight[:, :1] = fm.linear.weight
        self.embedding.weight[:, 1:] = fm.embedding.weight

    def forward(
        self, ids: Tensor, values: Tensor | None = None, widths: Sequence[int] | None = None
    ) -> Tensor:
        out = self.bias + self.mlp(self.embedding(ids, values, widths).flatten(1)).squeeze(1)
        return out + self.linear(ids, values, widths).sum((1, 2)) if self.has_linear else out
