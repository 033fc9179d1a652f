"""Parses the column by which rows are split in time."""

from collections.abc import Iterator

import numpy as np

from fastrec.data.io.dataset import Dataset
from fastrec.data.parsing.column import ColumnParser, ambiguous_date_reason
from fastrec.data.parsing.rules import ParseRules


def parse_row_times(dataset: Dataset, column: str) -> Iterator[np.ndarray]:
    """Yields each block's times: the column's numbers, or else its dates in seconds."""
    parser = ColumnParser(dataset, column, ParseRules(decimal="."))
    are_numbers = False
    for block in range(len(dataset.block_rows)):
        cells = dataset.dense_cells(block, column)
        values = parser.parse_numbers(cells).values
        if block == 0:  # its majority decides for the whole column
            are_numbers = 2 * np.isfinite(values[cells.codes]).sum() > len(cells.codes)
        if not are_numbers:
            values, ambiguous = parser.parse_times(cells.texts)
            dataset.reject_invalid(block, column, cells, ambiguous, ambiguous_date_reason())
        reason = "expected a number, or a date like 2024-01-31 09:30"
        dataset.reject_invalid(block, column, cells, np.isnan(values), reason)
        yield values[cells.codes]
