"""The text encoder, over ordinary `nn.Embedding` and convolution modules."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from fastrec import ops
from fastrec.nn._arguments import Device, size
from fastrec.nn._children import can_fuse, reset_children
from fastrec.ops.text_cnn.reference import max_pool, token_mask

Convolution = nn.Conv1d | nn.Conv2d


class TextCNN(nn.Module):
    """`ops.text_cnn` for each window size, joined: tokens `[B, L]` to `[B, out_features]`.

    The parameters live in `embedding` and `convolutions`, which the fused operation reads
    without calling them. If one has hooks, as pruning adds, they are called, at PyTorch's speed.
    `padding` is a number of zero vectors, or `"same"`. To freeze the word vectors, call
    `layer.embedding.requires_grad_(False)`.

    >>> layer = TextCNN(words=1000, dim=50, filters=100, windows=(3, 4, 5))
    >>> layer(torch.randint(1000, (2, 30)), lengths=torch.tensor([30, 7])).shape
    torch.Size([2, 300])
    """

    def __init__(
        self,
        words: int,
        dim: int,
        filters: int,
        windows: int | Iterable[int] = 3,
        *,
        padding: int | str = 0,
        padding_idx: int | None = None,
        bias: bool = True,
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        words, dim = size(self, "words", words), size(self, "dim", dim)
        filters = size(self, "filters", filters)
        widths = windows if isinstance(windows, Iterable) else [windows]
        self._set_modules(
            nn.Embedding(words, dim, padding_idx, sparse=sparse, **like),
            [
                nn.Conv1d(dim, filters, size(self, "window", t), padding=padding, bias=bias, **like)
                for t in widths
            ],
        )

    @classmethod
    def from_modules(
        cls, embedding: nn.Embedding, convolutions: Convolution | Iterable[Convolution]
    ) -> "TextCNN":
        """Returns a layer that shares these modules' parameters and gives their results.

        A convolution is an `nn.Conv1d(dim, filters, T)` or an `nn.Conv2d(1, filters, (T, dim))`.
        """
        layer = cls.__new__(cls)
        nn.Module.__init__(layer)
        layer._set_modules(
            embedding, convolutions if isinstance(convolutions, Iterable) else [convolutions]
        )
        return layer

    def _set_modules(self, embedding: nn.Embedding, convolutions: Iterable[Convolution]) -> None:
        self.embedding, self.convolutions = embedding, nn.ModuleList(convolutions)
        size(self, "the number of windows", len(self.convolutions))
        _expect(embedding, nn.Embedding, max_norm=None, scale_grad_by_freq=False)
        dim = embedding.embedding_dim
        for conv in self._convolutions():
            plain = {"groups": 1, "padding_mode": "zeros"}
            if isinstance(conv, nn.Conv2d):
                shape = {"in_channels": 1, "kernel_size": (conv.kernel_size[0], dim)}
                padding = "valid" if isinstance(conv.padding, str) else (conv.padding[0], 0)
                steps = {"stride": (1, conv.stride[1]), "dilation": (1, 1)}
                _expect(conv, nn.Conv2d, **shape, padding=padding, **steps, **plain)
            else:
                _expect(conv, nn.Conv1d, in_channels=dim, stride=(1,), dilation=(1,), **plain)

    def _convolutions(self) -> list[Any]:
        return list(self.convolutions)

    @property
    def out_features(self) -> int:
        return sum(conv.out_channels for conv in self._convolutions())

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, tokens: Tensor, lengths: Tensor | None = None) -> Tensor:
        embedding, convolutions = self.embedding, self._convolutions()
        if can_fuse(embedding, nn.Embedding) and all(map(_can_fuse_convolution, convolutions)):
            parts = [_fused(tokens, lengths, embedding, conv) for conv in convolutions]
        else:
            mask = token_mask(tokens, lengths)
            vectors = embedding(tokens.where(mask, 0)).where(mask[:, :, None], 0)
            parts = [_call_and_pool(conv, vectors, mask) for conv in convolutions]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def extra_repr(self) -> str:
        return f"out_features={self.out_features}"


def _can_fuse_convolution(conv: Convolution) -> bool:
    return can_fuse(conv, nn.Conv2d if isinstance(conv, nn.Conv2d) else nn.Conv1d)


def _fused(
    tokens: Tensor, lengths: Tensor | None, embedding: nn.Embedding, conv: Convolution
) -> Tensor:
    weight = conv.weight
    if weight.dim() == 4:
        weight = weight[:, 0].transpose(1, 2)
    return ops.text_cnn(
        tokens, embedding.weight, weight, conv.bias, lengths=lengths, padding=_padding(conv),
        padding_idx=embedding.padding_idx, sparse=embedding.sparse,
    )  # fmt: skip


def _call_and_pool(conv: Convolution, vectors: Tensor, mask: Tensor) -> Tensor:
    """Computes what `_fused` does by calling `conv` on the texts' `vectors` `[B, L, dim]`."""
    padding, window = sum(_padding(conv)), conv.kernel_size[0]
    missing = max(1, window - padding) - vectors.shape[1]
    if missing > 0:  # Texts shorter than the window are filled with zero vectors.
        vectors = nn.functional.pad(vectors, (0, 0, 0, missing))
    vectors = vectors.to(next(conv.parameters(), vectors).dtype)
    if isinstance(conv, nn.Conv2d):
        scores = conv(vectors[:, None]).squeeze(3)
    else:
        scores = conv(vectors.transpose(1, 2))
    return max_pool(scores.transpose(1, 2), None, mask, padding, window)


def _padding(conv: Convolution) -> tuple[int, int]:
    if not isinstance(conv.padding, str):
        return conv.padding[0], conv.padding[0]
    total = conv.kernel_size[0] - 1 if conv.padding == "same" else 0
    return total // 2, total - total // 2


def _expect(module: nn.Module, kind: type[nn.Module], **settings: Any) -> None:
    """Refuses a module that computes something other than the fused operation would."""
    name = type(module).__name__
    if not isinstance(module, kind) or type(module).forward is not kind.forward:
        raise TypeError(f"TextCNN: got a {name}; expected an nn.{kind.__name__} with its forward")
    for setting, expected in settings.items():
        if (found := getattr(module, setting)) != expected:
            raise ValueError(f"TextCNN: the {name} has {setting}={found!r}; expected {expected!r}")
