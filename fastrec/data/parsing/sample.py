"""Samples a column's cells, and infers from the sample how its numbers are written."""

import dataclasses

import numpy as np
import pyarrow as pa

from fastrec.data.io.cells import NUMBER_TYPES, Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.parsing import numbers
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.parsing.rules import ParseRules
from fastrec.data.utils.arrays import ceil_div
from fastrec.data.utils.strings import any_contains, any_has_byte, dictionary_encode, matches

SAMPLE_ROWS = 200_000


def sample_rows(row_mask: np.ndarray, max_rows: int = SAMPLE_ROWS) -> np.ndarray:
    """Returns a mask of at most `max_rows` of the marked rows, evenly spaced."""
    rows = np.flatnonzero(row_mask)
    if len(rows) <= max_rows:
        return row_mask
    sampled = np.zeros(len(row_mask), bool)
    sampled[rows[:: ceil_div(len(rows), max_rows)]] = True
    return sampled


def gather_cells(dataset: Dataset, column: str, row_mask: np.ndarray) -> Cells:
    """Returns the column's cells in the marked rows, as if the dataset were one block."""
    texts, codes, rows = [], [], []
    text_count = 0
    for block_rows, cells in zip(dataset.block_rows, dataset.column(column), strict=True):
        entries = np.flatnonzero(cells.entry_mask(row_mask[block_rows]))
        block_codes = cells.codes[entries]
        is_used = np.bincount(block_codes, minlength=len(cells.texts)) > 0
        new_codes = text_count + np.cumsum(is_used) - 1
        texts.append(cells.texts.filter(is_used))
        codes.append(new_codes[block_codes])
        rows.append(block_rows.start + (entries if cells.rows is None else cells.rows[entries]))
        text_count += len(texts[-1])
    distinct, merged_codes = dictionary_encode(pa.concat_arrays(texts))
    types = dataset.declared_types(column)
    return Cells(
        distinct,
        merged_codes[np.concatenate(codes)],
        np.concatenate(rows),
        declared_type=types.pop() if len(types) == 1 else "",
        is_list=dataset.is_list(column),
    )


def infer_number_format(
    dataset: Dataset, column: str, rules: ParseRules, sample: Cells
) -> ParseRules:
    """Returns `rules` with the decimal mark and the thousands separator that the sample uses.

    Where nothing proves otherwise, 1.234 has a decimal point. But it stays ambiguous in a file with
    semicolons, whose writer would use a decimal comma; and beside 987, since a program that writes
    three decimals would make that 987.000.
    """
    texts, header = sample.texts, dataset.source.header
    if not any_has_byte(texts, b".,"):
        return dataclasses.replace(rules, decimal="", thousands="")
    has_semicolons = header is not None and header.separator == ";"
    stays_ambiguous = has_semicolons or matches(texts, r"^-?[1-9]\d*$").any()
    fallback = dataclasses.replace(rules, decimal="" if stays_ambiguous else ".", thousands="")
    parser = ColumnParser(dataset, column, fallback)
    values = parser.parse_numbers(sample).values
    number_format = parser.number_format(sample)
    is_number, fits_both = np.isfinite(values), numbers.fits_both_formats(texts)
    # The point of 101.0 says nothing of how a later file writes these whole numbers.
    shows_decimal = (values % 1 > 0) | (is_number & fits_both)

    def mark_if_used(mark: str, mask: np.ndarray) -> str:
        return mark if mark and any_contains(texts.filter(mask), mark) else ""

    return dataclasses.replace(
        rules,
        decimal=mark_if_used(number_format.decimal, shows_decimal),
        thousands=mark_if_used(number_format.thousands, is_number),
        assumed_decimal=(
            number_format == numbers.NumberFormat(".")
            and sample.declared_type not in NUMBER_TYPES
            and bool(fits_both[matches(texts, "[.,]")].all())
        ),
    )
