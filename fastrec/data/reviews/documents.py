"""Assembles users' and items' documents for each batch, from one store of tokens."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastrec.data.utils.arrays import concat_ranges, exclusive_cumsum

INITIAL_REVIEW_LIMIT = 32  # for each owner; it is raised only if some document is not yet full


class TokenStore:
    """The token ids of all reviews, in CSR form."""

    def __init__(self, reviews: Sequence[list[int]]) -> None:
        self.lengths = np.array([len(review) for review in reviews], dtype=np.int64)
        self.starts = exclusive_cumsum(self.lengths)
        self.tokens = np.fromiter(itertools.chain.from_iterable(reviews), np.int32)


class _Selection(NamedTuple):
    """The reviews that a batch's documents draw on."""

    reviews: np.ndarray  # indices into the store, grouped by row
    rows: np.ndarray  # each one's row in the batch
    lengths: np.ndarray  # each one's number of tokens, or 0 if it is left out
    row_lengths: np.ndarray  # the sum of those for each row


class Documents:
    """The documents of all users, or of all items: an owner's reviews, joined and cut to `length`.

    For each review in the store, `owners` has its user (or item), `others` its item (or user), and
    `texts` an id that only reviews with the same words share.
    """

    def __init__(
        self,
        store: TokenStore,
        owners: np.ndarray,
        others: np.ndarray,
        texts: np.ndarray,
        length: int,
    ) -> None:
        self.store, self.others, self.texts, self.length = store, others, texts, length
        # A CSR index: owner o has `counts[o]` reviews in `by_owner`, from `starts[o]` on.
        self.by_owner = np.argsort(owners, kind="stable")
        self.counts = np.bincount(owners)
        self.starts = exclusive_cumsum(self.counts)

    def others_of(self, owner: int) -> np.ndarray:
        """Returns the items that a user has reviewed, or the users who have reviewed an item."""
        start = self.starts[owner]
        return self.others[self.by_owner[start : start + self.counts[owner]]]

    def assemble(
        self, owners: np.ndarray, other: np.ndarray | None = None, text: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the owners' documents, as padded tokens `[B, L]` and lengths `[B]`.

        Row b leaves out its owner's reviews of `other[b]`, and all that have the text `text[b]`.
        """
        selected = self._select_reviews(owners, other, text)
        row_starts = exclusive_cumsum(selected.row_lengths)
        offsets_in_document = exclusive_cumsum(selected.lengths) - row_starts[selected.rows]
        taken = np.clip(self.length - offsets_in_document, 0, selected.lengths)
        words = self.store.tokens[concat_ranges(self.store.starts[selected.reviews], taken)]
        lengths = np.minimum(selected.row_lengths, self.length)
        tokens = np.zeros((len(owners), max(1, lengths.max(initial=0))), dtype=np.int32)
        tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = words
        return torch.from_numpy(tokens), torch.from_numpy(lengths)

    def _select_reviews(
        self, owners: np.ndarray, other: np.ndarray | None, text: np.ndarray | None
    ) -> _Selection:
        """Selects enough of each owner's first reviews to fill its document, or else all."""
        limit = INITIAL_REVIEW_LIMIT
        while True:
            counts = np.minimum(self.counts[owners], limit)
            rows = np.repeat(np.arange(len(owners)), counts)
            reviews = self.by_owner[concat_ranges(self.starts[owners], counts)]
            lengths = self.store.lengths[reviews]
            if other is not None and text is not None:
                leaks = (self.others[reviews] == other[rows]) | (self.texts[reviews] == text[rows])
                lengths[leaks] = 0
            row_lengths = np.bincount(rows, lengths, len(owners)).astype(np.int64)
            if ((row_lengths >= self.length) | (counts == self.counts[owners])).all():
                return _Selection(reviews, rows, lengths, row_lengths)
            limit *= 4
