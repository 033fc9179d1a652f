"""DeepCoNN's towers. Each encodes a batch of users or of items as `[B, latent]`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fastrec.nn import TextCNN
from fastrec.nn._children import reset_children
from fastrec.ops.text_cnn.reference import token_mask


def _head(features: int, latent: int, dropout: float, like: Tensor) -> nn.Sequential:
    linear = nn.Linear(features, latent, device=like.device, dtype=like.dtype)
    return nn.Sequential(linear, nn.Dropout(dropout))


class TextTower(nn.Module):
    """Look-up, convolution, ReLU and max-pool, then a fully connected layer with dropout."""

    def __init__(
        self, embedding: nn.Embedding, filters: int, window: int, latent: int, dropout: float
    ) -> None:
        super().__init__()
        table = embedding.weight
        conv = nn.Conv1d(table.shape[1], filters, window, device=table.device, dtype=table.dtype)
        self.encoder = TextCNN.from_modules(embedding, conv)
        self.head = _head(filters, latent, dropout, table)

    def reset_parameters(self) -> None:
        """Leaves the word vectors, which both towers share, to the model."""
        reset_children(self.encoder.convolutions)
        reset_children(self.head)

    def forward(self, tokens: Tensor, lengths: Tensor | None, ids: Tensor | None) -> Tensor:
        return self.head(self.encoder(tokens, lengths))


class TfidfTower(nn.Module):
    """The document's TF-IDF vector, with an L2 norm of 1, in place of its word vectors.

    That vector has no word order, so each filter spans the whole of it.
    """

    INITIAL_STD = 0.1
    idf: Tensor

    def __init__(self, idf: Tensor, filters: int, latent: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("idf", idf.clone())
        like = {"device": idf.device, "dtype": idf.dtype}
        self.filters = nn.EmbeddingBag(len(idf), filters, mode="sum", **like)  # type: ignore[arg-type]
        nn.init.normal_(self.filters.weight, std=self.INITIAL_STD)
        self.head = _head(filters, latent, dropout, idf)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.filters.weight, std=self.INITIAL_STD)
        reset_children(self.head)

    def forward(self, tokens: Tensor, lengths: Tensor | None, ids: Tensor | None) -> Tensor:
        # One masked token is added to each row, as the bag of an `EmbeddingBag` may not be empty.
        mask = functional.pad(token_mask(tokens, lengths), (0, 1))
        words = functional.pad(tokens, (0, 1)).where(mask, 0)
        weights = functional.embedding(words, self.idf[:, None])[:, :, 0] * mask
        # A word that occurs n times is added n times, and so counts n² in the squared norm.
        counts = _occurrences(words.where(mask, -1))
        norm = (counts * weights.square()).sum(1, keepdim=True).sqrt().clamp(min=1e-6)
        return self.head(self.filters(words, per_sample_weights=weights / norm).relu())


def _occurrences(words: Tensor) -> Tensor:
    """Returns, for each position of `words` `[B, L]`, how often its word occurs in its row."""
    ordered = words.sort(1).values
    return torch.searchsorted(ordered, words, right=True) - torch.searchsorted(ordered, words)


class IdTower(nn.Module):
    """A randomly initialised matrix in place of the text. Id 0, the unknown one, stays zero."""

    def __init__(self, count: int, latent: int, dropout: float, like: Tensor) -> None:
        super().__init__()
        self.rows = nn.Embedding(count, latent, padding_idx=0, device=like.device, dtype=like.dtype)
        self.dropout = nn.Dropout(dropout)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.rows.weight[0])
        nn.init.normal_(self.rows.weight[1:], std=0.05)

    def forward(self, tokens: Tensor, lengths: Tensor | None, ids: Tensor | None) -> Tensor:
        known = tokens.new_zeros(tokens.shape[0]) if ids is None else ids
        return self.dropout(self.rows(known))
