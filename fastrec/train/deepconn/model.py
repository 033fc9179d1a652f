"""A trained DeepCoNN, which scores raw data and recommends items."""

import dataclasses
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrec.data.messages import plural, spell_option
from fastrec.data.options import FileOptions, ReviewColumns
from fastrec.data.reviews import Reviews, read_reviews
from fastrec.data.reviews.library import Library
from fastrec.data.reviews.records import to_records
from fastrec.models import DeepCoNN
from fastrec.train.callbacks import Watcher
from fastrec.train.deepconn.recommender import Recommender
from fastrec.train.inference import eval_view, predict
from fastrec.train.metrics import Scores
from fastrec.train.objective import SquaredError
from fastrec.train.options import SettingError, parse_options
from fastrec.train.settings import FILE_OPTIONS

_RECOMMENDER_LOCK = threading.Lock()  # one for all models, so that they can be pickled


def as_reviews(data: Any, columns: ReviewColumns, **options: Any) -> Reviews:
    """Reads reviews, unless they are read already. `options` go to `read_reviews`."""
    return data if isinstance(data, Reviews) else read_reviews(data, vars(columns), **options)


@dataclass(frozen=True)
class ReviewModel:
    """A trained DeepCoNN, with the reviews that its users' and items' documents are made of.

    As in training, a pair is scored without that user's own review of that item. Scoring changes
    nothing, so threads may share the model. The methods' `options` are the options for files.
    """

    kind: str
    module: DeepCoNN
    library: Library
    columns: ReviewColumns
    header: list[str] | None = None  # the column names given to a training file without any
    watcher: Watcher = field(default_factory=Watcher)
    _recommender: Recommender | None = field(default=None, init=False, repr=False)

    def predict(self, data: Any, **options: Any) -> np.ndarray:
        """Returns a rating for each row. Only the user and item columns are needed."""
        reviews = self._read(data, self.columns, options, optional=("rating", "text"))
        return self._predict(reviews).numpy()

    def stream(self, data: Any, **options: Any) -> Iterator[np.ndarray]:
        """Gives `predict`'s ratings, in one piece."""
        return iter([self.predict(data, **options)])

    def evaluate(self, data: Any, label: str | None = None, **options: Any) -> dict[str, Scores]:
        """Returns the model's scores as `test`, and the training ratings' mean's as `baseline`."""
        columns = dataclasses.replace(self.columns, rating=label or self.columns.rating)
        reviews = self._read(data, columns, options, optional=("text",))
        targets = torch.tensor(reviews.ratings)
        mean = torch.full([len(reviews)], self.library.mean())
        return {
            "test": SquaredError().scores([(self._predict(reviews), targets, None)]),
            "baseline": SquaredError().scores([(mean, targets, None)]),
        }

    @property
    def recommender(self) -> Recommender:
        """The model's `Recommender`, which is built on first use.

        Users and items that are added to it are known to `predict` and `evaluate` too.
        """
        with _RECOMMENDER_LOCK:
            recommender = self._recommender or Recommender(self.module, self.library)
            object.__setattr__(self, "_recommender", recommender)  # the dataclass is frozen
        return recommender

    def recommend(
        self, user: str, k: int = 10, *, reviewed: bool = False
    ) -> list[tuple[str, float]]:
        """Returns the k best items and their ratings; with `reviewed`, even those reviewed."""
        user = self.recommender.user_name(str(user))
        if user not in self.recommender.users:
            self.watcher.say(f"the user {user!r} is not known, and gets a newcomer's items")
        return self.recommender.top_items(user, k, reviewed=reviewed)

    def _read(
        self, data: Any, columns: ReviewColumns, options: dict[str, Any], optional: tuple[str, ...]
    ) -> Reviews:
        files = FileOptions(**parse_options("scoring", FILE_OPTIONS, options))
        if files.list_separator is not None:
            raise SettingError(
                f"{spell_option('list_separator')} is for list columns; reviews have none"
            )
        reviews = as_reviews(
            data,
            columns,
            optional=optional,
            files=files,
            remembered=self.header,
            spelling=self.library.spelling,
        )
        for note in reviews.notes:
            self.watcher.say(note)
        known = self._recommender or self.library
        self._note_unknown("a user", reviews.users, known.users)
        self._note_unknown("an item", reviews.items, known.items)
        return reviews

    def _note_unknown(self, role: str, names: Sequence[str], known: Collection[str]) -> None:
        count = sum(name not in known for name in names)
        if count:
            rows = f"{count:,} of {plural(len(names), 'row')}"
            self.watcher.say(f"{rows} have {role} that is not known ({count / len(names):.0%})")

    def _predict(self, reviews: Reviews) -> Tensor:
        library, recommender = self.library, self._recommender
        ratings = predict(eval_view(self.module), library.rows(to_records(reviews)))
        if recommender is not None:
            # Only the recommender has the users and items that were added to it.
            added = [
                row
                for row, (user, item) in enumerate(zip(reviews.users, reviews.items, strict=True))
                if recommender.users.get(user, 0) > len(library.users)
                or recommender.items.get(item, 0) > len(library.items)
            ]
            users = [reviews.users[row] for row in added]
            items = [reviews.items[row] for row in added]
            ratings[added] = recommender.score(users, items).cpu()
        return ratings
