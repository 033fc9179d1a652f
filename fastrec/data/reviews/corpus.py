"""Reviews made ready for DeepCoNN: split, numbered and tokenised, with nothing leaking."""

import itertools
import statistics
import sys
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrec.data import DataError
from fastrec.data.messages import plural
from fastrec.data.options import Split
from fastrec.data.reviews.documents import Documents, TokenStore
from fastrec.data.reviews.reader import Reviews
from fastrec.data.reviews.words import UNKNOWN, Vocabulary, tokenize
from fastrec.data.rows import Rows
from fastrec.data.split import HANDFUL, assign, settled

HELD_OUT_SHARE = 0.1  # for validation, and again for the test
MIN_REVIEWS = 10

Review = tuple[str, str, float, tuple[str, ...]]  # user, item, rating and words


def _number(*values: Iterable[Hashable]) -> dict:
    """Ids from 1 on; 0 is left for the unknown."""
    return {value: id_ for id_, value in enumerate(dict.fromkeys(itertools.chain(*values)), 1)}


def tokenised(reviews: Reviews) -> list[Review]:
    words = (tuple(map(sys.intern, tokenize(text))) for text in reviews.texts)
    return list(zip(reviews.users, reviews.items, reviews.ratings.tolist(), words, strict=True))


@dataclass(frozen=True)
class RatingRows(Rows):
    """`inputs` are users, items and text numbers; a batch gets its documents when it is taken."""

    user_documents: Documents
    item_documents: Documents

    def batch(self, index: Tensor | slice) -> tuple[Tensor, ...]:
        users, items, texts = (x[index] for x in self.inputs)
        user, item, text = users.numpy(), items.numpy(), texts.numpy()
        user_tokens, user_lengths = self.user_documents.assemble(user, item, text)
        item_tokens, item_lengths = self.item_documents.assemble(item, user, text)
        return user_tokens, item_tokens, user_lengths, item_lengths, users, items

    def to(self, device: torch.device) -> Rows:
        return self  # documents are put together on the host


class Library:
    """The reviews that documents are made of. This is the part of the data that a model holds.

    `users` and `items` come first in the numbering. `held` has, by user, the items whose reviews
    were held out of training. Names are spelled by the rules of the format version `spelling`.
    """

    def __init__(
        self,
        reviews: list[Review],
        length: int,
        vocabulary: Vocabulary,
        users: Iterable[str],
        items: Iterable[str],
        held: dict[str, list[str]],
        spelling: int,
    ) -> None:
        self.spelling = spelling
        self.reviews, self.length, self.vocabulary, self.held = reviews, length, vocabulary, held
        self.users = _number(users, (review[0] for review in reviews))
        self.items = _number(items, (review[1] for review in reviews))
        self._texts = _number(review[3] for review in reviews)
        self.sentences = [list(review[3]) for review in reviews]
        self._store = TokenStore([vocabulary.encode(words) for words in self.sentences])
        user, item, text = (x.numpy() for x in self._ids(reviews))
        self.user_documents = Documents(self._store, user, item, text, length)
        self.item_documents = Documents(self._store, item, user, text, length)

    def stored(self) -> dict[str, Any]:
        reviews = [[*review[:3], " ".join(review[3])] for review in self.reviews]
        names = {"words": self.vocabulary.ids, "users": self.users, "items": self.items}
        stored = {"reviews": reviews, "held": self.held, "spelling": self.spelling}
        return stored | {key: list(ids) for key, ids in names.items()}

    @staticmethod
    def restored(stored: dict[str, Any], length: int) -> "Library":
        reviews = [
            (user, item, rating, tuple(map(sys.intern, words.split())))
            for user, item, rating, words in stored["reviews"]
        ]
        names = Vocabulary(stored["words"]), stored["users"], stored["items"]
        return Library(reviews, length, *names, stored["held"], stored["spelling"])

    def _ids(self, reviews: list[Review]) -> tuple[Tensor, ...]:
        numbers = {0: self.users, 1: self.items, 3: self._texts}
        return tuple(
            torch.tensor([ids.get(review[i], 0) for review in reviews], dtype=torch.int64)
            for i, ids in numbers.items()
        )

    def rows(self, reviews: list[Review]) -> RatingRows:
        ratings = torch.tensor([review[2] for review in reviews], dtype=torch.float32)
        return RatingRows(self._ids(reviews), ratings, self.user_documents, self.item_documents)

    def mean(self) -> float:
        return statistics.fmean(review[2] for review in self.reviews)

    def idf(self) -> Tensor:
        """Each word's inverse frequency among the reviews."""
        store, words = self._store, len(self.vocabulary)
        pairs = np.unique(
            np.repeat(np.arange(len(store.lengths)), store.lengths) * words + store.tokens
        )
        weights = np.log(
            (1 + len(store.lengths)) / (1 + np.bincount(pairs % words, minlength=words))
        )
        weights[UNKNOWN] = 0
        return torch.from_numpy(weights).float()


class Corpus(Library):
    """By default a random 80/10/10 split, or 90/10 beside a `test`. Only training rows are learned
    from. `rated` has all rows whose ratings may be.

    A row that repeats another in user, item, rating and words is counted once: on both sides of a
    split, it would give the answer away.

    Reviews that add to a `known` library keep none back for a test. All of them join it, ahead of
    the old ones so that a full document still takes them in.
    """

    def __init__(
        self,
        reviews: Reviews,
        length: int,
        seed: int,
        test: Reviews | None = None,
        *,
        validation: Reviews | None = None,
        split: Split | None = None,
        known: Library | None = None,
    ) -> None:
        self.description, old = reviews.description, known.reviews if known else []
        tested = dict.fromkeys(tokenised(test) if test else [])
        validated = {r: 0 for r in (tokenised(validation) if validation else []) if r not in tested}
        places = {r: place for place, r in enumerate(tokenised(reviews))}
        rows = [r for r in places if r not in tested and r not in validated]
        if len(rows) < (least := 1 if known else MIN_REVIEWS):
            raise DataError(
                f"{self.description} has {plural(len(rows), 'distinct review')} outside the test; "
                f"expected {least}+"
            )
        share = 0 if known else HELD_OUT_SHARE
        shares = HELD_OUT_SHARE / (1 - (0 if test else share)), share
        few = bool(known) and len(rows) < HANDFUL
        split = settled(split or Split(), "random", shares, (bool(validation), bool(test)), few)
        times = None if reviews.times is None else reviews.times[[places[r] for r in rows]]
        parts = assign(len(rows), split, seed, None if times is None else lambda: [times])
        train, own_validation, own_test = (
            [rows[i] for i in np.flatnonzero(parts == part)] for part in range(3)
        )
        if not train:
            raise DataError(f"{self.description}: the split leaves no rows to train on")
        kept = list(dict.fromkeys(train + own_validation + old)) if known else train
        vocabulary = Vocabulary.of(list(review[3]) for review in kept)
        if known:
            vocabulary = Vocabulary(list(known.vocabulary.ids | vocabulary.ids))
        if len(vocabulary) == 1:
            raise DataError(f"{self.description}: no word comes twice in the training reviews")
        held = {user: list(items) for user, items in known.held.items()} if known else {}
        for user, item, *_ in own_validation + own_test:
            held.setdefault(user, []).append(item)
        users, items = (known.users, known.items) if known else ((), ())
        super().__init__(kept, length, vocabulary, users, items, held, reviews.spelling)
        given = len(reviews) + len(test or ()) + len(validation or ())
        self.repeats = given - len(rows) - len(tested) - len(validated)
        apart = [own_validation or list(validated), own_test or list(tested)]
        self.train, self.validation, self.test = map(self.rows, (train, *apart))
        unrated = {*apart[0], *apart[1]}
        self.rated = self.rows([review for review in kept if review not in unrated])

    @property
    def scored(self) -> RatingRows:
        """The test rows, or failing those the nearest thing."""
        return self.test or self.validation or self.train
