"""Parses the column of row weights."""

import dataclasses

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import spell_option
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.parsing.rules import WeightColumn
from fastrec.data.parsing.sample import gather_cells, infer_number_format, sample_rows

MAX_WEIGHT = 1e30  # Weights are held in float32.


def find_weight_column(
    dataset: Dataset, name: str, label_column: str, known: WeightColumn | None
) -> WeightColumn:
    """Checks the column that the user named, and infers how its numbers are written.

    If it is the column that a saved model has `known`, it keeps that model's rules.
    """
    if dataset.source.is_sparse:
        raise DataError(
            f"{spell_option('weight')} names a column, but {dataset.name} is in the "
            f"{dataset.source.format} format, which has no columns"
        )
    key = dataset.require_column(name, "weight")
    if key == label_column:
        raise DataError(f"the column {name!r} cannot be both label and weight")
    if known and known.column == key:
        return known
    weight = WeightColumn(key)
    sample = gather_cells(dataset, key, sample_rows(np.ones(len(dataset), bool)))
    rules = infer_number_format(dataset, key, weight.reading, sample)
    return dataclasses.replace(weight, reading=rules)


def parse_weights(dataset: Dataset, weight: WeightColumn | None) -> np.ndarray | None:
    """Returns each row's weight, or None if the dataset does not have this column."""
    if weight is None or weight.column not in dataset.names:
        return None
    key = weight.column
    parser = ColumnParser(dataset, key, weight.reading)
    weights = np.empty(len(dataset), np.float32)
    for block, rows in enumerate(dataset.block_rows):
        cells = dataset.dense_cells(block, key)
        if cells.is_list:
            raise DataError(f"{dataset.name} has lists as its {dataset.names[key]}")
        parsed = parser.parse_numbers(cells)
        errors = {
            f"expected the file's decimal mark in {spell_option('decimal')}": parsed.ambiguous,
            "expected a weight, which is a number like 2.5": np.isnan(parsed.values),
            "a weight cannot be negative": parsed.values < 0,
            f"a weight is at most {MAX_WEIGHT}": parsed.values > MAX_WEIGHT,
        }
        for reason, is_invalid in errors.items():
            dataset.reject_invalid(block, key, cells, is_invalid, reason)
        weights[rows] = parsed.values[cells.codes]
    return weights
