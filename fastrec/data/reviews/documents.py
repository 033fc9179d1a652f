"""Users' and items' documents, put together for each batch from one store of tokens."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastrec.data.arrays import ranges


class TokenStore:
    """Every training review's tokens, end to end."""

    def __init__(self, reviews: Sequence[list[int]]) -> None:
        self.lengths = np.array([len(review) for review in reviews], dtype=np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.tokens = np.fromiter(itertools.chain.from_iterable(reviews), np.int32)


class Documents:
    """The documents of one side: an owner's reviews, joined in order and cut to `length`.

    For each review in the store, `owners` has its user (or item), `others` its item (or user),
    and `texts` a number that only reviews with the same words share.
    """

    FIRST_LOOK = 32  # reviews of each owner; more are looked at only if the document is not full

    def __init__(
        self,
        store: TokenStore,
        owners: np.ndarray,
        others: np.ndarray,
        texts: np.ndarray,
        length: int,
    ) -> None:
        self.store, self.others, self.texts, self.length = store, others, texts, length
        self.order = np.argsort(owners, kind="stable")
        self.counts = np.bincount(owners)  # of reviews, by owner
        self.starts = np.cumsum(self.counts) - self.counts

    def others_of(self, owner: int) -> np.ndarray:
        """The items that a user has reviewed, or the users who have reviewed an item."""
        return self.others[self.order[self.starts[owner] :][: self.counts[owner]]]

    def assemble(
        self, owners: np.ndarray, other: np.ndarray | None = None, text: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor]:
        """Tokens `[B, L]` and lengths `[B]`.

        Row b leaves out its owner's reviews of `other[b]`, and all that have the text `text[b]`.
        """
        look = self.FIRST_LOOK
        while True:
            counts = np.minimum(self.counts[owners], look)
            rows = np.repeat(np.arange(len(owners)), counts)
            reviews = self.order[ranges(self.starts[owners], counts)]
            sizes = self.store.lengths[reviews]
            if other is not None and text is not None:
                sizes *= (self.others[reviews] != other[rows]) & (self.texts[reviews] != text[rows])
            totals = np.bincount(rows, sizes, len(owners)).astype(np.int64)
            if ((totals >= self.length) | (counts == self.counts[owners])).all():
                break
            look *= 4
        before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[rows]
        taken = np.clip(self.length - before, 0, sizes)
        lengths = np.minimum(totals, self.length)
        tokens = np.zeros((len(owners), max(1, lengths.max(initial=0))), dtype=np.int32)
        words = self.store.tokens[ranges(self.store.starts[reviews], taken)]
        tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = words
        return torch.from_numpy(tokens), torch.from_numpy(lengths)
