"""The drivers: they take a user's data through the stages, for training and for scoring."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastrec.data.io.dataset import Dataset
from fastrec.data.options import ColumnOptions, FileOptions, SplitOptions
from fastrec.data.tabular import encode, read, report, schema, vocabulary
from fastrec.data.tabular.encoded import EncodedData
from fastrec.data.tabular.fields import FeatureEncoding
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
    # 1. Read: the targets, and each row's split.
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
    return report.summarise(data, encoding, encoded, previous_ids, is_new=saved_encoding is None)


class RowsToScore(NamedTuple):
    rows: encode.StoredRows
    oov_rates: dict[str, float]  # by column, where the out-of-vocabulary rate is high
    notes: list[str]


def rows_to_score(
    data: Any, files: FileOptions, encoding: FeatureEncoding, label: str | None
) -> RowsToScore:
    """Reads and encodes data by a trained model's encoding. Without a `label`, targets are 0."""
    dataset, targets = read.read_for_scoring(data, files, encoding, label)
    encoded = encode.encode_dataset(dataset, encoding, targets)
    oov_rates = report.high_oov_rates(dataset, encoded, encoding)
    notes = report.source_notes(dataset, encoding) + report.oov_notes(dataset.name, oov_rates)
    return RowsToScore(encoded.rows, oov_rates, notes)
