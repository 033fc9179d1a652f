"""A column's values as the ids of its fields."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastrec.data.io.cells import Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.tabular import times
from fastrec.data.tabular.fields import CYCLES, EMPTY, FIRST_VALUE, UNSEEN, Field
from fastrec.data.tabular.values import ColumnReader, Values
from fastrec.data.tabular.vocabulary import look_up


@dataclass(frozen=True)
class Entries:
    """One field's ids in one block. As in `Cells`, `rows` is None if there is one for each row."""

    ids: np.ndarray
    rows: np.ndarray | None = None
    weights: np.ndarray | None = None
    unseen_rows: np.ndarray | None = None  # the row of each value that the vocabulary lacks

    def select(self, chosen: np.ndarray) -> "Entries":
        rows = np.arange(len(self.ids)) if self.rows is None else self.rows
        weights = None if self.weights is None else self.weights[chosen]
        return Entries(self.ids[chosen], rows[chosen], weights)


def by_column(fields: Iterable[Field]) -> list[list[Field]]:
    """A column's fields are adjacent, and only the first of them can have a vocabulary."""
    return [list(own) for _, own in itertools.groupby(fields, lambda field: field.column)]


def column_entries(
    dataset: Dataset, fields: Sequence[Field]
) -> Iterator[tuple[Values, list[Entries]]]:
    """For each block, one column's values and the entries of each of its `fields`."""
    first = fields[0]
    if first.dormant:
        none = np.zeros(0, np.int32)
        nothing = Values(Cells.none(), numbers=np.zeros(1)), [Entries(none, none)]
        yield from itertools.repeat(nothing, len(dataset.spans))
        return
    blocks = ColumnReader(dataset, first.column, first.reading).values(first.has_vocabulary)
    if first.has_vocabulary:
        for values, known in look_up(first.vocabulary, blocks):
            others = [_number_entries(field, values) for field in fields[1:]]
            yield values, [_known_entries(first, values, known), *others]
    elif first.position is None:
        for values in blocks:
            yield values, [_number_entries(field, values) for field in fields]
    else:
        for block, values in enumerate(blocks):
            yield values, _vector_entries(dataset, block, fields, values)


def number_ids(field: Field, numbers: np.ndarray) -> np.ndarray:
    """The id of each number's bucket, or of its hour or weekday."""
    if field.kind in CYCLES:
        unit = times.HOUR if field.kind == "hour of day" else times.DAY
        steps = np.nan_to_num(numbers) // (unit * field.per_second) % CYCLES[field.kind]
    else:
        steps = np.searchsorted(field.edges, numbers)
    return np.where(np.isnan(numbers), EMPTY, FIRST_VALUE + steps).astype(np.int32)


def scaled(field: Field, entries: Entries) -> Entries:
    """Divides each weight by its id's usual size. What is then over 1 grows as its logarithm, so
    that an outlier cannot swamp its row."""
    if field.scales is None or entries.weights is None:
        return entries
    with np.errstate(over="ignore"):
        weights = entries.weights / field.scales[entries.ids]
    large = np.flatnonzero(np.abs(weights) > 1)
    sizes = np.minimum(np.abs(weights[large]), np.finfo(np.float32).max)
    weights[large] = np.copysign(1 + np.log(sizes), weights[large])
    return dataclasses.replace(entries, weights=weights)


def vector_lengths(rows: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The length of each row's list, and the numbers in the lists. A lone NA is no list."""
    lengths = np.bincount(rows)
    is_missing = (lengths == 1) & (np.bincount(rows, np.isnan(numbers)) == 1)
    return np.where(is_missing, 0, lengths), numbers[~is_missing[rows]]


def _number_entries(field: Field, values: Values) -> Entries:
    assert values.numbers is not None
    ids = _with_placeholders(field, values, number_ids(field, values.numbers))
    return Entries(ids.take(values.cells.codes), values.cells.rows)


def _with_placeholders(field: Field, values: Values, ids: np.ndarray) -> np.ndarray:
    if values.placeholders is None or field.kind in CYCLES:
        return ids
    own = FIRST_VALUE + len(field.edges) + 1 + values.placeholders
    return np.where(values.placeholders < 0, ids, own).astype(np.int32)


def _known_entries(field: Field, values: Values, known: np.ndarray) -> Entries:
    cells, ids = values.cells, known
    if values.numbers is not None:
        has_no_id = (known < FIRST_VALUE) & ~np.isnan(values.numbers)
        ids = np.where(has_no_id, number_ids(field, values.numbers), known)
        ids = _with_placeholders(field, values, ids)
    unseen = np.zeros(0, np.int64)
    if (is_unseen := known == UNSEEN).any():
        unseen = np.flatnonzero(is_unseen.take(cells.codes))
    unseen_rows = unseen if cells.rows is None else cells.rows[unseen]
    return Entries(ids.take(cells.codes), cells.rows, cells.weights, unseen_rows)


def _vector_entries(
    dataset: Dataset, block: int, fields: Sequence[Field], values: Values
) -> list[Entries]:
    assert values.numbers is not None
    lengths, numbers = vector_lengths(values.cells.entry_rows(), values.numbers[values.cells.codes])
    for row in np.flatnonzero(~np.isin(lengths, (0, len(fields)))):
        name = dataset.names[fields[0].column]
        problem = f"has a list of length {lengths[row]} as its {name}; expected {len(fields)}"
        raise dataset.error(block, row, problem)
    vectors, rows = numbers.reshape(-1, len(fields)), np.flatnonzero(lengths)
    return [Entries(number_ids(field, vectors[:, field.position]), rows) for field in fields]
