"""The drivers: they take a user's data through the stages, for training and for scoring."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastrec.data.io.cells import column_key
from fastrec.data.io.dataset import Dataset
from fastrec.data.options import ColumnOptions, FileOptions, SplitOptions
from fastrec.data.parsing.weights import find_weight_column, parse_weights
from fastrec.data.rows import RowSource, with_weights
from fastrec.data.split import SPLIT_NAMES, TRAINING
from fastrec.data.storage.ragged import RaggedFileRows
from fastrec.data.tabular import encode, read, report, schema, vocabulary
from fastrec.data.tabular.encoded import EncodedData
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.data.tabular.labelled import LabelledData
from fastrec.data.tabular.read import read_datasets

__all__ = ["RowsToScore", "prepare", "read_datasets", "rows_to_score"]


def prepare(
    datasets: Sequence[Dataset | None],
    options: ColumnOptions,
    split: SplitOptions,
    seed: int,
    *,
    saved_encoding: FeatureEncoding | None = None,
    is_update: bool = False,
    resumes: bool = False,
) -> EncodedData:
    """Takes the result of `read_datasets` to encoded training, validation and test rows.

    The caller parses the files itself, since their checksums tell it whether a run is resuming.

    A `saved_encoding` keeps its schema and its ids, and the training rows extend its vocabularies.
    If the run `resumes`, they have done so already. A run that `is_update` continues a model's
    training on new data, and by default holds out no rows for a test.
    """
    # 1. Read: each row's target, weight and split.
    data = read.label_and_split(
        datasets, options, split, seed, saved_encoding, is_update=is_update, resumes=resumes
    )

    # 2. Schema: each column's type, parse rules and quantile buckets.
    if saved_encoding is None:
        encoding = schema.infer_schema(data, options)
    else:
        encoding = schema.reuse_schema(data, saved_encoding)

    # 3. Vocabulary: an id for each value that is frequent in the training rows.
    previous_ids: list[np.ndarray] = []
    if saved_encoding is None:
        encoding = vocabulary.build_vocabularies(data, encoding, options.min_count)
    elif not resumes:
        encoding, previous_ids = vocabulary.extend_vocabularies(data, encoding, options.min_count)

    # 4. Encode: each split's rows as ids, on disk.
    encoding, encoded = encode.encode_splits(data, encoding)

    # 5. Batches: the training loop draws them from these rows with `data.rows.iter_buffers`.
    rows = [_weighted_split(data, number, split.rows) for number, split in enumerate(encoded)]
    is_new = saved_encoding is None
    summary = report.summarise(data, encoding, encoded, previous_ids, rows, is_new)
    return dataclasses.replace(
        summary,
        unseen_ids=vocabulary.unseen_ids(data.dataset, encoding),
        is_ragged=isinstance(encoded[TRAINING].rows, RaggedFileRows),
    )


def _weighted_split(data: LabelledData, split: int, rows: RowSource) -> RowSource:
    """Gives one split's rows their weights, if they have any."""
    if split in data.held_out:
        dataset = data.held_out[split]
        return with_weights(rows, parse_weights(dataset, data.weight), dataset.name)
    weights = None if data.row_weights is None else data.row_weights[data.splits == split]
    return with_weights(rows, weights, f"the {SPLIT_NAMES[split]} rows of {data.dataset.name}")


class RowsToScore(NamedTuple):
    rows: encode.StoredRows
    oov_rates: dict[str, float]  # by column, where the out-of-vocabulary rate is high
    notes: list[str]
    weighted_rows: RowSource  # `rows` with their weights, if they have any
    weight: str | None  # the name of the column that those weights are from


def rows_to_score(
    data: Any,
    files: FileOptions,
    encoding: FeatureEncoding,
    label: str | None,
    weight: str | None = None,
) -> RowsToScore:
    """Reads and encodes data by a trained model's encoding. Without a `label`, targets are 0.

    Labelled rows are weighted by the column `weight`, and not at all if that is "". By default they
    are weighted by the column that training used, if they have it.
    """
    column = encoding.weight if label is not None and weight is None else None
    name = column.column if column else weight
    dataset, targets = read.read_for_scoring(data, files, encoding, label, name)
    if weight and label is not None:
        column = find_weight_column(dataset, weight, column_key(label), encoding.weight)
    weights = parse_weights(dataset, column)
    encoded = encode.encode_dataset(dataset, encoding, targets)
    oov_rates = report.high_oov_rates(dataset, encoded, encoding)
    notes = report.source_notes(dataset, encoding) + report.oov_notes(dataset.name, oov_rates)
    if column and not weight:
        notes += report.missing_weight_notes(dataset, encoding)
    weighted_rows = with_weights(encoded.rows, weights, dataset.name)
    weighted_by = dataset.names.get(column.column) if column else None
    return RowsToScore(encoded.rows, oov_rates, notes, weighted_rows, weighted_by)
