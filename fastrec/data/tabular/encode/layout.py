"""Measures how many ids the rows have in each field, which decides how they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastrec.data.io.dataset import Dataset
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.tabular.fields import FeatureEncoding, Field
from fastrec.data.utils.arrays import first_true

MAX_ROW_ENTRIES = 4096  # in all the lists of one row
# Padded rows are faster to read. They are used unless their width would exceed this factor times
# the mean number of entries, plus this many slots.
MAX_PADDING_FACTOR, MAX_PADDING_SLOTS = 2, 16


@dataclass(frozen=True)
class RowLayout:
    widths: list[int]  # for each of the model's fields, the most entries that a row has
    is_ragged: bool  # whether to store CSR offsets and entries, and not a padded matrix


def measure_layout(datasets: Sequence[Dataset], encoding: FeatureEncoding) -> RowLayout:
    """Returns a layout that fits all rows, and is at least as wide as the encoding's."""
    model_fields = [[field] for field in encoding.fields if not field.pooled]
    pooled = [field for field in encoding.fields if field.pooled]
    if pooled:
        model_fields.append(pooled)
    widths = list(encoding.widths or [1] * len(model_fields))
    multi_valued = {
        number: fields
        for number, fields in enumerate(model_fields)
        if fields[0].is_list or fields[0].pooled
    }
    list_entries = 0
    for dataset in datasets:
        row_totals = np.zeros(len(dataset), np.int32)
        for number, fields in multi_valued.items():
            lengths = _count_entries(dataset, fields)
            widths[number] = max(widths[number], int(lengths.max(initial=1)))
            row_totals += lengths
        _check_row_totals(dataset, row_totals)
        list_entries += int(row_totals.sum(dtype=np.int64))
    row_count = max(1, sum(map(len, datasets)))
    single_valued = len(model_fields) - len(multi_valued)
    mean_entries = max(len(model_fields), single_valued + list_entries / row_count)
    is_ragged = sum(widths) > MAX_PADDING_FACTOR * mean_entries + MAX_PADDING_SLOTS
    return RowLayout(widths, is_ragged)


def _count_entries(dataset: Dataset, fields: Sequence[Field]) -> np.ndarray:
    """Returns an upper bound on each row's number of entries in these fields."""
    lengths = np.zeros(len(dataset), np.int32)
    for field in fields:
        if field.dormant:
            continue
        blocks = ColumnParser(dataset, field.column, field.reading).cell_blocks()
        for block_rows, cells in zip(dataset.block_rows, blocks, strict=True):
            rows = cells.entry_rows()
            if field.skips_missing:
                rows = rows[cells.is_filled()]
            np.add.at(lengths[block_rows], rows if field.is_list else np.unique(rows), np.int32(1))
    return lengths


def _check_row_totals(dataset: Dataset, row_totals: np.ndarray) -> None:
    for block, block_rows in enumerate(dataset.block_rows):
        totals = row_totals[block_rows]
        row = first_true(totals > MAX_ROW_ENTRIES)
        if row is not None:
            problem = f"has {totals[row]:,} entries; the most is {MAX_ROW_ENTRIES:,}"
            raise dataset.row_error(block, row, problem)
