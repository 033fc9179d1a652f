"""Reviews: Amazon's and Yelp's JSON Lines, or any table of users, items, ratings and texts."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastrec.data import DataError

# Each role's usual names, in lower case, by preference: ours, Amazon 2014 and 2018, 2023, Yelp.
NAMES = {
    "user": ("user", "reviewerid", "user_id", "userid"),
    "item": ("item", "parent_asin", "asin", "business_id", "item_id", "itemid"),
    "rating": ("rating", "overall", "stars"),
    "text": ("text", "reviewtext", "review"),
}


@dataclass(frozen=True)
class Reviews:
    description: str
    users: list[str]
    items: list[str]
    ratings: np.ndarray
    texts: list[str]
    times: np.ndarray | None = None
    columns: dict[str, str] = field(default_factory=dict)  # how each was treated
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ratings)


def read_reviews(
    data: Any,
    columns: Mapping[str, str | None] | None = None,
    *,
    time: str | None = None,
    optional: Collection[str] = (),
) -> Reviews:
    """From a path or a frame. `columns` names the column for any of the roles user, item, rating
    and text. Ratings that are `optional` are not read, and such texts only if they are there."""
    # Synthetic reviews need none of these.
    from fastrec.data.cells import plain
    from fastrec.data.columns import read_labels
    from fastrec.data.prepare import notes_of, read_times
    from fastrec.data.sources import Source
    from fastrec.data.table import Table

    names = NAMES | {role: (plain(name),) for role, name in (columns or {}).items() if name}
    expected = [name for own in names.values() for name in own] + ([plain(time)] if time else [])
    table = Table(Source(data, expected, prose=True))
    if not len(table):
        raise DataError(f"{table.name} has no reviews")
    found = {role: name for role, own in names.items() for name in own[::-1] if name in table.names}
    for role, own in names.items():
        if role not in found and role not in optional:
            hint = "" if optional else f"; name it with --{role}"  # only training has that option
            raise DataError(
                f"{table.name} has no {role} column called {' or '.join(own)}{hint}. "
                f"{table.listing()}"
            )
    for one, other in itertools.combinations(found, 2):
        if found[one] == found[other]:
            column = table.names[found[one]]
            raise DataError(f"the column {column!r} cannot be both the {one} and the {other}")

    def texts(role: str) -> list[str]:
        values: list[str] = []
        for block, (_, cells) in enumerate(table.cells(found.get(role, ""))):
            for row in np.flatnonzero(cells.blank()[cells.codes])[: role != "text"]:
                raise table.error(block, row, f"has no {role}")
            values += np.array(cells.texts.to_pylist(), object)[cells.codes].tolist()
        return values

    ratings = np.zeros(len(table), np.float32)
    if "rating" not in optional:
        ratings = np.concatenate(list(read_labels(table, found["rating"], "ratings")))
    read = read_times(table, time)
    times = np.concatenate(list(read())) if read else None
    roles = {name: f"the {role}" for role, name in found.items()}
    roles |= {plain(time): "the time to split by"} if time else {}
    treated = {written: roles.get(name, "ignored") for name, written in table.names.items()}
    users, items = texts("user"), texts("item")
    return Reviews(
        table.name, users, items, ratings, texts("text"), times, treated, notes_of(table)
    )
