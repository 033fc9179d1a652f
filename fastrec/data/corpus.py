"""Reviews made ready for DeepCoNN: split, numbered and tokenised, with nothing leaking."""

import sys
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastrec.data import DataError
from fastrec.data.documents import Documents, TokenStore
from fastrec.data.reviews import Reviews
from fastrec.data.rows import Rows
from fastrec.data.words import UNKNOWN, Vocabulary, tokenize

HELD_OUT_SHARE = 0.1  # for validation, and again for the test
MIN_REVIEWS = 10


def _number(values: Iterable[Hashable]) -> dict:
    """Ids from 1 on; 0 is left for the unknown."""
    return {value: id_ for id_, value in enumerate(dict.fromkeys(values), 1)}


@dataclass(frozen=True)
class RatingRows(Rows):
    """`inputs` are users, items and text numbers; a batch gets its documents when it is taken."""

    user_documents: Documents
    item_documents: Documents

    def batch(self, index: Tensor) -> tuple[Tensor, ...]:
        users, items, texts = (x[index] for x in self.inputs)
        user, item, text = users.numpy(), items.numpy(), texts.numpy()
        user_tokens, user_lengths = self.user_documents.assemble(user, item, text)
        item_tokens, item_lengths = self.item_documents.assemble(item, user, text)
        return user_tokens, item_tokens, user_lengths, item_lengths, users, items


class Corpus:
    """A random 80/10/10 split, or 90/10 beside a `test`. Only training rows are learned from.

    A row that repeats another in user, item, rating and words is counted once: on both sides of a
    split, it would give the answer away.
    """

    def __init__(
        self, reviews: Reviews, length: int, seed: int, test: Reviews | None = None
    ) -> None:
        extra = _distinct_rows(test) if test else []
        tested = set(extra)
        rows = [row for row in _distinct_rows(reviews) if row not in tested]
        self.description, self.length = reviews.description, length
        self.repeats = len(reviews) - len(rows) + (len(test) - len(extra) if test else 0)
        if len(rows) < MIN_REVIEWS:
            raise DataError(
                f"{self.description} has {len(rows)} distinct reviews outside the test; "
                f"expected {MIN_REVIEWS}+"
            )
        order, share = (
            np.random.default_rng(seed).permutation(len(rows)),
            round(len(rows) * HELD_OUT_SHARE),
        )
        parts = np.split(order, [share, share if test else 2 * share])
        validation, held_out, train = ([rows[i] for i in np.sort(part)] for part in parts)
        self.users, self.items, self._texts = (_number(row[i] for row in train) for i in (0, 1, 3))
        self.sentences = [list(row[3]) for row in train]
        self.vocabulary = Vocabulary.of(self.sentences)
        if len(self.vocabulary) == 1:
            raise DataError(f"{self.description}: no word comes twice in the training reviews")
        self._store = TokenStore([self.vocabulary.encode(words) for words in self.sentences])
        users, items, texts = (x.numpy() for x in self._ids(train))
        self.user_documents = Documents(self._store, users, items, texts, length)
        self.item_documents = Documents(self._store, items, users, texts, length)
        self.train, self.validation, self.test = map(
            self._rows, (train, validation, extra or held_out)
        )

    def _ids(self, rows: list[tuple]) -> tuple[Tensor, ...]:
        numbers = {0: self.users, 1: self.items, 3: self._texts}
        return tuple(
            torch.tensor([ids.get(row[i], 0) for row in rows]) for i, ids in numbers.items()
        )

    def _rows(self, rows: list[tuple]) -> RatingRows:
        ratings = torch.tensor([row[2] for row in rows], dtype=torch.float32)
        return RatingRows(self._ids(rows), ratings, self.user_documents, self.item_documents)

    def idf(self) -> Tensor:
        """Each word's inverse frequency among the training reviews."""
        store, words = self._store, len(self.vocabulary)
        pairs = np.unique(
            np.repeat(np.arange(len(store.lengths)), store.lengths) * words + store.tokens
        )
        weights = np.log(
            (1 + len(store.lengths)) / (1 + np.bincount(pairs % words, minlength=words))
        )
        weights[UNKNOWN] = 0
        return torch.from_numpy(weights).float()


def _distinct_rows(reviews: Reviews) -> list[tuple]:
    """(user, item, rating, words) for each."""
    words = (tuple(map(sys.intern, tokenize(text))) for text in reviews.texts)
    return list(
        dict.fromkeys(
            zip(reviews.users, reviews.items, reviews.ratings.tolist(), words, strict=True)
        )
    )
