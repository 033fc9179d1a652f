"""A sample of a column's training cells, and what it shows of how numbers are written."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import NUMBER_TYPES, Cells, dictionary_encoded, has_bytes, matching
from fastrec.data.io.dataset import Dataset
from fastrec.data.tabular import numbers
from fastrec.data.tabular.fields import Reading
from fastrec.data.tabular.values import ColumnReader

SAMPLE_ROWS = 200_000  # evenly spaced; they decide a column's reading and its buckets
CATEGORY_SAMPLE_ROWS = 30_000  # for a column that is known to hold categories, and has no buckets


def sampled_rows(training: np.ndarray, most: int = SAMPLE_ROWS) -> np.ndarray:
    """Of the rows that `training` marks, those in the sample. Both are masks."""
    rows = np.flatnonzero(training)
    if len(rows) <= most:
        return training
    sampled = np.zeros(len(training), bool)
    sampled[rows[:: -(-len(rows) // most)]] = True
    return sampled


def take_sample(dataset: Dataset, column: str, sampled: np.ndarray) -> Cells:
    """The column's cells in the `sampled` rows. Their `rows` count from the dataset's first."""
    texts, codes, rows, known = [], [], [], 0
    for span, cells in zip(dataset.spans, dataset.column(column), strict=True):
        chosen = np.flatnonzero(cells.in_rows(sampled[span]))
        own = cells.codes[chosen]
        used = np.bincount(own, minlength=len(cells.texts)) > 0
        texts.append(cells.texts.filter(used))
        codes.append((known - 1 + np.cumsum(used))[own])
        rows.append(span.start + (chosen if cells.rows is None else cells.rows[chosen]))
        known += len(texts[-1])
    distinct, merged = dictionary_encoded(pa.concat_arrays(texts))
    types = dataset.declared_types(column)
    return Cells(
        distinct,
        merged[np.concatenate(codes)],
        np.concatenate(rows),
        declared=types.pop() if len(types) == 1 else "",
        listed=dataset.is_listed(column),
    )


def find_marks(dataset: Dataset, column: str, reading: Reading, sample: Cells) -> Reading:
    """`reading`, with the decimal mark and the thousands mark that the sample uses.

    Where nothing proves otherwise, 1.234 has a decimal point. But it stays ambiguous in a file with
    semicolons, whose writer would use a decimal comma; and beside 987, since a program that writes
    three decimals would make that 987.000.
    """
    texts, header = sample.texts, dataset.source.header
    if not has_bytes(texts, b".,"):
        return dataclasses.replace(reading, decimal="", thousands="")
    is_doubtful = (header and header.separator == ";") or matching(texts, r"^-?[1-9]\d*$").any()
    assumed = dataclasses.replace(reading, decimal="" if is_doubtful else ".", thousands="")
    reader = ColumnReader(dataset, column, assumed)
    values, marks = reader.parse_numbers(sample).values, reader.find_marks(sample)
    # The point of 101.0 says nothing of how a later file writes these whole numbers.
    telling = texts.filter((values % 1 > 0) | (np.isfinite(values) & numbers.either_style(texts)))

    def if_used(mark: str, cells: pa.Array) -> str:
        return mark if mark and pc.any(pc.match_substring(cells, mark)).as_py() else ""

    with_marks = matching(texts, "[.,]")
    is_assumed = marks == numbers.Marks(".") and sample.declared not in NUMBER_TYPES
    is_assumed &= bool(numbers.either_style(texts)[with_marks].all())
    reading = dataclasses.replace(reading, assumed_decimal=is_assumed)
    thousands = if_used(marks.thousands, texts.filter(np.isfinite(values)))
    return dataclasses.replace(
        reading, decimal=if_used(marks.decimal, telling), thousands=thousands
    )
