"""Turns one column's cells into the ids of its fields."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastrec.data.io.cells import Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.parsing.column import ColumnParser, ParsedCells
from fastrec.data.parsing.lists import vector_lengths
from fastrec.data.tabular.fields import CYCLE_LENGTHS, FIRST_VALUE_ID, OOV_ID, Field
from fastrec.data.tabular.ids import bucket_ids, vocabulary_ids
from fastrec.data.utils.arrays import first_true


@dataclass(frozen=True)
class Entries:
    """One field's ids in one block. As in `Cells`, `rows` is None if there is one for each row."""

    ids: np.ndarray
    rows: np.ndarray | None = None
    weights: np.ndarray | None = None
    oov_rows: np.ndarray | None = None  # the row of each value that the vocabulary lacks

    def take(self, index: np.ndarray) -> "Entries":
        rows = np.arange(len(self.ids)) if self.rows is None else self.rows
        weights = None if self.weights is None else self.weights[index]
        return Entries(self.ids[index], rows[index], weights)


def encode_column(
    dataset: Dataset, fields: Sequence[Field]
) -> Iterator[tuple[ParsedCells, list[Entries]]]:
    """Yields, for each block, the column's parsed cells and the entries of each of its `fields`."""
    first = fields[0]
    if first.dormant:  # the column is not even parsed
        empty = np.zeros(0, np.int32)
        unparsed = ParsedCells(Cells.without_entries(), numbers=np.zeros(1))
        yield from itertools.repeat((unparsed, [Entries(empty, empty)]), len(dataset.block_rows))
        return
    parser = ColumnParser(dataset, first.column, first.reading)
    blocks = parser.parsed_blocks(with_keys=first.has_vocabulary)
    if first.has_vocabulary:
        for parsed, key_ids in vocabulary_ids(first.vocabulary, blocks):
            others = [_bucket_entries(field, parsed) for field in fields[1:]]
            yield parsed, [_vocabulary_entries(first, parsed, key_ids), *others]
    elif first.position is None:
        for parsed in blocks:
            yield parsed, [_bucket_entries(field, parsed) for field in fields]
    else:
        for block, parsed in enumerate(blocks):
            yield parsed, _vector_entries(dataset, block, fields, parsed)


def _bucket_entries(field: Field, parsed: ParsedCells) -> Entries:
    assert parsed.numbers is not None
    ids = _with_placeholder_ids(field, parsed, bucket_ids(field, parsed.numbers))
    return Entries(ids.take(parsed.cells.codes), parsed.cells.rows)


def _vocabulary_entries(field: Field, parsed: ParsedCells, key_ids: np.ndarray) -> Entries:
    cells, ids = parsed.cells, key_ids
    if parsed.numbers is not None:  # a number without an id of its own falls back to its bucket
        falls_back = (key_ids < FIRST_VALUE_ID) & ~np.isnan(parsed.numbers)
        ids = np.where(falls_back, bucket_ids(field, parsed.numbers), key_ids)
        ids = _with_placeholder_ids(field, parsed, ids)
    ids = ids.take(cells.codes)
    is_oov = key_ids == OOV_ID
    oov = np.flatnonzero(is_oov.take(cells.codes)) if is_oov.any() else np.zeros(0, np.int64)
    weights = cells.weights
    if weights is not None and field.scales is not None:
        weights = _normalise_weights(weights, field.scales[ids])
    return Entries(ids, cells.rows, weights, oov if cells.rows is None else cells.rows[oov])


def _vector_entries(
    dataset: Dataset, block: int, fields: Sequence[Field], parsed: ParsedCells
) -> list[Entries]:
    assert parsed.numbers is not None
    cells = parsed.cells
    lengths, numbers = vector_lengths(cells.entry_rows(), parsed.numbers[cells.codes])
    row = first_true(~np.isin(lengths, (0, len(fields))))
    if row is not None:
        name = dataset.names[fields[0].column]
        problem = f"has a list of length {lengths[row]} as its {name}; expected {len(fields)}"
        raise dataset.row_error(block, row, problem)
    vectors, rows = numbers.reshape(-1, len(fields)), np.flatnonzero(lengths)
    return [Entries(bucket_ids(field, vectors[:, field.position]), rows) for field in fields]


def _with_placeholder_ids(field: Field, parsed: ParsedCells, ids: np.ndarray) -> np.ndarray:
    if parsed.placeholders is None or field.kind in CYCLE_LENGTHS:
        return ids
    placeholder_ids = field.first_placeholder_id + parsed.placeholders
    return np.where(parsed.placeholders < 0, ids, placeholder_ids).astype(np.int32)


def _normalise_weights(weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Divides by the scales, and maps x > 1 to 1 + ln x, so that no outlier swamps its row."""
    with np.errstate(over="ignore"):
        weights = weights / scales
    large = np.flatnonzero(np.abs(weights) > 1)
    magnitudes = np.minimum(np.abs(weights[large]), np.finfo(np.float32).max)
    weights[large] = np.copysign(1 + np.log(magnitudes), weights[large])
    return weights
