"""Reads reviews: Amazon's and Yelp's JSON Lines, or any data with the same four columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fastrec.data import DataError
from fastrec.data.options import FileOptions
from fastrec.data.parsing.rules import ParseRules
from fastrec.data.reviews.records import Reviews


def read_reviews(
    data: Any,
    columns: Mapping[str, str | None] | None = None,
    *,
    time: str | None = None,
    optional: Collection[str] = (),
    files: FileOptions | None = None,
    remembered: Sequence[str] | None = None,
    spelling: int = ParseRules.spelling,
) -> Reviews:
    """Reads reviews from a path or a frame.

    - `columns` names the column for any of the roles "user", "item", "rating" and "text".
    - `time` names a column to split by.
    - `optional` has the roles that may be absent. If "rating" is one, the rows are only for
      scoring: no rating is read, and every row is kept, even without a user or an item.
    - `remembered` has the columns that a file without a header may have.
    - `spelling` is the format version whose rules normalise the names of users and items.

    >>> reviews = read_reviews([{"user": "ann", "item": 7.0, "rating": 4, "text": "Fine"}])
    >>> reviews.users, reviews.items, reviews.texts
    (['ann'], ['7'], ['Fine'])
    """
    # Both need Arrow, without which synthetic reviews can be trained on.
    from fastrec.data.io.dataset import read_dataset
    from fastrec.data.reviews import roles

    for_scoring = "rating" in optional
    candidates = roles.candidate_names(columns or {})
    request = roles.make_request(candidates, time, files or FileOptions(), remembered, for_scoring)
    dataset = read_dataset(data, request)
    if not len(dataset):
        if not for_scoring:
            raise DataError(f"{dataset.name} has no reviews")
        if dataset.source.header:  # which must still have the right columns
            roles.find_columns(dataset, candidates, optional)
        return Reviews(dataset.name, [], [], np.zeros(0, np.float32), [])
    keys = roles.find_columns(dataset, candidates, optional)
    if for_scoring:
        ratings = np.zeros(len(dataset), np.float32)
    else:
        ratings = roles.parse_ratings(dataset, keys["rating"])
    return Reviews(
        description=dataset.name,
        ratings=ratings,
        times=roles.parse_times(dataset, time) if time else None,
        users=roles.parse_names(dataset, keys.get("user", ""), "user", spelling, for_scoring),
        items=roles.parse_names(dataset, keys.get("item", ""), "item", spelling, for_scoring),
        texts=roles.parse_texts(dataset, keys.get("text", ""), spelling),
        columns=roles.describe_columns(dataset, keys, time),
        notes=dataset.source.notes,
        spelling=spelling,
    )
