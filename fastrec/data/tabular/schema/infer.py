"""Infers the schema of a dataset, or reuses that of a saved model."""

import dataclasses
from typing import NamedTuple

import numpy as np

from fastrec.data.io.files import natural_order
from fastrec.data.options import ColumnOptions, listed_names
from fastrec.data.parsing.sample import gather_cells, sample_rows
from fastrec.data.tabular.check import check_columns
from fastrec.data.tabular.fields import FeatureEncoding, Field
from fastrec.data.tabular.labelled import LabelledData
from fastrec.data.tabular.schema.column_fields import default_min_count
from fastrec.data.tabular.schema.column_types import infer_column
from fastrec.data.tabular.schema.roles import UNUSED_ROLES, declared_roles
from fastrec.data.utils.threads import thread_map

CATEGORICAL_SAMPLE_ROWS = 30_000  # a declared categorical column has no buckets, so needs fewer
# If more than this many columns are each filled in under this share of the rows, they are pooled.
MAX_SPARSE_COLUMNS, SPARSE_FILL_RATE = 100, 0.05


def infer_schema(data: LabelledData, options: ColumnOptions) -> FeatureEncoding:
    """Returns an encoding with the fields' types and buckets, but without vocabularies."""
    dataset = data.dataset
    roles = declared_roles(dataset, options, data.label_column, data.time_column)
    features = [key for key in dataset.names if roles.get(key) not in UNUSED_ROLES]
    fields = _infer_fields(data, features, roles)
    with_fields = {field.column for field in fields}
    given_names = dataset.options.columns
    if dataset.source.has_header_line:
        given_names = None  # the model need not remember them
    return FeatureEncoding(
        data.label,
        fields,
        widths=[],
        cuts=dataset.source.cuts,
        columns=listed_names(given_names) if given_names else None,
        matrix_width=dataset.source.matrix_width,
        empty_columns=[key for key in features if key not in with_fields],
        weight=data.weight,
    )


def reuse_schema(data: LabelledData, known: FeatureEncoding) -> FeatureEncoding:
    """Checks that the data fits a saved model's encoding. A sparse matrix may gain columns."""
    width = data.dataset.source.matrix_width
    if known.matrix_width and width:
        known = dataclasses.replace(known, matrix_width=max(width, known.matrix_width))
    check_columns(data.dataset, known)
    return dataclasses.replace(known, weight=data.weight)


class _InferredColumn(NamedTuple):
    fields: list[Field]
    is_sparse: bool


def _infer_fields(data: LabelledData, features: list[str], roles: dict[str, str]) -> list[Field]:
    """Returns the fields in the order of their columns' names, with any pooled ones last."""
    dataset = data.dataset
    full_sample = sample_rows(data.is_training)
    small_sample = sample_rows(data.is_training, CATEGORICAL_SAMPLE_ROWS)

    def infer(key: str) -> _InferredColumn:
        row_mask = small_sample if roles.get(key) == "categorical" else full_sample
        sample = gather_cells(dataset, key, row_mask)
        if dataset.source.is_sparse:
            fields = [Field(key, "entries", min_count=default_min_count(len(dataset)))]
        else:
            fields = infer_column(dataset, key, roles.get(key), sample, data.targets)
        filled_rows = sample.entry_rows()[sample.is_filled()]  # sorted, and repeated in lists
        filled_count = np.count_nonzero(np.diff(filled_rows, prepend=-1))
        fill_rate = filled_count / np.count_nonzero(row_mask)
        return _InferredColumn(fields, is_sparse=bool(fields and fill_rate < SPARSE_FILL_RATE))

    columns = thread_map(infer, sorted(features, key=natural_order), dataset.entries_per_column)
    pools_sparse = sum(column.is_sparse for column in columns) > MAX_SPARSE_COLUMNS
    fields = [
        dataclasses.replace(field, pooled=pools_sparse and column.is_sparse)
        for column in columns
        for field in column.fields
    ]
    return sorted(fields, key=lambda field: field.pooled)
