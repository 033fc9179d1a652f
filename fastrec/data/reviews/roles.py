"""Finds the column that has each role in a dataset of reviews, and parses it."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from fastrec.data import DataError
from fastrec.data.io.cells import Cells, column_key
from fastrec.data.io.dataset import Dataset
from fastrec.data.io.request import ReadRequest
from fastrec.data.messages import spell_option
from fastrec.data.options import FileOptions
from fastrec.data.parsing.categories import normalise_as_version_1
from fastrec.data.parsing.labels import parse_targets
from fastrec.data.parsing.row_times import parse_row_times
from fastrec.data.parsing.rules import Label
from fastrec.data.reviews.names import normalise_names
from fastrec.data.utils.arrays import first_true
from fastrec.data.utils.strings import is_empty

Candidates = Mapping[str, Sequence[str]]  # for each role, the keys that its column may have

# In order of preference: fastrec's own name, Amazon's of 2014 and 2018, Amazon's of 2023, Yelp's.
USUAL_NAMES: dict[str, Sequence[str]] = {
    "user": ("user", "reviewerid", "user_id", "userid"),
    "item": ("item", "parent_asin", "asin", "business_id", "item_id", "itemid"),
    "rating": ("rating", "overall", "stars"),
    "text": ("text", "reviewtext", "review"),
}


def candidate_names(given: Mapping[str, str | None]) -> Candidates:
    """Returns the usual names, except for the roles whose column the user has named."""
    return USUAL_NAMES | {role: [column_key(name)] for role, name in given.items() if name}


def make_request(
    candidates: Candidates,
    time: str | None,
    files: FileOptions,
    remembered: Sequence[str] | None,
    for_scoring: bool,
) -> ReadRequest:
    expected = [key for keys in candidates.values() for key in keys]
    if time:
        expected.append(column_key(time))
    remembered_names = []
    if remembered:  # a file to score may have just the user and the item
        pair_keys = (*candidates["user"], *candidates["item"])
        remembered_names = [remembered, [x for x in remembered if column_key(x) in pair_keys]]
    asks_for_member = any("." in key for key in expected)
    return ReadRequest(
        expected,
        files,
        only_expected=True,
        label=candidates["rating"][0],
        remembered_names=remembered_names,
        keep_empty_rows=for_scoring,
        nested_as_text=not asks_for_member,
    )


def find_columns(
    dataset: Dataset, candidates: Candidates, optional: Collection[str]
) -> dict[str, str]:
    """Returns the key of each role's column. An `optional` role may have none."""
    keys = {}
    for role, names in candidates.items():
        present = [name for name in names if name in dataset.names]
        if present:
            keys[role] = present[0]
        elif role not in optional:
            hint = (
                "" if optional else f"; name it with {spell_option(role)}"
            )  # an option of training
            raise DataError(
                f"{dataset.name} has no {role} column called {' or '.join(names)}{hint}. "
                f"{dataset.columns_hint()}"
            )
    for one, other in itertools.combinations(keys, 2):
        if keys[one] == keys[other]:
            column = dataset.names[keys[one]]
            raise DataError(f"the column {column!r} cannot be both the {one} and the {other}")
    return keys


def describe_columns(dataset: Dataset, keys: dict[str, str], time: str | None) -> dict[str, str]:
    """Describes how each column was treated, by its name as written."""
    described = {key: f"the {role}" for role, key in keys.items()}
    if time:
        described[column_key(time)] = "the time to split by"
    return {name: described.get(key, "ignored") for key, name in dataset.names.items()}


def parse_ratings(dataset: Dataset, key: str) -> np.ndarray:
    return parse_targets(dataset, key, Label(key, "ratings"))


def parse_times(dataset: Dataset, name: str) -> np.ndarray:
    return np.concatenate(list(parse_row_times(dataset, dataset.require_column(name, "time"))))


def parse_names(
    dataset: Dataset, key: str, role: str, spelling: int, allow_missing: bool
) -> list[str]:
    """Returns each row's user or item, normalised by the rules of the format version `spelling`."""
    names: list[str] = []
    for block, cells in enumerate(_dense_blocks(dataset, key, role)):
        parsed = normalise_names(dataset, key, cells, spelling)
        for reason, is_invalid in parsed.errors.items():
            dataset.reject_invalid(block, key, cells, is_invalid, reason)
        missing_row = None if allow_missing else first_true(is_empty(parsed.keys)[cells.codes])
        if missing_row is not None:
            raise dataset.row_error(block, missing_row, f"has no {role}")
        names += _decode(parsed.keys, cells.codes)
    return names


def parse_texts(dataset: Dataset, key: str, spelling: int) -> list[str]:
    """Returns each row's text, which is empty if the dataset has no such column."""
    texts: list[str] = []
    for cells in _dense_blocks(dataset, key, "text"):
        distinct = normalise_as_version_1(cells.texts) if spelling == 1 else cells.texts
        texts += _decode(distinct, cells.codes)
    return texts


def _dense_blocks(dataset: Dataset, key: str, role: str) -> Iterator[Cells]:
    for block in range(len(dataset.block_rows)):
        cells = dataset.dense_cells(block, key)
        if cells.is_list:
            raise DataError(f"{dataset.name} has lists as its {role}")
        yield cells


def _decode(dictionary: pa.Array, codes: np.ndarray) -> list[str]:
    """Returns each code's text. Equal texts share one Python string."""
    return np.array(dictionary.to_pylist(), object)[codes].tolist()
