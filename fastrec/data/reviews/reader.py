"""Reviews: Amazon's and Yelp's JSON Lines, or any table of users, items, ratings and texts."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrec.data import DataError
from fastrec.data.messages import option
from fastrec.data.options import FileOptions
from fastrec.data.tabular.fields import Label, Reading

if TYPE_CHECKING:
    from fastrec.data.io.dataset import Dataset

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
    spelling: int = Reading.spelling  # the format version whose rules spelled the names

    def __len__(self) -> int:
        return len(self.ratings)


def read_reviews(
    data: Any,
    columns: Mapping[str, str | None] | None = None,
    *,
    time: str | None = None,
    optional: Collection[str] = (),
    files: FileOptions | None = None,
    remembered: Sequence[str] | None = None,
    spelling: int = Reading.spelling,
) -> Reviews:
    """From a path or a frame. `columns` names the column for any of the roles user, item, rating
    and text.

    Ratings that are `optional` are not read, and such texts only if they are there. The rows are
    then only for scoring, so each is kept, even without a user or an item. A file without a header
    may have the `remembered` columns. Names are spelled by the format version `spelling`.
    """
    # Synthetic reviews need none of these.
    from fastrec.data.io.cells import blank, column_key
    from fastrec.data.io.dataset import Dataset
    from fastrec.data.io.source import Request
    from fastrec.data.reviews.names import read_names
    from fastrec.data.tabular import labels
    from fastrec.data.tabular.spelling import as_version_1
    from fastrec.data.tabular.values import split_times

    names = NAMES | {role: (column_key(name),) for role, name in (columns or {}).items() if name}
    expected = [name for own in names.values() for name in own]
    expected += [column_key(time)] if time else []
    only_scored = "rating" in optional
    pair = [x for x in remembered or () if column_key(x) in (*names["user"], *names["item"])]
    request = Request(
        expected,
        files or FileOptions(),
        only_expected=True,
        label=names["rating"][0],
        remembered=[remembered, pair] if remembered else [],
        keep_empty_rows=only_scored,
        nested_as_text=not any("." in name for name in expected),  # or a member is asked for
    )
    dataset = Dataset(data, request)
    if not len(dataset):
        if only_scored:
            if dataset.source.header:
                _find_columns(dataset, names, optional)
            return Reviews(dataset.name, [], [], np.zeros(0, np.float32), [])
        raise DataError(f"{dataset.name} has no reviews")
    found = _find_columns(dataset, names, optional)

    def texts(role: str) -> list[str]:
        values: list[str] = []
        key = found.get(role, "")
        for block, span in enumerate(dataset.spans):
            if (cells := dataset.cells(block, key)).listed:
                raise DataError(f"{dataset.name} has lists as its {role}")
            cells = cells.dense(span.stop - span.start)
            distinct = as_version_1(cells.texts) if spelling == 1 else cells.texts
            if role != "text":
                read = read_names(dataset, key, cells, spelling)
                distinct = read.keys
                for why, bad in read.problems.items():
                    dataset.refuse(block, key, cells, bad, why)
                for row in () if only_scored else np.flatnonzero(blank(distinct)[cells.codes]):
                    raise dataset.error(block, row, f"has no {role}")
            values += np.array(distinct.to_pylist(), object)[cells.codes].tolist()
        return values

    ratings = np.zeros(len(dataset), np.float32)
    if not only_scored:
        ratings = labels.read(dataset, found["rating"], Label(found["rating"], "ratings"))
    roles, times = {name: f"the {role}" for role, name in found.items()}, None
    if time:
        times = np.concatenate(list(split_times(dataset, dataset.find(time, "time"))))
        roles[column_key(time)] = "the time to split by"
    treated = {written: roles.get(key, "ignored") for key, written in dataset.names.items()}
    users, items, notes = texts("user"), texts("item"), dataset.source.notes
    return Reviews(
        dataset.name, users, items, ratings, texts("text"), times, treated, notes, spelling
    )


def _find_columns(
    dataset: "Dataset", names: Mapping[str, Sequence[str]], optional: Collection[str]
) -> dict[str, str]:
    """The key of each role's column."""
    found = {}
    for role, own in names.items():
        if present := [name for name in own if name in dataset.names]:
            found[role] = present[0]
        elif role not in optional:
            hint = "" if optional else f"; name it with {option(role)}"  # an option of training
            raise DataError(
                f"{dataset.name} has no {role} column called {' or '.join(own)}{hint}. "
                f"{dataset.listing()}"
            )
    for one, other in itertools.combinations(found, 2):
        if found[one] == found[other]:
            column = dataset.names[found[one]]
            raise DataError(f"the column {column!r} cannot be both the {one} and the {other}")
    return found
