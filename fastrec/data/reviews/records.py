"""Reviews in memory: as columns when they are read, and then as one record each."""

import sys
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastrec.data.parsing.rules import ParseRules
from fastrec.data.reviews.words import tokenize


@dataclass(frozen=True)
class Reviews:
    """A dataset of reviews, with a list or an array for each column."""

    description: str
    users: list[str]
    items: list[str]
    ratings: np.ndarray
    texts: list[str]
    times: np.ndarray | None = None
    columns: dict[str, str] = field(default_factory=dict)  # how each was treated, for the user
    notes: list[str] = field(default_factory=list)
    spelling: int = ParseRules.spelling  # the format version whose rules normalised the names

    def __len__(self) -> int:
        return len(self.ratings)


class Review(NamedTuple):
    user: str
    item: str
    rating: float
    words: tuple[str, ...]


def to_records(reviews: Reviews) -> list[Review]:
    """Returns a record for each review, with its text split into words."""
    # Interning stores each distinct word once.
    words = (tuple(map(sys.intern, tokenize(text))) for text in reviews.texts)
    rows = zip(reviews.users, reviews.items, reviews.ratings.tolist(), words, strict=True)
    return list(map(Review._make, rows))
