"""The reviews that documents are made of, as token ids. This is the data that a model saves."""

import itertools
import statistics
import sys
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrec.data.reviews.documents import Documents, TokenStore
from fastrec.data.reviews.records import Review
from fastrec.data.reviews.words import OOV_ID, Vocabulary
from fastrec.data.rows import Rows
from fastrec.data.utils.transfer import to_device


@dataclass(frozen=True)
class RatingRows(Rows):
    """Rows whose `inputs` are the ids of a user, an item and a text. A batch adds the documents."""

    user_documents: Documents
    item_documents: Documents

    def batch(self, index: Tensor | slice) -> tuple[Tensor, ...]:
        """Returns DeepCoNN's arguments. Each row's own review is left out of its documents."""
        users, items, texts = (x[index] for x in self.inputs)
        user, item, text = users.numpy(), items.numpy(), texts.numpy()
        user_tokens, user_lengths = self.user_documents.assemble(user, item, text)
        item_tokens, item_lengths = self.item_documents.assemble(item, user, text)
        return user_tokens, item_tokens, user_lengths, item_lengths, users, items

    def to(self, device: torch.device) -> Rows:
        """Moves only the targets, since documents are assembled from the ids on the host."""
        [targets] = to_device([self.targets], device)
        return replace(self, targets=targets)


class Library:
    """Tokenised reviews, with an id for each user and item, and their documents.

    - `length` is the most tokens in a document.
    - `users` and `items` get the first ids, ahead of the others in `reviews`.
    - `held_out_items` has, by user, the items whose reviews were held out of training.
    - `spelling` is the format version whose rules normalised the names.
    """

    def __init__(
        self,
        reviews: list[Review],
        length: int,
        vocabulary: Vocabulary,
        users: Iterable[str],
        items: Iterable[str],
        held_out_items: dict[str, list[str]],
        spelling: int,
    ) -> None:
        self.reviews = reviews
        self.length = length
        self.vocabulary = vocabulary
        self.held_out_items = held_out_items
        self.spelling = spelling
        self.users = _assign_ids(itertools.chain(users, (review.user for review in reviews)))
        self.items = _assign_ids(itertools.chain(items, (review.item for review in reviews)))
        self._text_ids = _assign_ids(review.words for review in reviews)
        self.sentences = [list(review.words) for review in reviews]
        self._store = TokenStore([vocabulary.encode(words) for words in self.sentences])
        user, item, text = (ids.numpy() for ids in self._ids(reviews))
        self.user_documents = Documents(self._store, user, item, text, length)
        self.item_documents = Documents(self._store, item, user, text, length)

    def stored(self) -> dict[str, Any]:
        """Serialises the library for JSON."""
        return {
            "reviews": [[x.user, x.item, x.rating, " ".join(x.words)] for x in self.reviews],
            "held": self.held_out_items,
            "spelling": self.spelling,
            "words": list(self.vocabulary.ids),
            "users": list(self.users),
            "items": list(self.items),
        }

    @staticmethod
    def restored(stored: dict[str, Any], length: int) -> "Library":
        """Rebuilds a library from what `stored` returned."""
        reviews = [
            Review(user, item, rating, tuple(map(sys.intern, words.split())))
            for user, item, rating, words in stored["reviews"]
        ]
        return Library(
            reviews,
            length,
            Vocabulary(stored["words"]),
            users=stored["users"],
            items=stored["items"],
            held_out_items=stored["held"],
            spelling=stored["spelling"],
        )

    def rows(self, reviews: list[Review]) -> RatingRows:
        """Encodes reviews as rows to train on or to score."""
        ratings = torch.tensor([review.rating for review in reviews], dtype=torch.float32)
        return RatingRows(self._ids(reviews), ratings, self.user_documents, self.item_documents)

    def mean(self) -> float:
        """Returns the mean rating."""
        return statistics.fmean(review.rating for review in self.reviews)

    def idf(self) -> Tensor:
        """Returns each word's smoothed inverse document frequency among the reviews."""
        review_count, word_count = len(self.reviews), len(self.vocabulary)
        review_of_token = np.repeat(np.arange(review_count), self._store.lengths)
        review_word_pairs = np.unique(review_of_token * word_count + self._store.tokens)
        frequencies = np.bincount(review_word_pairs % word_count, minlength=word_count)
        weights = np.log((1 + review_count) / (1 + frequencies))
        weights[OOV_ID] = 0
        return torch.from_numpy(weights).float()

    def _ids(self, reviews: list[Review]) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the ids of the reviews' users, items and texts."""
        return (
            _look_up(self.users, (review.user for review in reviews)),
            _look_up(self.items, (review.item for review in reviews)),
            _look_up(self._text_ids, (review.words for review in reviews)),
        )


def _assign_ids(values: Iterable[Hashable]) -> dict:
    """Numbers the distinct values in order. `OOV_ID` is left for the unknown ones."""
    return {value: id_ for id_, value in enumerate(dict.fromkeys(values), OOV_ID + 1)}


def _look_up(ids: dict, values: Iterable[Hashable]) -> Tensor:
    return torch.tensor([ids.get(value, OOV_ID) for value in values], dtype=torch.int64)
